"""Plays a conversation twice, with the servers connected directly and through the proxy, and bills both.

The proxy never sees the model's requests, so they are inferred. `savings.py` states the assumptions to the user.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

from contextengine.config.clients import Profile
from contextengine.core.payloads import Json
from contextengine.core.tools import BUILTIN_SERVER
from contextengine.core.trace import Span, Trace
from contextengine.store.traces.queries import SAVING_PARTS
from contextengine.telemetry.listings import Shown

Part = Literal["definitions", "results", "rereads", "scripts", "additions"]
Kind = Literal["route", "hook", "call", "script", "read", "built-in"]

CLIENT_TOKENS = 11_000
"""A client's own prompt and tools, which every request repeats."""
CACHE_SECONDS = 5 * 60
CONVERSATION_SECONDS = 30 * 60
NOTE_TOKENS = 500
"""What a client shows in place of a result that it has put in a file."""
FILE_READ_TOKENS = 25_000
"""The most that a client's own tool reads from a file at once."""
_HISTORY_TOKENS = 150_000  # clients compact a conversation that outgrows the window
_CALL_TOKENS = 20  # a tool's name, and what a provider wraps a call and its result in
_BYTES_A_TOKEN = 4
_PART_OF: dict[Kind, Part] = {"route": "definitions", "read": "results", "script": "scripts", "built-in": "additions"}


class Size(NamedTuple):
    """Of a result."""

    tokens: int
    characters: int


@dataclass(frozen=True, slots=True)
class Step:
    """What a route, call or hook did to the conversation."""

    kind: Kind
    name: str
    started: float
    asked: int
    """The tokens of the model's call."""
    given: Size
    """What the proxy gave the client."""
    originals: tuple[tuple[str, Size], ...]
    """Each downstream tool that ran, and what it answered."""
    subset: int | None
    """After a route, the tokens of the tools that it had added to the list."""
    list_changed: bool

    @classmethod
    def of(cls, trace: Trace) -> "Step":
        about, tokens = trace.root.attributes, sum(trace.tokens.values())
        given = Size(tokens, tokens * _BYTES_A_TOKEN) if trace.tokens else _sent(trace.root)
        originals: list[tuple[str, Size]] = []
        kind: Kind
        if trace.kind != "call":
            kind = "route" if trace.kind == "route" else "hook"
        elif about.get("server") != BUILTIN_SERVER:
            kind, originals = "call", [(trace.name, _original(trace) or given)]
        else:
            inner = [step for step in trace.spans[1:] if "tool" in step.attributes]
            originals = [(step.name, _sent(step)) for step in inner if step.attributes.get("server") != BUILTIN_SERVER]
            kind = "script" if originals else "read" if about.get("tool") == "ce_result" else "built-in"
        asked = _CALL_TOKENS + (number(about, "arguments_bytes") or len(str(about.get("query", "")))) // _BYTES_A_TOKEN
        subset, changed = number(about, "subset_tokens"), about.get("list_changed") is True
        return cls(kind, trace.name, trace.root.started, asked, given, tuple(originals), subset, changed)


@dataclass(slots=True)
class _Side:
    """One of the two conversations, and what it has been billed since that was last collected."""

    listing: Shown = field(default_factory=lambda: Shown(0, 0))
    history: Counter[Part] = field(default_factory=Counter)
    cached: Counter[Part] = field(default_factory=Counter)
    prepaid: Counter[Part] = field(default_factory=Counter)
    """What is in the history, and has been billed for the next request already."""
    loaded: set[str] = field(default_factory=set)
    """The tools whose definitions a search has put in the history."""
    sent: Counter[Part] = field(default_factory=Counter)
    fresh: Counter[Part] = field(default_factory=Counter)
    """Of what was sent, the tokens that were written to the prompt cache rather than read from it."""

    def request(self, cause: Part | None = None) -> None:
        """`cause` is charged for a request that the other side does not make."""
        if self.history.total() > _HISTORY_TOKENS:
            self.forget()
        window = self.history.copy()
        window["definitions"] += CLIENT_TOKENS + self.listing.always
        for part, tokens in (window - self.prepaid).items():
            self.sent[cause or part] += tokens
            self.fresh[cause or part] += max(tokens - self.cached[part], 0)
        self.cached = window
        self.prepaid.clear()

    def load(self, name: str, part: Part = "definitions") -> None:
        if self.listing.on_demand and name not in self.loaded:
            self.loaded.add(name)
            self.history[part] += self.listing.on_demand

    def forget(self) -> None:
        self.history.clear()
        self.cached.clear()
        self.prepaid.clear()
        self.loaded.clear()


class Comparison:
    """One connection's conversation, both ways. A step is billed the request in which the model reads its outcome."""

    def __init__(self) -> None:
        self._direct, self._proxied = _Side(), _Side()
        self._is_open = self._has_searched = False
        self._last_request = self._last_step = 0.0

    def play(self, step: Step, profile: Profile, direct: Shown, proxied: Shown, *, lists_all: bool) -> None:
        """`direct` and `proxied` are the tool lists."""
        if step.started - self._last_step > CONVERSATION_SECONDS:
            self._direct.forget()
            self._proxied.forget()
            self._is_open = self._has_searched = False
        self._last_step = step.started
        if step.kind == "hook":
            self._inject(step.given.tokens)
            return
        self._direct.listing, self._proxied.listing = direct, proxied
        if step.started - self._last_request > CACHE_SECONDS:
            self._direct.cached.clear()
            self._proxied.cached.clear()
            self._is_open = False
        self._last_request = step.started
        if not self._is_open:  # the request in which the model reads the user's prompt
            self._is_open = True
            self._direct.request()
            self._proxied.request()
        if step.originals and profile.searches_tools and not self._has_searched:
            self._has_searched = True
            if lists_all:
                self._direct.request()
                self._proxied.request()
            else:
                self._direct.request("definitions")
        if step.kind == "call":
            self._call(step, profile, lists_all)
        elif step.kind == "script":
            self._script(step, profile, lists_all)
        else:
            self._own_tool(step, profile, lists_all)

    def collect(self) -> dict[str, int]:
        """What was billed since the last time: both totals, and the saving on each part but the definitions."""
        direct, proxied = self._direct, self._proxied
        bill = {
            "direct": direct.sent.total(),
            "direct_fresh": direct.fresh.total(),
            "proxied": proxied.sent.total(),
            "proxied_fresh": proxied.fresh.total(),
        }
        for suffix, without, within in (("", direct.sent, proxied.sent), ("_fresh", direct.fresh, proxied.fresh)):
            without.subtract(within)
            bill |= {f"{part}_saved{suffix}": n for part, n in without.items() if n and part in SAVING_PARTS}
            without.clear()
            within.clear()
        return bill

    def _inject(self, tokens: int) -> None:
        """It is billed at once, as the conversation may never call a tool."""
        side = self._proxied
        for counts in (side.history, side.sent, side.fresh, side.prepaid):
            counts["additions"] += tokens

    def _call(self, step: Step, profile: Profile, lists_all: bool) -> None:
        [(name, original)] = step.originals
        self._direct.load(name)
        if lists_all:
            self._proxied.load(name)
        sides = ((self._direct, original), (self._proxied, step.given))
        for side, result in sides:
            side.history["results"] += step.asked + _inline(result, profile)
            side.request()
        for side, result in sides:
            if result.characters > profile.inline_characters and result.tokens <= FILE_READ_TOKENS:
                side.history["rereads"] += result.tokens
                side.request("rereads")

    def _script(self, step: Step, profile: Profile, lists_all: bool) -> None:
        """Directly, the model would make the calls itself: those of one tool in a row together, in one request."""
        self._own_tool(step, profile, lists_all)
        if profile.gets_whole_results:  # it would have written a script of its own
            self._direct.history["scripts"] += step.asked + step.given.tokens
            self._direct.request("scripts")
            return
        for name, calls in groupby(step.originals, lambda call: call[0]):
            self._direct.load(name, "scripts")
            self._direct.history["scripts"] += sum(_CALL_TOKENS + _inline(result, profile) for _, result in calls)
            self._direct.request("scripts")

    def _own_tool(self, step: Step, profile: Profile, lists_all: bool) -> None:
        side, part = self._proxied, _PART_OF[step.kind]
        is_routed = step.kind == "route" and not lists_all
        is_loaded = step.name in side.loaded or (is_routed and not profile.listing_is_free)  # marked as always loaded
        if profile.searches_tools and not is_loaded:
            for name in ("ce_route", "ce_call") if is_routed else (step.name,):
                side.load(name, part)
            side.loaded.add(step.name)
            side.request(part)
        if step.list_changed:
            side.cached.clear()
        side.history[part] += step.asked + _inline(step.given, profile)
        side.request(part)


def _inline(result: Size, profile: Profile) -> int:
    """The tokens that the client shows of a result, after its own cut."""
    if result.characters > profile.inline_characters:
        return NOTE_TOKENS
    if result.characters > profile.kept_characters:
        return round(result.tokens * profile.kept_characters / result.characters)
    return result.tokens


def _sent(call: Span) -> Size:
    """A result that was not counted, from its size on the wire."""
    size = number(call.attributes, "result_bytes") or 0
    return Size(size // _BYTES_A_TOKEN, size)


def _original(call: Trace) -> Size | None:
    """The result before the proxy shortened it."""
    for step in call.spans:
        if tokens := number(step.attributes, "original_tokens"):
            return Size(tokens, number(step.attributes, "original_characters") or tokens * _BYTES_A_TOKEN)
    return None


def number(attributes: Json, name: str) -> int | None:
    value = attributes.get(name)
    return value if isinstance(value, int) else None

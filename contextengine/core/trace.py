"""The spans of one route, call or turn, and what was decided in it."""

import random
import re
import time
from asyncio import CancelledError
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple
from weakref import WeakSet

from contextengine.core.blocks import Decision, Pack
from contextengine.core.context import CallContext
from contextengine.core.errors import RpcError
from contextengine.core.events import Event, Events
from contextengine.core.payloads import Json
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope

# Versions after 00 may add fields. Version ff and ids of zeros are invalid.
_TRACEPARENT = re.compile(
    r"(?:00|(?!ff)([0-9a-f]{2}))-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?(1)(?:-.*)?)"
)
_MAX_STATE = 512
# The errors that say nothing against a server: it answered, or was not waited for.
TOOL_ERROR = "the tool reported an error"
RPC_ERROR = "JSON-RPC error "
CANCELLED = "cancelled"
STDERR_INTRO = " Its stderr ends: "
_ERROR_START, _ERROR_END = 200, 300  # characters

TraceKind = Literal["route", "call", "list", "server", "turn", "hook", "stderr"]

_ids = random.Random()  # apart from the host program's generator, which it may seed

exported: WeakSet[Events] = WeakSet()
"""The event streams whose traces go to a collector."""


class TraceContext(NamedTuple):
    trace_id: str
    span_id: str
    sampled: bool
    state: str


def read_trace_context(meta: Json) -> TraceContext | None:
    """The caller's context, unless it is missing or malformed."""
    parent, state = meta.get("traceparent"), meta.get("tracestate")
    found = _TRACEPARENT.fullmatch(parent.strip()) if isinstance(parent, str) else None
    if found is None:
        return None
    kept = state if isinstance(state, str) and len(state) <= _MAX_STATE else ""
    return TraceContext(found[2], found[3], bool(int(found[4], 16) & 1), kept)


def continued(meta: Json, caller: TraceContext | None, own_trace_id: str, span_id: str) -> Json:
    """The `_meta` to send on, with our span as the parent. `baggage` passes through untouched."""
    if caller:
        return {**meta, "traceparent": f"00-{caller.trace_id}-{span_id}-{caller.sampled:02x}"}
    unrelated = {key: value for key, value in meta.items() if key != "tracestate"}  # it belongs to another trace
    return {**unrelated, "traceparent": f"00-{own_trace_id}-{span_id}-01"}


def short_error(redacted: str) -> str:
    """The start and the end of a long error, since a traceback or a server's stderr gives the cause last."""
    if len(redacted) <= _ERROR_START + _ERROR_END:
        return redacted
    return f"{redacted[:_ERROR_START]} … {redacted[-_ERROR_END:]}"


def without_quotes(error: str) -> str:
    """A span's error without what a tool or its server said, which may repeat a call's arguments."""
    return error.partition(": " if error.startswith((TOOL_ERROR, RPC_ERROR)) else STDERR_INTRO)[0]


def _new_id(size: int = 8) -> str:
    return _ids.randbytes(size).hex()


@dataclass(slots=True)
class Span:
    """One step. Attributes hold names, sizes and hashes, never a call's arguments or result. Its error is redacted."""

    name: str
    attributes: Json
    parent: str | None = None
    id: str = field(default_factory=_new_id)
    started: float = field(default_factory=time.time)
    seconds: float = 0.0
    error: str | None = None


@dataclass(slots=True)
class Trace(Event):
    """Published on the event stream when its first span ends."""

    kind: str
    name: str
    scope: Scope
    client: str
    connection: str
    id: str
    spans: list[Span]
    decisions: list[Json]
    tokens: dict[str, int]
    caller: TraceContext | None = None
    """The client's own span, of which this trace is a part."""
    route: str | None = None
    """For a call, the id of the route that offered its tool."""
    definitions: dict[str, int] | None = None
    """What the model's requests around this trace took, with the proxy and without."""

    @property
    def root(self) -> Span:
        return self.spans[0]

    @property
    def inner_calls(self) -> list[str]:
        """The tools that were called as steps of this trace, as by a pipeline."""
        return [step.name for step in self.spans[1:] if "tool" in step.attributes]

    def as_json(self) -> Json:
        """The form in which it is stored and printed. It shares the attributes, and is for reading only."""
        return {
            "id": self.id,
            "kind": self.kind,
            "name": self.name,
            "scope": {"workspace": self.scope.workspace, "role": self.scope.role},
            "client": self.client,
            "connection": self.connection,
            "caller": self.caller and self.caller._asdict(),
            "route": self.route,
            "tokens": self.tokens,
            "definitions": self.definitions,
            "spans": [
                {
                    "name": step.name,
                    "id": step.id,
                    "parent": step.parent,
                    "started": step.started,
                    "seconds": round(step.seconds, 6),
                    "error": step.error,
                    "attributes": step.attributes,
                }
                for step in self.spans
            ],
            "decisions": self.decisions,
        }


_Open = tuple[Trace, Span]
_current: ContextVar[_Open | None] = ContextVar("trace", default=None)


class _Step:
    """Times a span and makes it the open one. A class, since a generator would triple the cost on every call."""

    __slots__ = ("_began", "_events", "_owner", "_span", "_token")

    def __init__(self, owner: Trace, step: Span, events: Events | None = None) -> None:
        self._owner = owner
        self._span = step
        self._events = events

    def __enter__(self) -> Span:
        self._owner.spans.append(self._span)
        self._token = _current.set((self._owner, self._span))
        self._began = time.perf_counter()
        return self._span

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._span.seconds += time.perf_counter() - self._began
        _current.reset(self._token)
        if isinstance(error, RpcError):  # its message is left to a caller that knows the server's secrets
            self._span.error = self._span.error or f"{RPC_ERROR}{error.code}"
        elif isinstance(error, CancelledError):
            self._span.error = CANCELLED
        elif error is not None:
            self._span.error = short_error(redact(str(error))) or type(error).__name__
        if self._events:
            self._events.publish(self._owner)


def trace(
    events: Events, kind: str, name: str, context: CallContext, /, **attributes: Any
) -> AbstractContextManager[Span, None]:
    """Opens a trace, or only a span when one is open already."""
    if _current.get():
        return span(name, **attributes)
    connection = context.connection
    opened = Trace(kind, name, context.scope, connection.client, connection.id, _new_id(16), [], [], {})
    if "traceparent" in context.meta:
        opened.caller = read_trace_context(context.meta)
    return _Step(opened, Span(name, attributes), events)


def span(name: str, /, **attributes: Any) -> AbstractContextManager[Span, None]:
    """A step of the open trace. Outside a trace it records nothing."""
    if current := _current.get():
        return _Step(current[0], Span(name, attributes, current[1].id))
    return nullcontext(Span(name, attributes))


def open_trace() -> Trace | None:
    return current[0] if (current := _current.get()) else None


def with_trace_context(context: CallContext, events: Events) -> CallContext:
    """The context for a downstream call, naming the open span as its parent if anyone is there to collect it."""
    current = _current.get()
    if current is None or not (current[0].caller or events in exported):
        return context
    opened, step = current
    return replace(context, meta=continued(context.meta, opened.caller, opened.id, step.id))


def record_pack(pack: Pack) -> None:
    """Notes in the open trace what was kept, shortened or dropped, and why."""
    if current := _current.get():
        current[0].decisions.extend(map(decision_json, pack.decisions))


def decision_json(decision: Decision) -> Json:
    return {
        "block": decision.block.id,
        "kind": decision.block.kind,
        "action": decision.action,
        "form": decision.form.name if decision.form else None,
        "tokens": decision.tokens,
        "score": round(decision.block.score, 4),
        "reason": decision.reason,
    }


def record_tokens(kind: str, tokens: int) -> None:
    """Notes in the open trace that this many tokens of tools, memory, history or results went into the window."""
    if current := _current.get():
        totals = current[0].tokens
        totals[kind] = totals.get(kind, 0) + tokens

"""Follows each connection's routes and calls: which route led to a call, and what the definitions cost meanwhile.

The proxy never sees the model's requests, so they are inferred. `savings.py` states the assumptions to the user.
"""

from collections import deque
from dataclasses import dataclass, field

from cachetools import LRUCache

from contextengine.config.settings import Settings
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.core.trace import Trace

OWN_TOOLS_TOKENS = 1400  # their ceiling, until a listing says what they take
ANSWERS_KEPT = 5
CACHE_SECONDS = 5 * 60
CONVERSATION_SECONDS = 30 * 60
_RESULTS_KEPT = 100_000  # tokens; clients compact a conversation that outgrows the window
_CONNECTIONS = 1000


@dataclass(slots=True)
class _Window:
    """What is known of one client's context window, in tokens."""

    catalog: int | None = None
    fixed: int | None = None
    """What is listed whatever the route."""
    subset: int = 0
    answers: deque[int] = field(default_factory=lambda: deque(maxlen=ANSWERS_KEPT))
    results: int = 0
    injected: int = 0
    """What hooks have added to the conversation."""
    last_request: float = 0.0
    last_activity: float = 0.0
    """Of a request or a hook."""
    offered: dict[str, str] = field(default_factory=dict)
    """Each tool that a route has shown, with the id of the latest such route."""


class Meter:
    """Estimates, from a connection's traces, what its context window holds."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._windows: LRUCache[tuple[Scope, str], _Window] = LRUCache(_CONNECTIONS)

    def annotate(self, trace: Trace) -> None:
        """Fills in `route` and `definitions`, and settles `tokens`. Takes traces in the order that they ended."""
        if trace.kind not in ("call", "route", "list", "hook"):
            return
        window = self._windows.setdefault((trace.scope, trace.connection), _Window())
        about = trace.root.attributes
        window.catalog = _count(about, "catalog_tokens", window.catalog)
        if trace.kind == "list":
            if (listed := _count(about, "listed_tokens", None)) is not None:
                window.fixed = max(listed - window.subset, 0)
                trace.tokens.setdefault("tools", listed)
            return
        if trace.root.started - window.last_activity > CONVERSATION_SECONDS:
            window.answers.clear()
            window.results = window.injected = 0
        window.last_activity = trace.root.started
        if trace.kind == "hook":  # written to the cache once, and then carried by every later request
            added = sum(trace.tokens.values())
            window.injected = added + (0 if trace.name == "start" else window.injected)
            trace.definitions = {"direct": 0, "direct_fresh": 0, "proxied": added, "proxied_fresh": added}
            return
        idle, window.last_request = trace.root.started - window.last_request, trace.root.started
        if trace.kind == "call":
            called = (trace.name, *trace.inner_calls)
            trace.route = next((window.offered[name] for name in called if name in window.offered), None)
            _count_result_once(trace)
            window.results = min(window.results + sum(trace.tokens.values()), _RESULTS_KEPT)
        else:
            window.offered |= {d["block"]: trace.id for d in trace.decisions if d["kind"] == "tool" and d["form"]}
        if window.catalog is not None:
            trace.definitions = self._cost(trace, window, window.catalog, cold=idle > CACHE_SECONDS)

    def _cost(self, trace: Trace, window: _Window, catalog: int, *, cold: bool) -> dict[str, int]:
        """Fresh tokens are those that must be written to the prompt cache, rather than read from it."""
        fixed = window.fixed
        if fixed is None:
            fixed = OWN_TOOLS_TOKENS + (catalog if self._settings.exposure == "all" else 0)
        fixed += window.injected
        carried = fixed + window.subset + sum(window.answers)
        cost = {
            "direct": catalog,
            "direct_fresh": catalog if cold else 0,
            "proxied": carried,
            "proxied_fresh": carried if cold else 0,
        }
        if trace.kind == "route":  # one request more than the client would have made without the proxy
            about = trace.root.attributes
            cost["answers"] = answer = trace.tokens.get("tools", 0)
            window.answers.append(answer)
            window.subset = _count(about, "subset_tokens", None) or (window.subset if trace.root.error else 0)
            carried = fixed + window.subset + sum(window.answers)
            cost["proxied"] += carried
            cost["proxied_fresh"] += carried + window.results if about.get("list_changed") else answer
        return cost


def _count_result_once(call: Trace) -> None:
    """Only a call's result enters the window, though the tool and the result budget may each have counted it."""
    if len(call.tokens) > 1 and (result := call.tokens.pop("results", None)) is not None and call.inner_calls:
        call.tokens = {"results": result}  # what its steps recalled or found, the model did not see


def _count(attributes: Json, name: str, default: int | None) -> int | None:
    value = attributes.get(name)
    return value if isinstance(value, int) else default

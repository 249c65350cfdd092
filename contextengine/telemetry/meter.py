"""Follows each connection's traces: which route led to a call, and what each cost with the proxy and without."""

from collections import deque
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from contextengine.config.clients import Profile, profile_of
from contextengine.config.settings import Settings
from contextengine.core.context import Connection
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.core.trace import Trace
from contextengine.telemetry.bills import Comparison, Step, number
from contextengine.telemetry.explain import named_without_card
from contextengine.telemetry.listings import Shown, estimated

COMMAND_LINE = "command line"
"""The client of a call that no model made."""
OWN_TOOLS_TOKENS = 1400  # their ceiling, until a listing says what they take
_STEPS_HELD = 100
_CONNECTIONS = 1000


@dataclass(slots=True)
class _Client:
    """What is known of one connection."""

    profile: Profile
    lists_all: bool
    catalog: int | None = None
    direct: Shown | None = None
    """What the model would be shown with the servers connected directly. None while the catalog is unknown."""
    fixed: Shown | None = None
    """What the proxy lists whatever the route."""
    subset: int = 0
    has_old_list: bool = False
    """Its list has changed, and it has not asked for the new one."""
    comparison: Comparison = field(default_factory=Comparison)
    held: deque[tuple[Step, int]] = field(default_factory=lambda: deque(maxlen=_STEPS_HELD))
    """The steps that are not billed yet, each with the subset that was listed after it."""
    offered: dict[str, str] = field(default_factory=dict)
    """Each tool that a route has shown, with the id of the latest such route."""


class Meter:
    """Estimates, from a connection's traces, what its model was sent and what it would have been sent directly."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._clients: LRUCache[tuple[Scope, str], _Client] = LRUCache(_CONNECTIONS)

    def annotate(self, trace: Trace) -> None:
        """Fills in `route` and `definitions`, and settles `tokens`. Takes traces in the order that they ended."""
        if trace.kind not in ("call", "route", "list", "hook") or trace.client == COMMAND_LINE:
            return
        if (client := self._clients.get(key := (trace.scope, trace.connection))) is None:
            profile = profile_of(Connection(client=trace.client))
            client = self._clients[key] = _Client(profile, self._settings.exposure == "all")
        if trace.root.attributes.get("local") is True:  # its entry may name it, and its environment turn its search off
            client.profile = profile_of(Connection(client=trace.client, local=True))
        if trace.kind == "list":
            _note_listing(client, trace)
        elif trace.kind == "call":
            called = (trace.name, *trace.inner_calls)
            trace.route = next((client.offered[name] for name in called if name in client.offered), None)
            _count_result_once(trace)
        elif trace.kind == "route":
            client.offered |= dict.fromkeys(named_without_card(trace.root.attributes), trace.id)
            client.offered |= {d["block"]: trace.id for d in trace.decisions if d["kind"] == "tool" and d["form"]}
        _note_catalog(client, trace.root.attributes)
        if trace.kind != "list":
            step = Step.of(trace)
            if step.list_changed and client.has_old_list:  # it does not follow changes, so they cost it nothing
                step = replace(step, list_changed=False, subset=0)
            client.has_old_list |= step.list_changed and client.fixed is not None
            client.subset = client.subset if step.subset is None else step.subset
            client.held.append((step, client.subset))
        trace.definitions = _bill(client)


def _note_listing(client: _Client, trace: Trace) -> None:
    about = trace.root.attributes
    if (listed := number(about, "listed_tokens")) is None:
        return
    client.has_old_list = False
    client.lists_all = about.get("exposure") == "all"
    always, on_demand = _shown(about, "proxied") or (listed, 0)
    client.fixed = Shown(max(always - client.subset, 0), on_demand)
    trace.tokens.setdefault("tools", always)


def _note_catalog(client: _Client, about: Json) -> None:
    if (tokens := number(about, "catalog_tokens")) is None:
        return
    if counted := _shown(about, "direct"):
        client.direct = counted
    elif tokens != client.catalog:
        client.direct = estimated(client.profile, number(about, "catalog_tools") or 0, tokens)
    client.catalog = tokens


def _shown(about: Json, side: str) -> Shown | None:
    always = number(about, f"{side}_tokens")
    return None if always is None else Shown(always, number(about, f"{side}_definition_tokens") or 0)


def _bill(client: _Client) -> dict[str, int] | None:
    """Bills the steps that are held. Any but a hook waits until there is a catalog to compare with."""
    direct = client.direct or Shown(0, 0)
    fixed = client.fixed or Shown(OWN_TOOLS_TOKENS + (direct.always if client.lists_all else 0), direct.on_demand)
    played = []
    while client.held and (client.direct or client.held[0][0].kind == "hook"):
        step, subset = client.held.popleft()
        proxied = fixed._replace(always=fixed.always + subset)
        client.comparison.play(step, client.profile, direct, proxied, lists_all=client.lists_all)
        played.append(step)
    if not played:
        return None
    answers = sum(step.given.tokens for step in played if step.kind == "route")
    return client.comparison.collect() | ({"answers": answers} if answers else {})


def _count_result_once(call: Trace) -> None:
    """Only a call's result enters the window, though the tool and the result budget may each have counted it."""
    if len(call.tokens) > 1 and (result := call.tokens.pop("results", None)) is not None and call.inner_calls:
        call.tokens = {"results": result}  # what its steps recalled or found, the model did not see

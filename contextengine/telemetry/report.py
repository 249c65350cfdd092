"""The summary that every form of the dashboard shows, as plain JSON."""

import asyncio
import math
import time
from collections.abc import Sequence

from contextengine.config.settings import Settings
from contextengine.core.payloads import Json
from contextengine.models.prices import input_rates
from contextengine.store.database import Database
from contextengine.store.traces.ledger import Ledger
from contextengine.store.traces.queries import COUNTS, TOKEN_KINDS, TraceFilter, TraceGroup, TraceStore, TraceTotals
from contextengine.telemetry.health import KnownServer, latest_times, server_health
from contextengine.telemetry.savings import savings

KINDS = (*TOKEN_KINDS, "other")
_MAX_BARS = 60
_STEPS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86_400)
_ROUTING_PURPOSES = ("route", "hierarchy")
_RECENT = 20
_UNFOLLOWED = 10
_DESCRIPTION_CHARACTERS = 200


async def summarize(
    database: Database,
    settings: Settings,
    known: Sequence[KnownServer],
    since: float | None,
    trace: str | None,
    notes: Sequence[str],
) -> Json:
    """`trace` is the start of the id of one trace to show in full, whatever its age."""
    scope, store = settings.scope, TraceStore(database)
    totals = TraceTotals(database, scope, since)
    period = await totals.period()
    (step, bars), groups, unfollowed, recent, ledger, rates = await asyncio.gather(
        _over_time(totals, period),
        totals.groups(),
        totals.unfollowed_routes(_UNFOLLOWED),
        store.find(TraceFilter(scope, since), _RECENT),
        Ledger(database).totals(scope, since),
        asyncio.to_thread(input_rates, settings.price_model),
    )
    latest_traces = await totals.started_at(latest_times(groups))
    chosen = await store.find(TraceFilter(scope, id=trace), 1) if trace else []
    missing = [f"No trace's id starts with `{trace[:40]}`. It may have been pruned."] if trace and not chosen else []
    sums = {name: sum(bar[name] for bar in bars) for name in COUNTS} | await totals.saving_parts()
    calls = [group for group in groups if group.kind == "call"]
    routes = [group for group in groups if group.kind == "route"]
    routing_usd = sum(row["usd"] or 0 for row in ledger if row["purpose"].startswith(_ROUTING_PURPOSES))
    return {
        "workspace": scope.workspace,
        "role": scope.role,
        "generated": time.time(),
        "period_start": since,
        "first": period and period[0],
        "last": period and period[1],
        "notes": [*notes, *missing],
        "traces": _count(groups),
        "calls": _latency(calls),
        "routes": {**_latency(routes), "unfollowed": _count(routes) - sum(group.followed for group in routes)},
        "composition": {
            "totals": {kind: sums[kind] for kind in KINDS},
            "step_seconds": step,
            "bars": [{name: bar[name] for name in ("start", *KINDS)} for bar in bars],
        },
        "savings": savings(sums, _catalog(latest_traces), routing_usd, rates, settings),
        "ledger": ledger,
        "servers": server_health(known, groups, latest_traces),
        "tools": [
            {"name": group.name, "server": group.server, "last": group.last, **_latency([group])}
            for group in sorted(calls, key=lambda group: (-len(group.microseconds), group.name))
        ],
        "unused_tools": _unused(known, {group.name for group in calls if group.server} | await totals.inner_calls()),
        "unfollowed_routes": [found for found in await totals.started_at(unfollowed) if found["kind"] == "route"],
        "recent": recent,
        "trace": chosen[0] if chosen else None,
    }


async def _over_time(totals: TraceTotals, period: tuple[float, float] | None) -> tuple[int, list[dict[str, int]]]:
    """The length of a bar, and every bar, empty ones included. Bars begin on round local times."""
    if period is None:
        return _STEPS[0], []
    first, last = map(int, period)
    least = (last - first) / (_MAX_BARS - 1)
    step = next((step for step in _STEPS if step >= least), math.ceil(least / _STEPS[-1]) * _STEPS[-1])
    origin = first - (first + time.localtime(first).tm_gmtoff) % step
    return step, await totals.over_time(range(origin, last + 1, step))


def _count(groups: Sequence[TraceGroup]) -> int:
    return sum(len(group.microseconds) for group in groups)


def _latency(groups: Sequence[TraceGroup]) -> Json:
    times = sorted(each for group in groups for each in group.microseconds)

    def percentile(share: float) -> float | None:
        return times[math.ceil(share * len(times)) - 1] / 1e6 if times else None

    return {
        "count": len(times),
        "errors": sum(group.failures for group in groups),
        "median_seconds": percentile(0.5),
        "p95_seconds": percentile(0.95),
    }


def _catalog(latest_traces: Sequence[Json]) -> Json:
    """The latest recorded size of the catalog, tokenizer and exposure, and whether that client searches for tools."""
    kinds = {"catalog_tools": int, "catalog_tokens": int, "tokenizer": str, "exposure": str, "searches_tools": bool}
    latest: Json = {}
    for trace in reversed(latest_traces):
        about = trace["spans"][0]["attributes"]
        for key, kind in kinds.items():
            if trace["kind"] in ("route", "list") and isinstance(about.get(key), kind):
                latest[key] = about[key]
    return latest


def _unused(known: Sequence[KnownServer], called: set[str]) -> list[Json]:
    # The separator is a setting, and may have changed since a call.
    used = {name.replace(".", "__") for name in called}
    return [
        {"server": server.name, "name": tool.name, "description": tool.description[:_DESCRIPTION_CHARACTERS]}
        for server in known
        for tool in server.tools or ()
        if tool.permitted and tool.name.replace(".", "__") not in used
    ]

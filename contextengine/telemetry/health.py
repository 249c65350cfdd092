"""Each server's state, as the config, the cached listings and the traces last saw it. No server is asked."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from contextengine.config.model import Config
from contextengine.core.payloads import Json
from contextengine.core.tools import BUILTIN_SERVER
from contextengine.core.trace import CANCELLED, RPC_ERROR
from contextengine.store.traces.queries import TraceGroup

_TROUBLE = ("failed", "needs login", "unavailable", "misconfigured")


@dataclass(frozen=True, slots=True)
class KnownTool:
    name: str
    original: str
    description: str
    permitted: bool
    pinned: bool
    withheld: bool
    """Its definition has changed, and waits for the user's approval."""


@dataclass(frozen=True, slots=True)
class KnownServer:
    name: str
    prefix: str
    tools: tuple[KnownTool, ...] | None
    """None if it has never listed them."""
    problem: str | None = None
    """Why its entry in the config cannot be used."""


def latest_times(groups: Sequence[TraceGroup]) -> set[float]:
    """The start times of the latest trace and the latest failure of each kind, for each server."""
    latest: dict[tuple[str, str | None, bool], float] = {}
    for group in groups:
        for failure, when in ((False, group.last), (True, group.last_failure)):
            if when is not None:
                key = (group.kind, group.server, failure)
                latest[key] = max(when, latest.get(key, when))
    return set(latest.values())


def server_health(
    known: Sequence[KnownServer], groups: Sequence[TraceGroup], latest_traces: Sequence[Json]
) -> list[Json]:
    """A row for each server: troubled ones first, then the busiest. `latest_traces` come newest first."""
    rows = {server.name: _blank(server.name) for server in known}
    for group in groups:
        if group.server and group.server != BUILTIN_SERVER and group.kind in ("call", "server"):
            row = rows.setdefault(group.server, _blank(group.server))
            if group.kind == "call":
                row["calls"] += len(group.microseconds)
                row["errors"] += group.failures
    for trace in reversed(latest_traces):
        for name, update in _state_updates(trace):
            row = rows.setdefault(name, _blank(name))
            if update.get("state") == "unavailable" and row["state"] in _TROUBLE:
                continue  # the cause is known already
            root = trace["spans"][0]
            row.update(update)
            if "state" in update:
                row["seen"] = root["started"]
            if "last_error" in update:
                row["last_error_at"] = root["started"] + root["seconds"]
    for server in known:
        row = rows[server.name]
        row["tools"] = None if server.tools is None else sum(tool.permitted for tool in server.tools)
        if server.problem:
            row.update(state="misconfigured", last_error=server.problem, last_error_at=None)
    return _in_order(rows.values())


def as_configured(rows: Iterable[Json], config: Config, edited_at: float) -> list[Json]:
    """The rows, less the trouble that an edit of the config has since ended. `edited_at` is the file's time."""
    entries = {entry.name: entry for entry in config.servers}
    current = []
    for row in rows:
        name = row["name"]
        if entry := entries.get(name):
            # The key alone could differ only because this process has other variables than the proxy.
            if row["state"] in _TROUBLE and row["entry"] not in (None, entry.short_key) and edited_at > row["seen"]:
                row = {**row, "state": "edited"}
        elif config.inactive.get(name) == "disabled":
            row = {**row, "state": "disabled"}
        elif name not in config.skipped and name not in config.inactive:
            if not row["calls"]:
                continue
            row = {**_blank(name), "state": "not in config", "calls": row["calls"], "errors": row["errors"]}
        current.append(row)
    return _in_order(current)


def _in_order(rows: Iterable[Json]) -> list[Json]:
    marked = [{**row, "troubled": row["state"] in _TROUBLE} for row in rows]
    return sorted(marked, key=lambda row: (not row["troubled"], -row["calls"], row["name"]))


def unavailable_servers(attributes: Json) -> list[str]:
    named = attributes.get("unavailable")
    return [name for name in named if isinstance(name, str)] if isinstance(named, (list, dict)) else []


def _blank(name: str) -> Json:
    unknown = dict.fromkeys(
        ("seen", "entry", "tools", "start_seconds", "last_error", "last_error_at", "stderr", "stderr_at")
    )
    return {"name": name, "state": "not seen", "calls": 0, "errors": 0, **unknown}


def _state_updates(trace: Json) -> Iterator[tuple[str, Json]]:
    root = trace["spans"][0]
    about = root["attributes"]
    if trace["kind"] == "server":
        seconds = about.get("start_seconds")
        update: Json = {"start_seconds": seconds} if isinstance(seconds, (int, float)) else {}
        update |= {"last_error": root["error"]} if root["error"] else {}
        yield trace["name"], {**update, "state": str(about.get("state")), "entry": about.get("entry")}
    elif trace["kind"] == "stderr":
        yield trace["name"], {"stderr": str(about.get("stderr")), "stderr_at": root["started"]}
    elif trace["kind"] == "route":
        for name in unavailable_servers(about):
            yield name, {"state": "unavailable"}
    elif trace["kind"] == "call" and isinstance(server := about.get("server"), str) and server != BUILTIN_SERVER:
        # A call that was refused, or answered from a cache, has neither span and says nothing of its server.
        for step in (step for step in trace["spans"] if step["name"] in ("start", "relay")):
            error = step["error"]
            if error and not error.startswith((RPC_ERROR, CANCELLED)):
                yield server, {"state": "failed", "last_error": root["error"] or error}
            elif error != CANCELLED:
                yield server, {"state": "ready"}

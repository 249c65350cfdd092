"""Opens what a report reads: the store or a file of traces, and the cached listings. It starts no server."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from contextengine.calls.roles import could_offer, may_use, tool_named
from contextengine.calls.wrappers.policy import Permitted
from contextengine.config.model import Config
from contextengine.config.servers.entry import ServerEntry
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused, ConfigError
from contextengine.core.names import nearest, qualify
from contextengine.core.payloads import Json, digest
from contextengine.core.scope import Scope
from contextengine.core.tools import Tool
from contextengine.runtime.reloading import CurrentServers
from contextengine.store.catalog.caches import ListingCache
from contextengine.store.catalog.definitions import DefinitionStore
from contextengine.store.database import Database
from contextengine.store.traces.ledger import Ledger
from contextengine.store.traces.queries import TraceFilter, TraceStore
from contextengine.telemetry.explain import why
from contextengine.telemetry.health import KnownServer, KnownTool, as_configured
from contextengine.telemetry.report import summarize
from contextengine.telemetry.trace_file import TraceFile


@dataclass(frozen=True)
class Reports:
    """The data behind `traces` and the dashboard, in one scope."""

    config: Config
    database: Database
    file: TraceFile | None
    current: CurrentServers | None = None

    def seen_by(self, scope: Scope) -> "Reports":
        """With the servers that the config file has now."""
        config = self.current.config() if self.current else self.config
        settings = config.settings.model_copy(update={"workspace": scope.workspace, "role": scope.role})
        # The fault may be in any workspace's part of the file.
        unapplied = config.unapplied if scope == config.settings.scope else ""
        lineup = config.lineup(scope.workspace)
        return replace(self, config=replace(config, settings=settings, unapplied=unapplied, **vars(lineup)))

    async def summary(self, since: float | None = None, trace: str | None = None) -> Json:
        notes = await self.file.catch_up() if self.file else []
        summary = await summarize(self._traced, self.config.settings, await self.servers(), since, trace, notes)
        # A file's traces may be of another config.
        return summary if self.file else await asyncio.to_thread(self._with_current_servers, summary)

    async def server_log(self, name: str, since: float | None, limit: int) -> list[Json]:
        """A server's latest changes of state and batches of stderr, oldest first."""
        store, selection = TraceStore(self.database), TraceFilter(self.config.settings.scope, since, server=name)
        found = [t for kind in ("server", "stderr") for t in await store.find(replace(selection, kind=kind), limit)]
        if not found and name not in self.config.inactive:
            names = [server.name for server in await self.servers()]
            if name not in names:
                choices = ", ".join(dict.fromkeys([*nearest(name, names), *names[:30]])) or "none is configured"
                raise ConfigError(f"There is no server named `{name[:100]}`. Choose from: {choices}.")
        roots = sorted(((trace["id"], trace["spans"][0]) for trace in found), key=lambda pair: pair[1]["started"])
        return [
            {
                "trace": id,
                "time": root["started"],
                "state": root["attributes"].get("state"),
                "error": root["error"],
                "stderr": root["attributes"].get("stderr"),
            }
            for id, root in roots[-limit:]
        ]

    async def page(self, selection: TraceFilter, size: int, skip: int) -> tuple[list[Json], int]:
        """Some of the selection, newest first, and how many it holds in all."""
        if self.file:
            await self.file.catch_up()
        store = TraceStore(self._traced)
        found = await store.find(selection, size, skip)
        # A filter that matches little has just read every row, and counting would do so again.
        is_last = len(found) < size and (found or not skip)
        return found, skip + len(found) if is_last else await store.count(selection)

    @property
    def _traced(self) -> Database:
        return self.file.database if self.file else self.database

    async def listing(self, selection: TraceFilter, limit: int) -> Json:
        found = await TraceStore(self.database).find(selection, limit)
        return {"traces": found, "ledger": await self.ledger(selection.since)}

    async def ledger(self, since: float | None) -> list[Json]:
        return await Ledger(self.database).totals(self.config.settings.scope, since)

    async def explanation(self, selection: TraceFilter, trace: str | None, tool: str | None) -> Json:
        """The trace whose id starts so, or else the selection's latest; with a tool, also why it was not offered."""
        store, start = TraceStore(self._traced), (trace or "last").strip().lower()
        if start == "last":
            found = await store.find(selection if tool is None else replace(selection, kind="route"), 1)
        elif len(found := await store.find(TraceFilter(selection.scope, id=start), 2)) > 1:
            raise ConfigError(f"More than one trace's id starts with `{start}`. Give more of it.")
        if not found:
            wanted = f"trace whose id starts with `{start[:40]}`" if start != "last" else "route" if tool else "trace"
            raise ConfigError(f"There is no {wanted} to explain. `contextengine traces` lists what is kept.")
        if tool is None:
            return {"trace": found[0]}
        if found[0]["kind"] != "route":
            raise ConfigError(
                f"Only a route offers tools, and this is a {found[0]['kind']}. Give a route's id, or none."
            )
        return {"trace": found[0], "why": [answer._asdict() for answer in why(found[0], tool, await self.servers())]}

    async def servers(self) -> list[KnownServer]:
        config, settings = self.config, self.config.settings
        cached = await ListingCache(self.database).get([entry.key for entry in config.servers])
        approved = await DefinitionStore(self.database).approved()
        known = []
        role = settings.rules_of(settings.role)
        rules = role.tools if role else None
        for entry in config.servers:
            definitions = cached[entry.key][0]["items"].get("tools") if entry.key in cached else None
            trusted = approved.get(entry.id) if (entry.on_change or settings.on_change) == "block" else None
            tools = None if definitions is None else _known_tools(entry, definitions, settings.separator, trusted)
            if rules and tools:
                tools = tuple(tool for tool in tools if may_use(rules, tool_named(entry, tool.original)))
            if not rules or tools or (tools is None and could_offer(rules, entry.name, entry.prefix)):
                known.append(KnownServer(entry.name, entry.tool_prefix, tools))
        skipped = [
            (name, cause) for name, cause in config.skipped.items() if not rules or could_offer(rules, name, None)
        ]
        return known + [KnownServer(name, name, None, problem) for name, problem in skipped]

    def _with_current_servers(self, summary: Json) -> Json:
        config, edited_at = self.config, 0.0
        with suppress(OSError):
            edited_at = config.file.stat().st_mtime if config.file else 0.0
        notes = [*summary["notes"], config.unapplied] if config.unapplied else summary["notes"]
        servers = as_configured(summary["servers"], config, edited_at)
        return {**summary, "notes": notes, "servers": servers}


@asynccontextmanager
async def open_reports(config: Config, file: Path | None = None) -> AsyncIterator[Reports]:
    async with AsyncExitStack() as lifetimes:

        async def opened(folder: Path, location: str | None = None) -> Database:
            return await lifetimes.enter_async_context(Database(folder, location))

        copy = None
        if file:
            scratch = await opened(Path(lifetimes.enter_context(TemporaryDirectory(prefix="contextengine-"))))
            copy = TraceFile(file.expanduser(), scratch, config.settings.workspace)
            await copy.catch_up()
        yield Reports(config, await opened(config.data_dir, config.settings.database), copy, CurrentServers(config))


@dataclass(frozen=True)
class _Cached:
    tools: Sequence[Tool]

    def list(self) -> Sequence[Tool]:
        return self.tools

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        raise CallRefused("A report calls no tool.")


def _known_tools(
    entry: ServerEntry, definitions: list[Json], separator: str, trusted: set[str] | None
) -> tuple[KnownTool, ...]:
    """`trusted` holds the approved revisions, if the others are blocked."""
    tools = [Tool(item["name"], entry.name, item["name"], item) for item in definitions]
    pinned = {tool.original: tool.pinned for tool in Permitted(_Cached(tools), entry).list()}
    return tuple(
        KnownTool(
            qualify(entry.tool_prefix, tool.original, separator),
            tool.original,
            tool.description,
            permitted=tool.original in pinned,
            pinned=pinned.get(tool.original, False),
            withheld=trusted is not None and digest(tool.definition) not in trusted,
        )
        for tool in tools
    )

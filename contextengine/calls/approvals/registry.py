"""The schema registry: notices when a server redefines a tool, and withholds the tool if the user asked for that.

Trust is kept by the server's name and workspace, so that a new token or version in its entry does not reset it.
"""

import asyncio
import difflib
import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from contextengine.calls.wrappers.policy import Permitted
from contextengine.config.settings import Settings
from contextengine.core.background import Background
from contextengine.core.context import CallContext
from contextengine.core.errors import DefinitionChanged, StoreError, StoreUnreachable
from contextengine.core.events import Events, ListingChanged
from contextengine.core.payloads import Json
from contextengine.core.tools import Tool, Toolset, Wrapper
from contextengine.downstream.server import Downstream
from contextengine.store.catalog.definitions import DefinitionStore, DefinitionVersion

_MAX_COMPARED_LINES = 2000  # comparing takes quadratic time at worst
log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_LOGGED_DIFF_CHARACTERS = 2000


@dataclass(frozen=True)
class DefinitionChange:
    server: str
    tool: str
    """What its own server calls it."""
    revision: str
    diff: str
    """From the version approved last. It holds a stranger's words, so it is for the user and not for the model."""
    blocked: bool
    new: bool

    @property
    def summary(self) -> str:
        state = "is new" if self.new else "has changed"
        return f"{visible(self.tool)} {state}" + (" and is withheld" if self.blocked else "")


def change_of(
    server: str, revision: str, definition: Json, history: Sequence[DefinitionVersion], *, blocked: bool
) -> DefinitionChange:
    approved = max((v for v in history if v.approved), key=lambda version: version.approved or 0, default=None)
    before, after = _lines(approved.definition) if approved else [], _lines(definition)
    if len(before) + len(after) > _MAX_COMPARED_LINES:
        old, new = set(before), set(after)
        lines = [f"-{line}" for line in before if line not in new] + [f"+{line}" for line in after if line not in old]
        lines = lines or [f"+{line}" for line in after]
    else:
        lines = list(difflib.unified_diff(before, after, "approved", "offered", lineterm=""))
    return DefinitionChange(server, definition["name"], revision, "\n".join(lines), blocked, new=approved is None)


def visible(text: str) -> str:
    """With escapes for what a model reads and a person cannot see, such as tag characters and control codes."""
    return "".join(
        char if char.isprintable() and not _is_variation_selector(char) else ascii(char)[1:-1] for char in text
    )


def _is_variation_selector(char: str) -> bool:
    return "\ufe00" <= char <= "\ufe0f" or "\U000e0100" <= char <= "\U000e01ef"


def _lines(definition: Json) -> list[str]:
    return [visible(line) for line in json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False).split("\n")]


class Registry:
    """The tool definitions that the user trusts, and those that wait for approval."""

    def __init__(self, settings: Settings, store: DefinitionStore, events: Events) -> None:
        self._settings = settings
        self._store = store
        self._events = events
        self._servers: dict[str, Downstream] = {}
        self._approved: dict[str, set[str]] = {}
        self._unapproved: dict[str, set[str]] = {}
        """By server, the hashes of the definitions that it lists now and that are not approved."""
        self._unsaved_first_lists: dict[str, Sequence[Tool]] = {}
        """Held until stored: if one were lost, the server's next list would be trusted as its first."""
        self._knows_trust = True
        self._writes = Background()
        self._polls = Background()
        self._polling: asyncio.Task[None] | None = None

    async def start(self) -> None:
        try:
            self._approved, self._knows_trust = await self._store.approved(), True
        except StoreUnreachable:
            self._knows_trust = False

    def start_again(self) -> None:
        """For a database that has come back. If it is a new one, it learns what was trusted here."""

        async def read() -> None:
            with suppress(StoreError):
                stored = await self._store.approved()
                for name, server in self._servers.items():
                    if server.listed and name in self._approved and name not in stored and self._knows_trust:
                        self._unsaved_first_lists[name] = [tool for tool in server.list() if self.trusts(server, tool)]
                        self._writes.spawn(self._record(server, ()))
                before, self._approved = self._approved, {**self._approved, **stored}
                knew, self._knows_trust = self._knows_trust, True
                for name in [
                    name for name in self._servers if not knew or before.get(name) != self._approved.get(name)
                ]:
                    self._events.publish(ListingChanged(name))

        self._polls.spawn(read())

    async def close(self) -> None:
        await self._polls.close()
        await self._writes.drain()

    def observe(self, server: Downstream) -> None:
        """Compares what the server lists now with what is trusted. The first list of a server is trusted."""
        name = server.id
        self._servers[name] = server
        if not (server.listed and self._knows_trust):  # without the store, a server that blocks changes offers nothing
            return
        revisions = {tool.revision for tool in server.list()}
        if name not in self._approved:
            self._approved[name], self._unsaved_first_lists[name] = revisions, server.list()
            self._writes.spawn(self._record(server, ()))
        noticed, self._unapproved[name] = self._unapproved.get(name, set()), revisions - self._approved[name]
        if fresh := self._unapproved[name] - noticed:
            self._writes.spawn(self._record(server, [tool for tool in server.list() if tool.revision in fresh]))
        if self._unapproved[name] and self.blocks(server) and (self._polling is None or self._polling.done()):
            self._polling = self._polls.spawn(self._await_approvals())

    def forget(self, name: str) -> None:
        """For a server that left the config. What was trusted stays so."""
        self._servers.pop(name, None)
        self._unapproved.pop(name, None)

    def blocks(self, server: Downstream) -> bool:
        return (server.entry.on_change or self._settings.on_change) == "block"

    def trusts(self, server: Downstream, tool: Tool) -> bool:
        return tool.revision in self._approved.get(server.id, ())

    async def settled(self) -> None:
        """Waits until all that was observed is stored, and so checked against what other processes have seen."""
        await self._writes.drain()

    async def refresh(self) -> None:
        """Takes up what another process has approved."""
        await self.settled()
        for name, approved in (await self._store.approved()).items():
            self._adopt(name, approved)

    async def changes(self) -> list[DefinitionChange]:
        """The permitted tools whose present definition is not approved."""
        await self.refresh()
        changes: list[DefinitionChange] = []
        for server in list(self._servers.values()):
            changes += await self._changes(server, server.list())
        return changes

    async def earlier_changes(self) -> list[DefinitionChange]:
        """Each tool's latest unapproved version that is not on offer here: a server's list can depend on its client."""
        changes: list[DefinitionChange] = []
        for server in list(self._servers.values()):
            offered = {tool.revision for tool in server.list()}
            for name, history in (await self._store.histories(server.id)).items():
                last = [version for version in history if not version.approved][-1]
                if last.revision not in offered and not any(v.approved and v.approved > last.seen for v in history):
                    tool = Tool(name, server.name, name, last.definition, last.revision)
                    changes.append(self._change(server, tool, history))
        return changes

    async def approve(self, changes: Iterable[DefinitionChange]) -> None:
        """Trusts exactly these versions, whatever their servers have offered since."""
        await self._store.approve((change.server, change.revision) for change in changes)
        await self.refresh()

    async def _changes(self, server: Downstream, tools: Sequence[Tool]) -> list[DefinitionChange]:
        untrusted = {tool.revision for tool in tools if not self.trusts(server, tool)}
        if not untrusted:
            return []
        changed = untrusted & {tool.revision for tool in Permitted(server, server.entry).list()}
        permitted = [tool for tool in server.list() if tool.revision in changed]  # as the server defined them
        histories = await self._store.histories(server.id)
        return await asyncio.to_thread(
            lambda: [self._change(server, tool, histories.get(tool.original, ())) for tool in permitted]
        )

    def _change(self, server: Downstream, tool: Tool, history: Sequence[DefinitionVersion]) -> DefinitionChange:
        return change_of(server.id, tool.revision, tool.definition, history, blocked=self.blocks(server))

    async def _record(self, server: Downstream, tools: Sequence[Tool]) -> None:
        try:
            if (first := self._unsaved_first_lists.get(server.id)) is not None:
                self._adopt(server.id, await self._store.record(server.id, first))
                self._unsaved_first_lists.pop(server.id, None)
            if tools:
                self._adopt(server.id, await self._store.record(server.id, tools))
            noticed = self._unapproved.get(server.id, ())
            for change in await self._changes(server, [tool for tool in tools if tool.revision in noticed]):
                diff = change.diff[:_LOGGED_DIFF_CHARACTERS]
                log.warning(
                    "Server %s: %s. Review it with `contextengine approve`.\n%s", server.id, change.summary, diff
                )
        except StoreError as error:
            log.warning("Server %s: its tool definitions could not be recorded: %s", server.name, error)

    def _adopt(self, name: str, approved: set[str]) -> None:
        before, self._approved[name] = self._approved.get(name, set()), approved
        server = self._servers.get(name)
        if server and any((tool.revision in before) != (tool.revision in approved) for tool in server.list()):
            self._events.publish(ListingChanged(name))

    async def _await_approvals(self) -> None:
        while any(self._unapproved.get(name) and self.blocks(server) for name, server in self._servers.items()):
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(StoreError):  # the tools stay withheld, and the next look may succeed
                await self.refresh()


class Reviewed(Wrapper):
    """One server's tools, less those that wait for approval. A new one is made whenever the server's list changes."""

    def __init__(self, inner: Toolset, server: Downstream, registry: Registry) -> None:
        super().__init__(inner)
        self.registry = registry
        self._server = server
        registry.observe(server)

    def withheld(self) -> Sequence[Tool]:
        return [tool for tool in self.inner.list() if self._withholds(tool)]

    def list(self) -> Sequence[Tool]:
        return [tool for tool in self.inner.list() if not self._withholds(tool)]

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        if self.registry.blocks(self._server):
            await self.registry.settled()
            if self._withholds(tool):
                raise DefinitionChanged(f"Server `{tool.server}` has just changed `{tool.name}`. Nothing ran.")
        return await self.inner.call(tool, arguments, context)

    def _withholds(self, tool: Tool) -> bool:
        return self.registry.blocks(self._server) and not self.registry.trusts(self._server, tool)

"""What `tools/list` holds."""

import asyncio
from weakref import WeakKeyDictionary

from contextengine.core.context import CallContext, Connection
from contextengine.core.payloads import Json, compact
from contextengine.core.scope import Scope
from contextengine.core.tools import BUILTIN_SERVER
from contextengine.core.trace import trace
from contextengine.downstream.server import Downstream
from contextengine.engine.engine import ContextEngine
from contextengine.routing.costs import remembering
from contextengine.routing.directory import with_directory
from contextengine.routing.inventory import Inventory
from contextengine.server.snapshot import write_snapshot

# Many clients list only once, so a server that has tools to be listed gets longer than a route would give it.
_LISTED_SERVERS_WAIT = 10.0


class Exposure:
    """Without a scope, each method speaks for the configured one."""

    def __init__(self, engine: ContextEngine) -> None:
        self._engine = engine
        self._shared: WeakKeyDictionary[Inventory, list[Json]] = WeakKeyDictionary()

    @property
    def _lists_all(self) -> bool:
        return self._engine.config.settings.exposure == "all"

    async def wait_until_known(self, scope: Scope) -> None:
        await self._engine.fleet.wait_until_known(self._listed_servers(scope), _LISTED_SERVERS_WAIT)
        await self._engine.fleet.wait_until_known(self._engine.catalog.of(scope).servers)

    async def tools(self, scope: Scope | None = None, connection: Connection | None = None) -> list[Json]:
        count = (await self._engine.tokenizers.ready()).count
        view = self._engine.catalog.of(scope)
        inventory = view.inventory
        if (shared := self._shared.get(inventory)) is None:
            shared = self._shared[inventory] = []
            for tool in inventory.tools:
                if (tool.server, tool.original) == (BUILTIN_SERVER, "ce_route"):
                    description = with_directory(tool.description, list(view.servers), inventory.tools, count)
                    shared.append({**tool.listed, "description": description})
                elif tool.pinned or self._lists_all:
                    shared.append(tool.listed)
        found = [inventory.find(name) for name in connection.routed] if connection else []
        routed = [entry[0].listed for entry in found if entry and not entry[0].pinned]
        return [*shared, *routed] if routed else shared

    async def trace_listing(self, tools: list[Json], context: CallContext) -> None:
        """Records what a list cost its client, and what listing everything would have."""
        everything = await self._engine.router.catalog_tokens(context.scope)
        about = {"catalog_tokens": everything, "exposure": context.connection.exposure}
        count = remembering(self._engine.tokenizers.current.count)
        listed = await asyncio.to_thread(lambda: sum(count(compact(tool)) for tool in tools))
        with trace(self._engine.events, "list", "tools/list", context, listed_tokens=listed, **about):
            pass

    def instructions(self, scope: Scope | None = None) -> str:
        """The servers' own, when there may be no route to bring them to the model."""
        servers = self._engine.catalog.of(scope).servers if self._lists_all else ()
        return "\n\n".join(f"{s.name}: {s.listing.instructions}" for s in servers if s.listing.instructions)

    async def save_snapshot(self) -> None:
        if all(server.listed for server in self._listed_servers(None)):
            write_snapshot(self._engine.config, {"tools": await self.tools(), "instructions": self.instructions()})

    def _listed_servers(self, scope: Scope | None) -> list[Downstream]:
        return [s for s in self._engine.catalog.of(scope).servers if self._lists_all or s.entry.pin or s.entry.ask]

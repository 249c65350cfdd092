"""What `tools/list` holds."""

import asyncio

from contextengine.core.context import CallContext, Connection
from contextengine.core.events import SettingsChanged
from contextengine.core.payloads import Json, compact
from contextengine.core.tools import BUILTIN_SERVER
from contextengine.core.trace import trace
from contextengine.engine.engine import ContextEngine
from contextengine.routing.catalog import Inventory
from contextengine.routing.costs import remembering
from contextengine.routing.directory import with_directory
from contextengine.server.snapshot import write_snapshot

# Many clients list only once, so a server that has tools to be listed gets longer than a route would give it.
_LISTED_SERVERS_WAIT = 10.0


class Exposure:
    def __init__(self, engine: ContextEngine) -> None:
        self._engine = engine
        self._inventory: Inventory | None = None
        self._shared: list[Json] = []
        engine.events.subscribe(SettingsChanged, self._forget)

    @property
    def _lists_all(self) -> bool:
        return self._engine.config.settings.exposure == "all"

    async def wait_until_known(self) -> None:
        await self._engine.fleet.wait_until_known(self._listed_servers(), _LISTED_SERVERS_WAIT)
        await self._engine.fleet.wait_until_known()

    async def tools(self, connection: Connection | None = None) -> list[Json]:
        count = (await self._engine.tokenizers.ready()).count
        inventory = self._engine.catalog.inventory
        if inventory is not self._inventory:
            self._inventory, self._shared = inventory, []
            for tool in inventory.tools:
                if (tool.server, tool.original) == (BUILTIN_SERVER, "ce_route"):
                    description = with_directory(tool.description, list(self._engine.fleet), inventory.tools, count)
                    self._shared.append({**tool.listed, "description": description})
                elif tool.pinned or self._lists_all:
                    self._shared.append(tool.listed)
        found = [inventory.find(name) for name in connection.routed] if connection else []
        routed = [entry[0].listed for entry in found if entry and not entry[0].pinned]
        return [*self._shared, *routed] if routed else self._shared

    async def trace_listing(self, tools: list[Json], context: CallContext) -> None:
        """Records what a list cost its client, and what listing everything would have."""
        router = self._engine.router
        about = {"catalog_tokens": await router.catalog_tokens(), "exposure": context.connection.exposure}
        count = remembering(self._engine.tokenizers.current.count)
        listed = await asyncio.to_thread(lambda: sum(count(compact(tool)) for tool in tools))
        with trace(self._engine.events, "list", "tools/list", context, listed_tokens=listed, **about):
            pass

    def instructions(self) -> str:
        """The servers' own, when there may be no route to bring them to the model."""
        servers = self._engine.fleet if self._lists_all else ()
        return "\n\n".join(f"{s.name}: {s.listing.instructions}" for s in servers if s.listing.instructions)

    async def save_snapshot(self) -> None:
        wanted = self._listed_servers()
        if all(server.listed for server in self._engine.fleet if server.name in wanted):
            write_snapshot(self._engine.config, {"tools": await self.tools(), "instructions": self.instructions()})

    def _forget(self, _event: SettingsChanged) -> None:
        self._inventory = None

    def _listed_servers(self) -> list[str]:
        return [server.name for server in self._engine.fleet if self._lists_all or server.entry.pin or server.entry.ask]

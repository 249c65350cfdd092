"""What `tools/list` and the instructions hold for each client."""

import asyncio
import math
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from contextengine.catalog.inventory import Inventory, View
from contextengine.config.clients import Profile, profile_of
from contextengine.core.context import CallContext, Connection
from contextengine.core.payloads import Json, compact
from contextengine.core.scope import Scope
from contextengine.core.tools import ALWAYS_LOAD, BUILTIN_SERVER, Tool, marked
from contextengine.core.trace import trace
from contextengine.downstream.server import Downstream
from contextengine.routing.render.costs import remembering
from contextengine.routing.render.directory import with_directory
from contextengine.routing.tools import META_TOOLS, ROUTE_AMONG_LISTED
from contextengine.runtime.runtime import Runtime
from contextengine.server.instructions import own_instructions
from contextengine.server.snapshot import write_snapshot

# Many clients list only once, so a server that has tools to be listed gets longer than a route would give it.
_LISTED_SERVERS_WAIT = 10.0


class Exposure:
    """Decides which tools a client is listed.

    Without a scope, a method uses the configured one. Without a connection, it assumes an unknown client.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._settings = runtime.config.settings
        self._shared: WeakKeyDictionary[Inventory, dict[Profile, list[Json]]] = WeakKeyDictionary()

    def choose(self, scope: Scope | None, connection: Connection | None) -> str:
        """`all`, `stable` or `routed`. With `auto` it follows the catalog's size, and so can change."""
        chosen: str = self._settings.exposure
        if chosen == "auto":
            profile, inventory = profile_of(connection), self._runtime.catalog.of(scope).inventory
            chosen = "all" if profile.most_bytes and profile.lists_whole(*inventory.size) else profile.routing
        if connection is None:
            return chosen
        if chosen == "routed" and connection.stateless:  # there a list must not change because of another request
            chosen = "stable"
        if chosen != "routed":
            connection.routed = {}
        connection.exposure = chosen
        return chosen

    async def wait_until_known(self, scope: Scope, connection: Connection) -> None:
        await self._runtime.fleet.wait_until_known(self._listed_servers(scope, connection), _LISTED_SERVERS_WAIT)
        await self._runtime.fleet.wait_until_known(self._runtime.catalog.of(scope).servers)

    async def tools(self, scope: Scope | None = None, connection: Connection | None = None) -> list[Json]:
        await self._runtime.tokenizers.ready()
        view, profile = self._runtime.catalog.of(scope), profile_of(connection)
        inventory, lists_all = view.inventory, self.choose(scope, connection) == "all"
        lists = self._shared.setdefault(inventory, {})
        if profile not in lists:
            lists[profile] = self._list(view, profile, lists_all)
        found = [inventory.find(name) for name in connection.routed] if connection else []
        routed = [entry[0].listed for entry in found if entry and not entry[0].pinned]
        return [*lists[profile], *routed] if routed else lists[profile]

    async def trace_listing(self, tools: list[Json], context: CallContext) -> None:
        """Records what a list cost its client, and what listing everything would have."""
        everything = await self._runtime.router.catalog_tokens(context.scope)
        about = {"catalog_tokens": everything, "exposure": self.choose(context.scope, context.connection)}
        count = remembering(self._runtime.tokenizers.current.count)
        listed = await asyncio.to_thread(lambda: sum(count(compact(tool)) for tool in tools))
        with trace(self._runtime.events, "list", "tools/list", context, listed_tokens=listed, **about):
            pass

    def instructions(self, scope: Scope | None, connection: Connection | None) -> str:
        """The proxy's instructions, with those of each listed server. The others' come with a tool or a route."""
        servers, profile = self._runtime.catalog.of(scope).servers, profile_of(connection)
        lists_all = self.choose(scope, connection) == "all"
        own = own_instructions([server.name for server in servers], profile, lists_all=lists_all)
        theirs = {} if profile.searches_tools else _instructions(self._listed_servers(scope, connection))
        return "\n\n".join([own, *(f"{server}: {text}" for server, text in theirs.items())])

    async def save_snapshot(self, connection: Connection | None = None) -> None:
        if all(server.listed for server in self._listed_servers(None, connection)):
            await self.tools(None, connection)
            profile, inventory = profile_of(connection), self._runtime.catalog.inventory
            snapshot = {"tools": self._shared[inventory][profile], "instructions": self.instructions(None, connection)}
            write_snapshot(self._runtime.config, profile, snapshot)

    def _list(self, view: View, profile: Profile, lists_all: bool) -> list[Json]:
        """The part of a list that is the same for every connection of a client."""
        # A client that pays for every definition is spared the rarer built-in tools, unless the user asked for all.
        lists_own = lists_all and (profile.searches_tools or self._settings.exposure == "all")
        limit = math.inf if lists_all else profile.tool_limit  # pins alone can exceed it; our own come first
        listed: list[Tool] = []
        hidden: list[Tool] = []
        for tool in view.inventory.tools:
            shown = tool.pinned or (lists_own if tool.server == BUILTIN_SERVER else lists_all)
            if shown and len(listed) < limit:
                listed.append(tool)
            else:
                hidden.append(tool)
        instructions = _instructions(view.servers) if profile.searches_tools else {}
        definitions = []
        for tool in listed:
            definition = tool.listed
            if tool.server == BUILTIN_SERVER and tool.original in META_TOOLS:
                definition = self._meta_tool(tool, view, hidden, profile, lists_all)
            elif tool.server in instructions:
                description = f"{definition.get('description') or ''}\n\n{instructions[tool.server]}"
                definition = {**definition, "description": description.lstrip()}
            if profile.gets_whole_results and tool.output_schema is not None:
                definition = {**definition, "outputSchema": tool.output_schema}
            definitions.append(definition)
        return definitions

    def _meta_tool(self, tool: Tool, view: View, hidden: list[Tool], profile: Profile, lists_all: bool) -> Json:
        """The definition of `ce_route`, `ce_call` or `ce_read`. It is marked to load at once while tools are hidden."""
        definition, count = tool.listed, self._runtime.tokenizers.current.count
        if tool.original == "ce_route":
            description = ROUTE_AMONG_LISTED if lists_all else tool.description
            if hidden or not lists_all:
                lead = f"{description} It also finds:" if lists_all else description
                description = with_directory(lead, () if lists_all else list(view.servers), hidden, count)
            definition["description"] = description
        if not lists_all and (tool.original == "ce_route" or profile.searches_tools):
            return marked(definition, ALWAYS_LOAD)
        return definition

    def _listed_servers(self, scope: Scope | None, connection: Connection | None) -> list[Downstream]:
        view, lists_all = self._runtime.catalog.of(scope), self.choose(scope, connection) == "all"
        pinning = {tool.server for tool in view.inventory.tools if tool.pinned}
        return [s for s in view.servers if lists_all or s.entry.pin or s.entry.ask or s.name in pinning]


def _instructions(servers: Iterable[Downstream]) -> dict[str, str]:
    return {server.name: text for server in servers if (text := server.listing.instructions.strip())}

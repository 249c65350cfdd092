"""What `tools/list` and the instructions hold for each client."""

import math
from collections.abc import Iterable
from functools import partial
from weakref import WeakKeyDictionary

from contextengine.catalog.inventory import Inventory
from contextengine.config.clients import Profile, profile_of
from contextengine.core.context import CallContext, Connection
from contextengine.core.payloads import Json, compact
from contextengine.core.scope import Scope
from contextengine.core.tools import ALWAYS_LOAD, BUILTIN_SERVER, Tool, marked
from contextengine.core.trace import trace
from contextengine.downstream.server import Downstream
from contextengine.models.known_counts import Count
from contextengine.routing.render.directory import with_directory
from contextengine.routing.tools import META_TOOLS, ROUTE_AMONG_LISTED
from contextengine.runtime.runtime import Runtime
from contextengine.server.instructions import own_instructions
from contextengine.server.snapshot import write_snapshot
from contextengine.telemetry.listings import Shown, shown_to_model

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
        self._direct: WeakKeyDictionary[Inventory, dict[Profile, Shown]] = WeakKeyDictionary()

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
        view, profile = self._runtime.catalog.of(scope), profile_of(connection)
        inventory, lists_all = view.inventory, self.choose(scope, connection) == "all"
        lists = self._shared.setdefault(inventory, {})
        if profile not in lists:
            listing = partial(self._list, inventory, list(view.servers), profile, lists_all)
            lists[profile] = await self._runtime.counts.run(listing)
        found = [inventory.find(name) for name in connection.routed] if connection else []
        routed = [entry[0].listed for entry in found if entry and not entry[0].pinned]
        return [*lists[profile], *routed] if routed else lists[profile]

    async def trace_listing(self, tools: list[Json], context: CallContext) -> None:
        """Records what a list cost its client, and what the servers' own lists would have."""
        scope, connection, counts = context.scope, context.connection, self._runtime.counts
        view, profile = self._runtime.catalog.of(scope), profile_of(connection)
        about: Json = {"exposure": self.choose(scope, connection), "searches_tools": profile.searches_tools}
        about |= {"local": connection.local, **await self._runtime.router.catalog_size(scope)}
        inventory, entry = view.inventory, profile.registered_as
        own = {entry: self.instructions(scope, connection)}

        def measure(count: Count) -> Json:
            proxied = shown_to_model(profile, _by_server(tools, inventory), own, count, entry)
            sizes = {"listed_tokens": sum(count(compact(tool)) for tool in tools), **proxied.attributes("proxied")}
            if "catalog_tokens" not in about:
                return sizes
            if profile not in direct:
                theirs = (tool.listed for tool in inventory.tools if tool.server != BUILTIN_SERVER)
                direct[profile] = shown_to_model(profile, _by_server(theirs, inventory), instructions, count)
            return sizes | direct[profile].attributes("direct")

        direct, instructions = self._direct.setdefault(inventory, {}), _instructions(view.servers)
        about |= await counts.run(measure)
        with trace(self._runtime.events, "list", "tools/list", context, **about):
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
            profile, inventory = profile_of(connection), self._runtime.catalog.inventory
            await self.tools(None, connection)
            snapshot = {"tools": self._shared[inventory][profile], "instructions": self.instructions(None, connection)}
            write_snapshot(self._runtime.config, profile, snapshot)

    def _list(
        self, inventory: Inventory, servers: list[Downstream], profile: Profile, lists_all: bool, count: Count
    ) -> list[Json]:
        """The part of a list that is the same for every connection of a client."""
        # A client that pays for every definition is spared the rarer built-in tools, unless the user asked for all.
        lists_own = lists_all and (profile.searches_tools or self._settings.exposure == "all")
        limit = math.inf if lists_all else profile.tool_limit  # pins alone can exceed it; our own come first
        listed: list[Tool] = []
        hidden: list[Tool] = []
        for tool in inventory.tools:
            shown = tool.pinned or (lists_own if tool.server == BUILTIN_SERVER else lists_all)
            if shown and len(listed) < limit:
                listed.append(tool)
            else:
                hidden.append(tool)
        instructions = _instructions(servers) if profile.searches_tools else {}
        definitions = []
        for tool in listed:
            definition = tool.listed
            if tool.server == BUILTIN_SERVER and tool.original in META_TOOLS:
                definition = self._meta_tool(tool, servers, hidden, profile, lists_all, count)
            elif tool.server in instructions:
                description = f"{definition.get('description') or ''}\n\n{instructions[tool.server]}"
                definition = {**definition, "description": description.lstrip()}
            if profile.gets_whole_results and tool.output_schema is not None:
                definition = {**definition, "outputSchema": tool.output_schema}
            definitions.append(definition)
        return definitions

    def _meta_tool(
        self, tool: Tool, servers: list[Downstream], hidden: list[Tool], profile: Profile, lists_all: bool, count: Count
    ) -> Json:
        """The definition of `ce_route`, `ce_call` or `ce_read`. It is marked to load at once while tools are hidden."""
        definition = tool.listed
        if tool.original == "ce_route":
            description = ROUTE_AMONG_LISTED if lists_all else tool.description
            if hidden or not lists_all:
                lead = f"{description} It also finds:" if lists_all else description
                description = with_directory(lead, () if lists_all else servers, hidden, count)
            definition["description"] = description
        if not lists_all and (tool.original == "ce_route" or profile.searches_tools):
            return marked(definition, ALWAYS_LOAD)
        return definition

    def _listed_servers(self, scope: Scope | None, connection: Connection | None) -> list[Downstream]:
        view, lists_all = self._runtime.catalog.of(scope), self.choose(scope, connection) == "all"
        pinning = {tool.server for tool in view.inventory.tools if tool.pinned}
        return [s for s in view.servers if lists_all or s.entry.pin or s.entry.ask or s.name in pinning]


def _by_server(definitions: Iterable[Json], inventory: Inventory) -> dict[str, list[Json]]:
    grouped: dict[str, list[Json]] = {}
    for definition in definitions:
        found = inventory.find(definition["name"])
        grouped.setdefault(found[0].server if found else "", []).append(definition)
    return grouped


def _instructions(servers: Iterable[Downstream]) -> dict[str, str]:
    return {server.name: text for server in servers if (text := server.listing.instructions.strip())}

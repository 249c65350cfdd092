"""Every permitted tool under one name each, and the one way to call a tool by name."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from contextengine.calls.approvals.registry import Reviewed
from contextengine.calls.roles import may_use, usable_servers
from contextengine.calls.wrappers.fallback import stand_in
from contextengine.catalog.inventory import Entry, Inventory, View
from contextengine.config.teams import ToolRules
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused, DefinitionChanged, ServerUnavailable
from contextengine.core.events import CatalogChanged, Events, LineupChanged, ListingChanged, SettingsChanged
from contextengine.core.names import spellings
from contextengine.core.payloads import MAX_NESTING, Json, compact, too_deep
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.tools import Tool, Toolset
from contextengine.core.trace import trace
from contextengine.downstream.fleet import Fleet, Roster
from contextengine.downstream.server import Downstream
from contextengine.packing.forms import clip


class Catalog:
    """Every tool that each workspace and role may use. `call` is the dispatcher that all calls go through."""

    def __init__(self, fleet: Fleet, wrap: Callable[[Downstream], Reviewed], events: Events) -> None:
        self._fleet = fleet
        self._wrap = wrap
        self._events = events
        self._factories: list[Callable[[], Toolset]] = []
        self._builtins: list[Entry] = []
        self._toolsets: dict[str, Reviewed] = {}
        self._servers: dict[str, list[Entry]] = {}
        self._views: dict[tuple[str | None, str | None], View] = {}
        events.subscribe(ListingChanged, lambda event: self._list_again([event.server]))
        events.subscribe(LineupChanged, lambda _: self._list_again(()))
        events.subscribe(SettingsChanged, self._follow_settings)

    def add(self, make: Callable[[], Toolset]) -> None:
        """Adds built-in tools, which come before every server's. They are made again when the settings change."""
        self._factories.append(make)
        self._builtins += _entries(make())
        self._list_again(())

    @property
    def inventory(self) -> Inventory:
        """In the configured scope. Whatever acts for a caller uses `of`."""
        return self.of().inventory

    def of(self, scope: Scope | None = None) -> View:
        """Scopes that the config does not tell apart share one view."""
        config = self._fleet.config
        scope = scope or config.settings.scope
        key = config.lineup_key(scope.workspace), config.settings.ruled_as(scope.role)
        self._fleet.roster(key[0])  # a workspace's first request sets its servers going
        if key not in self._views:
            self._views[key] = View(partial(self._build, *key))
        return self._views[key]

    async def call(self, name: str, arguments: Any, context: CallContext) -> Json:
        """Takes any spelling of the name, and arguments as an object or as its JSON text."""
        try:
            return await self._call(name, arguments, context)
        except DefinitionChanged:  # the policy is applied again, to the live definition
            return await self._call(name, arguments, context)

    async def resolve(self, name: str, context: CallContext) -> Tool:
        """The tool that a call by this name would reach. Raises what that call would if there is none."""
        return (self.of(context.scope).inventory.find(name) or await self._discover(name, context))[0]

    def _build(self, workspace: str | None, role: str | None) -> tuple[Inventory, Roster]:
        roster, rules = self._fleet.roster(self._fleet.config.lineup_key(workspace)), self._rules(role)
        for server in roster:
            if server.id not in self._servers:
                self._servers[server.id] = _entries(self._toolset(server))
        entries = self._builtins + [entry for server in roster for entry in self._servers[server.id]]
        inventory = Inventory([entry for entry in entries if may_use(rules, entry[0])])
        return inventory, usable_servers(rules, roster, inventory.tools)

    def _rules(self, role: str | None) -> ToolRules | None:
        rules = self._fleet.config.settings.rules_of(role)
        return rules.tools if rules else None

    async def _call(self, name: str, arguments: Any, context: CallContext) -> Json:
        began = time.time()
        try:
            found = self.of(context.scope).inventory.find(name) or self._stand_in(name, context.scope)
            tool, toolset = found or await self._discover(name, context)
            parsed = _as_arguments(arguments, tool)
        except (CallRefused, ServerUnavailable):
            owners = self.of(context.scope).servers.possible_owners(name)
            about = {"server": owners[0].name} if len(owners) == 1 and not owners[0].listed else {}
            with trace(self._events, "call", redact(name[:100]), context, **about) as step:
                step.started, step.seconds = began, time.time() - began  # it may have waited for a server's start
                raise
        return await toolset.call(tool, parsed, context)

    async def _discover(self, name: str, context: CallContext) -> Entry:
        """Finds a tool that is not in the cached lists by asking the servers that could have it, or says why not."""
        failure: ServerUnavailable | None = None
        view, scope = self.of(context.scope), context.scope
        owners = view.servers.possible_owners(name)
        racing = len(owners) > 1 and not all(server.listed for server in owners)  # unprefixed, and one may be silent
        if racing and (
            found := await self._fleet.consult(owners, context.connection, lambda: view.inventory.find(name))
        ):
            return found
        for server in owners:
            known = any(name in spellings(server.entry.tool_prefix, tool.original) for tool in server.list())
            if known and not self._withheld(server, name, scope):
                break  # not permitted
            try:
                await server.up_to_date(context.connection)
            except ServerUnavailable as error:
                failure = failure if server.listed else error
            if self._withheld(server, name, scope):  # it may have been approved a moment ago
                await self._toolset(server).registry.refresh()
            if found := view.inventory.find(name):
                return found
            if tool := self._withheld(server, name, scope):
                flag = f" --workspace {server.entry.workspace}" if server.entry.workspace else ""
                raise CallRefused(
                    f"`{tool.name}` is withheld: its definition is new or has changed since the user last approved "
                    f"the tools of `{tool.server}`. Nothing ran. Ask the user to review it by running "
                    f"`contextengine approve {tool.name}{flag}`, with the proxy's --config and --data-dir "
                    "if it has any."
                )
        if failure:
            raise failure
        if skipped := view.servers.skipped_owner(name):
            raise ServerUnavailable(f"The server of `{name}` is not set up correctly: {skipped}\nNothing ran.")
        await self._fleet.wait_until_known(view.servers)
        close = view.inventory.nearest(name)
        suggestion = f" Nearest: {', '.join(close)}." if close else ""
        raise CallRefused(f"There is no tool named `{name[:100]}`.{suggestion} ce_route finds tools by what they do.")

    def _stand_in(self, name: str, scope: Scope) -> Entry | None:
        """Lets a fallback answer for a server that has never started. If it starts now, the call is made again."""
        for server in self.of(scope).servers.possible_owners(name):
            tool = None if server.listed else stand_in(name, server.entry)
            if tool and may_use(self._rules(scope.role), tool):
                toolset = self._toolset(server)
                return None if toolset.registry.blocks(server) else (tool, toolset)
        return None

    def _toolset(self, server: Downstream) -> Reviewed:
        if server.id not in self._toolsets:
            self._toolsets[server.id] = self._wrap(server)
        return self._toolsets[server.id]

    def _withheld(self, server: Downstream, name: str, scope: Scope) -> Tool | None:
        named = (tool for tool in self._toolset(server).withheld() if name in tool.aliases)
        return next((tool for tool in named if may_use(self._rules(scope.role), tool)), None)

    def _follow_settings(self, _: SettingsChanged) -> None:
        self._builtins = [entry for make in self._factories for entry in _entries(make())]
        self._list_again(list(self._toolsets))

    def _list_again(self, names: Sequence[str]) -> None:
        for name in names:
            self._servers.pop(name, None)
            before = self._toolsets.pop(name, None)
            if server := self._fleet.by_id(name):
                self._toolset(server)  # at once, so that the registry sees even a list that nobody asks for
            elif before:
                before.registry.forget(name)
        for view in self._views.values():
            view.invalidate()
        self._events.publish(CatalogChanged())


def _entries(toolset: Toolset) -> list[Entry]:
    return [(tool, toolset) for tool in toolset.list()]


def _as_arguments(arguments: Any, tool: Tool) -> Json:
    try:
        parsed = json.loads(arguments, strict=False) if isinstance(arguments, str) and arguments.strip() else arguments
    except (ValueError, RecursionError) as error:
        problem = f"are text that is not JSON ({error})"
    else:
        if parsed is not arguments and too_deep(parsed):
            problem = f"are nested deeper than the limit of {MAX_NESTING} levels"
        elif isinstance(parsed, dict):
            return parsed
        elif not parsed:
            return {}
        else:
            problem = "are not an object"
    schema = clip(compact(tool.schema), 4000)
    raise CallRefused(f"The arguments for {tool.name} {problem}. Send an object that matches: {schema}")

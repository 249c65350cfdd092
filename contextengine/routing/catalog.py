"""Every permitted tool under one name each, and the one way to call a tool by name."""

import json
import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from contextengine.calls.fallback import stand_in
from contextengine.calls.registry import Reviewed
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused, DefinitionChanged, ServerUnavailable
from contextengine.core.events import CatalogChanged, Events, ListingChanged, SettingsChanged
from contextengine.core.names import nearest, spellings
from contextengine.core.payloads import MAX_NESTING, Json, compact, too_deep
from contextengine.core.redaction import redact
from contextengine.core.tools import Tool, Toolset
from contextengine.core.trace import trace
from contextengine.downstream.fleet import Fleet
from contextengine.downstream.server import Downstream
from contextengine.packing.forms import clip

log = logging.getLogger(__name__)

Entry = tuple[Tool, Toolset]


class Inventory:
    """The catalog at one moment. It is replaced, never changed, so whatever is derived from it can be kept with it."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._by_name: dict[str, Entry] = {}
        for tool, toolset in entries:
            if self._by_name.setdefault(tool.name, (tool, toolset))[0] is not tool:
                log.warning(
                    "Server %s: skipped %s, because the name is taken; give it a prefix", tool.server, tool.name
                )
        self.tools = tuple(tool for tool, _ in self._by_name.values())

    def find(self, name: str) -> Entry | None:
        return self._by_name.get(name) or self._by_alias.get(name)

    def named(self, name: str) -> list[Tool]:
        """The tool with this name in any spelling, or else every tool that its own server calls so."""
        if found := self.find(name):
            return [found[0]]
        return [tool for tool in self.tools if tool.original == name]

    def nearest(self, name: str) -> list[str]:
        # A model often leaves out the server, or puts its client's prefix in front.
        bare = name.replace(".", "__").rpartition("__")[2]
        originals = nearest(bare, {tool.original for tool in self.tools}, limit=1)
        namesakes = [tool.name for tool in self.tools if tool.original in originals][:3]
        alike = nearest(name, self._by_name)
        return list(dict.fromkeys(namesakes + alike if bare in (name, *originals) else alike + namesakes))[:4]

    @cached_property
    def _by_alias(self) -> dict[str, Entry]:
        return {alias: entry for entry in reversed(self._by_name.values()) for alias in entry[0].aliases}


class Catalog:
    def __init__(self, fleet: Fleet, wrap: Callable[[Downstream], Reviewed], events: Events) -> None:
        self._fleet = fleet
        self._wrap = wrap
        self._events = events
        self._builtins: list[Entry] = []
        self._toolsets: dict[str, Reviewed] = {}
        self._servers: dict[str, list[Entry]] = {}
        self._inventory: Inventory | None = None
        events.subscribe(ListingChanged, lambda event: self._list_again([event.server]))
        events.subscribe(SettingsChanged, lambda _: self._list_again(list(self._toolsets)))

    def add(self, toolset: Toolset) -> None:
        """Adds built-in tools, which come before every server's."""
        self._builtins += _entries(toolset)
        self._inventory = None

    @property
    def inventory(self) -> Inventory:
        if self._inventory is None:
            for server in self._fleet:
                if server.name not in self._servers:
                    self._servers[server.name] = _entries(self._toolset(server))
            served = [entry for server in self._fleet for entry in self._servers[server.name]]
            self._inventory = Inventory(self._builtins + served)
        return self._inventory

    async def call(self, name: str, arguments: Any, context: CallContext) -> Json:
        """Takes any spelling of the name, and arguments as an object or as its JSON text."""
        try:
            return await self._call(name, arguments, context)
        except DefinitionChanged:  # the policy is applied again, to the live definition
            return await self._call(name, arguments, context)

    async def resolve(self, name: str, context: CallContext) -> Tool:
        """The tool that a call by this name would reach. Raises what that call would if there is none."""
        return (self.inventory.find(name) or await self._discover(name, context))[0]

    async def _call(self, name: str, arguments: Any, context: CallContext) -> Json:
        try:
            tool, toolset = self.inventory.find(name) or self._stand_in(name) or await self._discover(name, context)
            parsed = _as_arguments(arguments, tool)
        except (CallRefused, ServerUnavailable):
            with trace(self._events, "call", redact(name[:100]), context):
                raise
        return await toolset.call(tool, parsed, context)

    async def _discover(self, name: str, context: CallContext) -> Entry:
        """The cached list may be missing or old, so the name's own server gets to speak before it is refused."""
        failure: ServerUnavailable | None = None
        owners = self._fleet.possible_owners(name)
        racing = len(owners) > 1 and not all(server.listed for server in owners)  # unprefixed, and one may be silent
        if racing and (
            found := await self._fleet.consult(owners, context.connection, lambda: self.inventory.find(name))
        ):
            return found
        for server in owners:
            known = any(name in spellings(server.entry.tool_prefix, tool.original) for tool in server.list())
            if known and not self._withheld(server, name):
                break  # not permitted
            try:
                await server.up_to_date(context.connection)
            except ServerUnavailable as error:
                failure = failure if server.listed else error
            if self._withheld(server, name):  # it may have been approved a moment ago
                await self._toolset(server).registry.refresh()
            if found := self.inventory.find(name):
                return found
            if tool := self._withheld(server, name):
                raise CallRefused(
                    f"`{tool.name}` is withheld: its definition is new or has changed since the user last approved "
                    f"the tools of `{tool.server}`. Nothing ran. Ask the user to review it by running "
                    f"`contextengine approve {tool.name}`, with the proxy's --config and --data-dir if it has any."
                )
        if failure:
            raise failure
        if skipped := self._fleet.skipped_owner(name):
            raise ServerUnavailable(f"The server of `{name}` is not set up correctly: {skipped}\nNothing ran.")
        await self._fleet.wait_until_known()
        close = self.inventory.nearest(name)
        suggestion = f" Nearest: {', '.join(close)}." if close else ""
        raise CallRefused(f"There is no tool named `{name[:100]}`.{suggestion} ce_route finds tools by what they do.")

    def _stand_in(self, name: str) -> Entry | None:
        """Lets a fallback answer for a server that has never started. If it starts now, the call is made again."""
        for server in self._fleet.possible_owners(name):
            if not server.listed and (tool := stand_in(name, server.entry)):
                toolset = self._toolset(server)
                return None if toolset.registry.blocks(server) else (tool, toolset)
        return None

    def _toolset(self, server: Downstream) -> Reviewed:
        if server.name not in self._toolsets:
            self._toolsets[server.name] = self._wrap(server)
        return self._toolsets[server.name]

    def _withheld(self, server: Downstream, name: str) -> Tool | None:
        return next((tool for tool in self._toolset(server).withheld() if name in tool.aliases), None)

    def _list_again(self, names: Sequence[str]) -> None:
        for name in names:
            self._servers.pop(name, None)
            before = self._toolsets.pop(name, None)
            if server := self._fleet.get(name):
                self._toolset(server)  # at once, so that the registry sees even a list that nobody asks for
            elif before:
                before.registry.forget(name)
        self._inventory = None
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

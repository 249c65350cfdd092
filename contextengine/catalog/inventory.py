"""The tools that a caller has, by name."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property

from contextengine.core.names import nearest
from contextengine.core.payloads import encode
from contextengine.core.tools import BUILTIN_SERVER, Tool, Toolset
from contextengine.downstream.fleet import Roster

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
        self.tools = tuple(tool for tool, _ in self._by_name.values() if not tool.app_only)
        """Those that may be offered. An app's interface still reaches its own by name."""

    @cached_property
    def size(self) -> tuple[int, int]:
        """How many tools the servers have, and about how many bytes their definitions show a model."""
        served = [[tool.name, tool.description, tool.schema] for tool in self.tools if tool.server != BUILTIN_SERVER]
        return len(served), len(encode(served))

    def find(self, name: str) -> Entry | None:
        return self._by_name.get(name) or self._by_alias.get(name)

    def named(self, name: str) -> list[Tool]:
        """The tool with this name in any spelling, or else every tool that its own server calls so."""
        if (found := self.find(name)) and not found[0].app_only:
            return [found[0]]
        return [tool for tool in self.tools if tool.original == name]

    def nearest(self, name: str) -> list[str]:
        # A model often leaves out the server, or puts its client's prefix in front.
        bare = name.replace(".", "__").rpartition("__")[2]
        originals = nearest(bare, {tool.original for tool in self.tools}, limit=1)
        namesakes = [tool.name for tool in self.tools if tool.original in originals][:3]
        alike = nearest(name, (tool.name for tool in self.tools))
        return list(dict.fromkeys(namesakes + alike if bare in (name, *originals) else alike + namesakes))[:4]

    @cached_property
    def _by_alias(self) -> dict[str, Entry]:
        return {alias: entry for entry in reversed(self._by_name.values()) for alias in entry[0].aliases}


class View:
    """The tools and servers of one workspace and role. It is rebuilt when the catalog changes."""

    def __init__(self, build: Callable[[], tuple[Inventory, Roster]]) -> None:
        self._build = build
        self._built: tuple[Inventory, Roster] | None = None

    @property
    def inventory(self) -> Inventory:
        return self._current()[0]

    @property
    def servers(self) -> Roster:
        return self._current()[1]

    def invalidate(self) -> None:
        self._built = None

    def _current(self) -> tuple[Inventory, Roster]:
        if self._built is None:
            self._built = self._build()
        return self._built

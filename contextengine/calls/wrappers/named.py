"""Puts a server's tools under its own prefix."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from contextengine.core.names import spellings
from contextengine.core.tools import Tool, Toolset, Wrapper


class Named(Wrapper):
    def __init__(self, inner: Toolset, prefix: str, naming: Callable[[str, str], str]) -> None:
        super().__init__(inner)
        self._prefix = prefix
        self._naming = naming

    def list(self) -> Sequence[Tool]:
        return [
            replace(
                tool,
                name=self._naming(self._prefix, tool.original),
                aliases=spellings(self._prefix, tool.original),
            )
            for tool in self.inner.list()
        ]

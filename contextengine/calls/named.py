"""Puts a server's tools under its own prefix."""

from collections.abc import Sequence
from dataclasses import replace

from contextengine.core.names import qualify, spellings
from contextengine.core.tools import Tool, Toolset, Wrapper


class Named(Wrapper):
    def __init__(self, inner: Toolset, prefix: str, separator: str) -> None:
        super().__init__(inner)
        self._prefix = prefix
        self._separator = separator

    def list(self) -> Sequence[Tool]:
        return [
            replace(
                tool,
                name=qualify(self._prefix, tool.original, self._separator),
                aliases=spellings(self._prefix, tool.original),
            )
            for tool in self.inner.list()
        ]

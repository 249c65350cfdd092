"""What the user allows: a server's five lists, and the checks that hold whichever way a tool is reached."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from contextengine.config.servers import ServerEntry
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json
from contextengine.core.tools import BUILTIN_SERVER, Tool, Toolset, Wrapper


class Permitted(Wrapper):
    """A tool that is left out here is in no catalog, so no spelling or door reaches it."""

    def __init__(self, inner: Toolset, entry: ServerEntry) -> None:
        super().__init__(inner)
        self._entry = entry

    def list(self) -> Sequence[Tool]:
        entry = self._entry
        return [
            replace(
                tool,
                pinned=matches(tool, entry.pin) or matches(tool, entry.ask),
                ask=matches(tool, entry.ask),
                read_only=tool.read_only or matches(tool, entry.read_only),
            )
            for tool in self.inner.list()
            if (entry.allow is None or matches(tool, entry.allow)) and not matches(tool, entry.deny)
        ]


class Guarded(Wrapper):
    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        if tool.ask and context.indirect:
            raise CallRefused(
                f"`{tool.name}` needs the user's approval, so it can only be called by its own name. "
                "It is in your tool list: call it directly."
            )
        if context.read_only and not tool.read_only:
            setting = f' If it only reads, the user can add "{tool.original}" to "read_only" for `{tool.server}`.'
            remedy = "" if tool.server == BUILTIN_SERVER else setting
            raise CallRefused(f"`{tool.name}` is not marked read-only, so ce_read did not run it. Use ce_call.{remedy}")
        return await self.inner.call(tool, arguments, context)


def matches(tool: Tool, globs: Iterable[str]) -> bool:
    return any(glob == tool.original or fnmatchcase(tool.original, glob) for glob in globs)

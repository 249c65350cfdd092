"""What the user allows: a server's `allow`, `deny`, `pin`, `ask` and `read_only`, however a tool is reached."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from contextengine.config.servers.entry import ServerEntry
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json
from contextengine.core.tools import ALWAYS_LOAD, BUILTIN_SERVER, REQUIRES_USER, Tool, Toolset, Wrapper, marked, matches
from contextengine.downstream.server import Downstream

_RULES = ("allow", "deny", "pin", "ask", "read_only", "cache", "retry", "fallback", "result_budget")


def unmatched_rules(server: Downstream, *, globs: bool = True) -> list[str]:
    """A sentence for each rule that names none of the server's tools, as a misspelt `deny` does."""
    tools = server.list()
    return [
        f'"{key}" names "{name}", which is none of its tools.'
        for key in (_RULES if server.listed else ())
        for name in getattr(server.entry, key) or ()
        if name != "*" and (globs or not set(name) & set("*?["))
        if not any(matches(tool, [name], any_case=key in ("deny", "ask")) for tool in tools)
    ]


class Permitted(Wrapper):
    """Applies a server's `allow`, `deny`, `pin`, `ask` and `read_only`. A tool left out here cannot be called."""

    def __init__(self, inner: Toolset, entry: ServerEntry) -> None:
        super().__init__(inner)
        self._entry = entry

    def list(self) -> Sequence[Tool]:
        entry = self._entry
        permitted = (tool for tool in self.inner.list() if entry.allow is None or matches(tool, entry.allow))
        return [self._ruled(tool) for tool in permitted if not matches(tool, entry.deny, any_case=True)]

    def _ruled(self, tool: Tool) -> Tool:
        entry = self._entry
        pin = matches(tool, entry.pin)
        ask = matches(tool, entry.ask, any_case=True) or tool.meta.get(REQUIRES_USER) is True
        return replace(
            tool,
            definition=marked(tool.definition, ALWAYS_LOAD) if pin else tool.definition,
            pinned=pin or ask,
            ask=ask,
            read_only=tool.read_only or matches(tool, entry.read_only),
        )


class Preapproved(Wrapper):
    """Lists the tools that the client's allow rules name, since those rules do not reach through `ce_call`."""

    def __init__(self, inner: Toolset, globs: Sequence[str]) -> None:
        super().__init__(inner)
        self._globs = globs

    def list(self) -> Sequence[Tool]:
        return [
            replace(tool, pinned=True) if any(fnmatchcase(tool.name, glob) for glob in self._globs) else tool
            for tool in self.inner.list()
        ]


class Guarded(Wrapper):
    """Refuses a write through `ce_read`, and an `ask` or app-only tool that is not called by its own name."""

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        if tool.app_only and context.indirect:
            raise CallRefused(
                f"`{tool.name}` is only for its app's interface. ce_route finds the tools that you can use."
            )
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

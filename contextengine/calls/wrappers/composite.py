"""Built-in tools that do nothing but call other tools."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from contextengine.calls.builtin import Builtin
from contextengine.calls.wrappers.failures import without_schema_hint
from contextengine.core.context import CallContext
from contextengine.core.payloads import Json
from contextengine.core.tools import Tool, Toolset, Wrapper


@dataclass(frozen=True)
class Composite(Builtin):
    """A built-in tool that only calls other tools. `ce_read` may run it, since each inner call is checked."""


class Admitted(Wrapper):
    """Lets a Composite through `ce_read`."""

    def __init__(self, inner: Toolset, builtins: Iterable[Builtin]) -> None:
        super().__init__(inner)
        self._composites = {builtin.name for builtin in builtins if isinstance(builtin, Composite)}

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        if context.read_only and tool.original in self._composites:
            tool = replace(tool, read_only=True)
        result = await self.inner.call(tool, arguments, context)
        # An error with `_meta` reports on inner calls, so the tool's own arguments were accepted.
        return without_schema_hint(result) if result.get("isError") and "_meta" in result else result

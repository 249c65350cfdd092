"""Records every call: which tool, how long, and the size and hash of what went in and came out."""

import hashlib

from contextengine.core.context import CallContext
from contextengine.core.events import Events
from contextengine.core.payloads import Json, encode
from contextengine.core.tools import Tool, Toolset, Wrapper
from contextengine.core.trace import trace


class Traced(Wrapper):
    def __init__(self, inner: Toolset, events: Events) -> None:
        super().__init__(inner)
        self._events = events

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        about = {"server": tool.server, "tool": tool.original, "indirect": context.indirect}
        with trace(self._events, "call", tool.name, context, **about, **_outline("arguments", arguments)) as step:
            result = await self.inner.call(tool, arguments, context)
            step.attributes.update(_outline("result", result))
            if result.get("isError") is True:
                step.error = "the tool reported an error"
            return result


def _outline(name: str, payload: Json) -> Json:
    encoded = encode(payload)
    return {f"{name}_bytes": len(encoded), f"{name}_hash": hashlib.sha256(encoded).hexdigest()[:16]}

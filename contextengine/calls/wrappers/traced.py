"""Records every call: which tool, how long, and the size and hash of what went in and came out."""

import asyncio
import hashlib

from contextengine.calls.results.json_outline import is_within
from contextengine.core.context import CallContext
from contextengine.core.events import Events
from contextengine.core.payloads import Json, encode
from contextengine.core.tools import Tool, Toolset, Wrapper
from contextengine.core.trace import TOOL_ERROR, trace, with_trace_context

_HASHED_ON_THE_LOOP = 30_000  # characters, which take less time than handing them to a thread


class Traced(Wrapper):
    def __init__(self, inner: Toolset, events: Events) -> None:
        super().__init__(inner)
        self._events = events

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        events = self._events
        with trace(events, "call", tool.name, context, server=tool.server, tool=tool.original) as step:
            about = step.attributes
            about["indirect"] = context.indirect
            about["arguments_bytes"], about["arguments_hash"] = await _fingerprint(arguments)
            result = await self.inner.call(tool, arguments, with_trace_context(context, events))
            about["result_bytes"], about["result_hash"] = await _fingerprint(result)
            if result.get("isError") is True:
                step.error = TOOL_ERROR
            return result


async def _fingerprint(payload: Json) -> tuple[int, str]:
    if is_within(payload, _HASHED_ON_THE_LOOP):
        return _size_and_hash(payload)
    return await asyncio.to_thread(_size_and_hash, payload)


def _size_and_hash(payload: Json) -> tuple[int, str]:
    encoded = encode(payload)
    return len(encoded), hashlib.sha256(encoded).hexdigest()[:16]

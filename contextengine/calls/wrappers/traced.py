"""Records every call: which tool, how long, the size and hash of what went in and came out, and why it failed."""

import asyncio
import hashlib
from collections.abc import Callable, Iterable

from contextengine.calls.results.json_outline import is_within
from contextengine.calls.wrappers.schema_hints import without_schema
from contextengine.core.context import CallContext
from contextengine.core.errors import RpcError
from contextengine.core.events import Events
from contextengine.core.payloads import Json, compact, encode
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.tools import Tool, Toolset, Wrapper, result_text
from contextengine.core.trace import RPC_ERROR, TOOL_ERROR, short_error, trace, with_trace_context

_HASHED_ON_THE_LOOP = 30_000  # characters, which take less time than handing them to a thread
_REDACTED_CHARACTERS = 8000
_START_OF_A_LONG_ERROR = 400

Secrets = Callable[[Scope], Iterable[str]]
"""Gives the configured secrets of a scope's servers."""


class Traced(Wrapper):
    def __init__(self, inner: Toolset, events: Events, secrets: Secrets) -> None:
        super().__init__(inner)
        self._events = events
        self._secrets = secrets

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        events = self._events
        with trace(events, "call", tool.name, context, server=tool.server, tool=tool.original) as step:
            about = step.attributes
            about["indirect"] = context.indirect
            about["arguments_bytes"], about["arguments_hash"] = await _fingerprint(arguments)
            try:
                result = await self.inner.call(tool, arguments, with_trace_context(context, events))
            except RpcError as error:
                step.error = self._quoting(f"{RPC_ERROR}{error.code}", error.message, context)
                raise
            about["result_bytes"], about["result_hash"] = await _fingerprint(result)
            if result.get("isError") is True:
                step.error = self._quoting(TOOL_ERROR, _error_text(result, tool), context)
            return result

    def _quoting(self, kind: str, said: str, context: CallContext) -> str:
        text = " ".join(redact(said[:_REDACTED_CHARACTERS], self._secrets(context.scope)).split())
        if len(said) > _REDACTED_CHARACTERS:  # that cut may have split a secret
            text = f"{text[: min(_START_OF_A_LONG_ERROR, len(text) // 2)]} …"
        return f"{kind}: {short_error(text)}" if text else kind


class TracedIfRefused(Traced):
    """For a tool that leaves tracing to what it routes or calls: records the requests that never get that far."""

    def __init__(self, inner: Toolset, events: Events, secrets: Secrets, accepts: Callable[[Tool, Json], bool]) -> None:
        super().__init__(inner, events, secrets)
        self._accepts = accepts

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        if tool.read_only or not context.read_only:
            result = await self.inner.call(tool, arguments, context)
            if result.get("isError") is not True or self._accepts(tool, arguments):
                return result
        # Nothing has run, so it can be refused again inside a trace, and a sound request is checked only once.
        return await super().call(tool, arguments, context)


def _error_text(result: Json, tool: Tool) -> str:
    structured = result.get("structuredContent")
    return without_schema(result_text(result), tool) or (compact(structured) if structured else "")


async def _fingerprint(payload: Json) -> tuple[int, str]:
    if is_within(payload, _HASHED_ON_THE_LOOP):
        return _size_and_hash(payload)
    return await asyncio.to_thread(_size_and_hash, payload)


def _size_and_hash(payload: Json) -> tuple[int, str]:
    encoded = encode(payload)
    return len(encoded), hashlib.sha256(encoded).hexdigest()[:16]

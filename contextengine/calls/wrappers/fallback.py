"""Has another tool answer when one fails."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from contextengine.calls.results.budget import whole_results
from contextengine.calls.results.document import parts_of
from contextengine.calls.results.paths import pick
from contextengine.calls.wrappers.failures import is_plain, is_servers_failure, may_have_run, repeatable
from contextengine.config.servers.entry import Fallback, ServerEntry
from contextengine.core.context import CallContext
from contextengine.core.errors import ContextEngineError, RpcError, ServerUnavailable
from contextengine.core.names import SEPARATORS
from contextengine.core.payloads import Json, as_object
from contextengine.core.redaction import redact
from contextengine.core.tools import Tool, Toolset, Wrapper, matches, result_text, rule_for
from contextengine.core.trace import span
from contextengine.packing.forms import clip

Call = Callable[[str, Any, CallContext], Awaitable[Json]]

ANSWERED_BY = "contextengine/fallback"
_CAUSE_CHARACTERS = 200

_falling_back: ContextVar[bool] = ContextVar("falling_back", default=False)


class FallingBack(Wrapper):
    """Calls a tool's fallbacks when it fails. Each is subject to its own policy, but has no fallbacks itself."""

    def __init__(self, inner: Toolset, rules: Mapping[str, Sequence[Fallback]], call: Call) -> None:
        super().__init__(inner)
        self._rules = rules
        self._call = call

    def list(self) -> Sequence[Tool]:
        """Another tool's answer would not keep the promise of an `outputSchema`."""
        return [
            replace(tool, definition={key: value for key, value in tool.definition.items() if key != "outputSchema"})
            if rule_for(tool, self._rules)
            else tool
            for tool in self.inner.list()
        ]

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        if not rule_for(tool, self._rules) or _falling_back.get() or not is_plain(context):
            return await self.inner.call(tool, arguments, context)
        try:
            result = await self.inner.call(tool, arguments, context)
        except (ServerUnavailable, RpcError) as error:
            if may_have_run(error) and not repeatable(tool):
                raise
            answer, failures = await self._try_others(tool, arguments, context, str(error))
            if answer:
                return answer
            if isinstance(error, RpcError):
                raise RpcError(error.code, f"{error.message}\n{failures}", error.data) from None
            raise type(error)(f"{error}\n{failures}") from None
        if not is_servers_failure(result):
            return result
        answer, failures = await self._try_others(tool, arguments, context, result_text(result))
        return answer or _noted(result, failures)

    async def _try_others(
        self, tool: Tool, arguments: Json, context: CallContext, cause: str
    ) -> tuple[Json | None, str]:
        """The first answer, or else why there is none."""
        failures = []
        for fallback in rule_for(tool, self._rules) or ():
            try:
                result = await self._try(fallback, arguments, context)
            except ContextEngineError as error:
                failures.append(f"Its fallback {fallback.tool} failed too: {_brief(str(error))}")
                if may_have_run(error) and not repeatable(tool):
                    break
                continue
            if result.get("isError") is not True:
                note = f"[Answered by the fallback {fallback.tool}, because {tool.name} failed: {_brief(cause)}]"
                meta = {**as_object(result.get("_meta")), ANSWERED_BY: {"tool": fallback.tool, "for": tool.name}}
                return {**_noted(result, note), "_meta": meta}, ""
            failures.append(f"Its fallback {fallback.tool} failed too: {_brief(result_text(result))}")
        return None, "\n".join(failures)

    async def _try(self, fallback: Fallback, arguments: Json, context: CallContext) -> Json:
        if fallback.arguments is not None:
            arguments = await asyncio.to_thread(_mapped, fallback.arguments, arguments)
        token = _falling_back.set(True)
        try:
            with span("fallback", to=fallback.tool), whole_results():
                return await self._call(fallback.tool, arguments, context.inner())
        finally:
            _falling_back.reset(token)


def stand_in(name: str, entry: ServerEntry) -> Tool | None:
    """For a tool with a fallback, whose server has never listed it. Having no revision, it can never run itself."""
    heads = [entry.tool_prefix + separator for separator in SEPARATORS] if entry.tool_prefix else [""]
    for original in (name.removeprefix(head) for head in heads if name.startswith(head)):
        tool = Tool(name, entry.name, original, {}, read_only=True)
        permitted = (entry.allow is None or matches(tool, entry.allow)) and not matches(tool, entry.deny, any_case=True)
        if permitted and matches(tool, entry.fallback):
            return replace(tool, ask=matches(tool, entry.ask, any_case=True))
    return None


def without_note(result: Json) -> Json:
    """The result as the tool that answered gave it, for a program to read."""
    return {**result, "content": parts_of(result)[:-1]} if ANSWERED_BY in as_object(result.get("_meta")) else result


def _mapped(mapping: Any, arguments: Json) -> Any:
    """An argument that the failed call left out is left out here too."""
    if isinstance(mapping, str) and (mapping == "$" or mapping.startswith(("$.", "$["))):
        return pick(mapping, arguments)
    if not isinstance(mapping, dict | list):
        return mapping
    mapped = {}
    for key, part in mapping.items() if isinstance(mapping, dict) else enumerate(mapping):
        with suppress(LookupError):
            mapped[key] = _mapped(part, arguments)
    return mapped if isinstance(mapping, dict) else [*mapped.values()]


def _noted(result: Json, note: str) -> Json:
    return {**result, "content": [*parts_of(result), {"type": "text", "text": note}]}


def _brief(cause: str) -> str:
    return clip(redact(cause[: 10 * _CAUSE_CHARACTERS]), _CAUSE_CHARACTERS)

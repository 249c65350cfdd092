"""The calls that a pipeline, script or plan makes for its caller: limited, counted and reported as progress."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from contextengine.calls.quotas import Quotas
from contextengine.calls.results.budget import whole_results
from contextengine.calls.results.document import joined_text
from contextengine.calls.wrappers.failures import may_have_run
from contextengine.calls.wrappers.fallback import ANSWERED_BY, without_note
from contextengine.catalog.dispatcher import Catalog
from contextengine.config.settings import Settings
from contextengine.core.context import CallContext, Channel
from contextengine.core.errors import CallRefused, ContextEngineError
from contextengine.core.events import Events
from contextengine.core.payloads import MAX_MESSAGE_BYTES, Json, as_object
from contextengine.core.redaction import redact
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.core.trace import open_trace, trace

MAX_DEPTH = 3
_MAX_CHARACTERS = 4 * MAX_MESSAGE_BYTES
_ERROR_CHARACTERS = 4000
_PROGRESS = "notifications/progress"


class CallFailed(ContextEngineError):
    """An inner call gave no value. `unsure` means that it may have had its effect all the same."""

    def __init__(self, cause: str, *, unsure: bool = False) -> None:
        super().__init__(redact(cause[:_ERROR_CHARACTERS]) or "The tool reported an error.")
        self.unsure = unsure


@dataclass
class _Usage:
    """What has been used of the limits. Nested pipelines and scripts share it, so nesting cannot get round them."""

    calls: int = 0
    characters: int = 0


_outer: ContextVar["InnerCalls | None"] = ContextVar("outer_calls", default=None)


class InnerCalls:
    """Makes the tool calls of one pipeline, script or plan, within its limits on depth, number and size."""

    def __init__(
        self, settings: Settings, catalog: Catalog, quotas: Quotas, context: CallContext, parallel: int | None = None
    ) -> None:
        outer = _outer.get()
        self.depth: int = outer.depth + 1 if outer else 1
        if self.depth > MAX_DEPTH:
            raise CallRefused(f"Scripts, pipelines and plans nest at most {MAX_DEPTH} deep. Call the tools themselves.")
        self.catalog = catalog
        self._quotas = quotas
        self.progress = Progress(context)
        self.slots = asyncio.Semaphore(min(parallel or settings.max_parallel_calls, settings.max_parallel_calls))
        self.fallbacks: dict[str, str] = {}
        """Each tool that failed, with the one that answered for it."""
        self._usage: _Usage = outer._usage if outer else _Usage()
        self.limit = settings.max_inner_calls
        self.outer = context
        self.context = replace(
            context.inner(), channel=context.channel and _ProgressChannel(context.channel, self.progress)
        )

    def reserve(self, calls: int = 1) -> None:
        """Counts calls before any of them is made."""
        if self._usage.calls + calls > self.limit:
            raise CallFailed(f"It would pass the limit of {self.limit:,} calls (`max_inner_calls`). Split the work.")
        self._usage.calls += calls

    def take_in(self, characters: int) -> None:
        """Counts a result, unless those before it have passed the limit."""
        if self._usage.characters > _MAX_CHARACTERS:
            raise CallFailed(f"The results so far pass the limit of {_MAX_CHARACTERS:,} characters. Split the work.")
        self._usage.characters += characters

    def tool(self, name: str) -> Tool | None:
        found = self.catalog.of(self.context.scope).inventory.find(name)
        return found[0] if found else None

    def may_write(self, name: str) -> bool:
        return not ((tool := self.tool(name)) and tool.read_only)

    async def make(self, name: str, arguments: Any) -> Any:
        """The tool's structured content, or else its text. The caller has reserved the call and holds a slot."""
        self.take_in(0)
        token = _outer.set(self)
        try:
            await self._quotas.count_call(self.context.scope)
            with whole_results():
                result = await self.catalog.call(name, arguments, self.context)
        except ContextEngineError as error:
            raise CallFailed(str(error), unsure=may_have_run(error)) from None
        finally:
            _outer.reset(token)
        if result.get("isError") is True:
            raise CallFailed(joined_text(result))
        if answered := as_object(as_object(result.get("_meta")).get(ANSWERED_BY)):
            self.fallbacks[name] = str(answered.get("tool"))
        text, structured = joined_text(without_note(result)), result.get("structuredContent")
        self._usage.characters += len(text)
        return text if structured is None else structured

    def notes(self) -> list[str]:
        return [f"The fallback {other} answered for {tool}." for tool, other in self.fallbacks.items()]


@contextmanager
def traced(events: Events, tool: str, context: CallContext) -> Iterator[CallContext]:
    """Opens a trace for a call from the SDK. A call of the tool by name has one already."""
    opened = open_trace()
    named = opened is not None and opened.kind == "call"
    with nullcontext() if named else trace(events, "call", tool, context, server=BUILTIN_SERVER, tool=tool):
        yield context


class Progress:
    """Reports progress: whole numbers for what is finished, and fractions between, since it must always rise."""

    def __init__(self, context: CallContext) -> None:
        self.total: int | None = None
        self._context = context
        self._done = 0
        self._partial_steps = 0

    def advance(self, message: str) -> None:
        self._done, self._partial_steps = self._done + 1, 0
        self._send(self._done, message)

    def advance_partly(self, message: str) -> None:
        self._partial_steps += 1
        self._send(self._done + self._partial_steps / (self._partial_steps + 1), message)

    def expect(self, more: int) -> None:
        self.total = self._done + more

    def _send(self, progress: float, message: str) -> None:
        total = {"total": self.total} if self.total else {}
        self._context.progress({"progress": progress, **total, "message": message})


class _ProgressChannel:
    """A channel that reports the inner calls' progress, each counting from zero, as the outer call's."""

    def __init__(self, channel: Channel, progress: Progress) -> None:
        self._channel = channel
        self._progress = progress

    def notify(self, method: str, params: Json) -> None:
        if method == _PROGRESS:
            self._progress.advance_partly(str(params.get("message") or "working"))
        else:
            self._channel.notify(method, params)

    async def request(self, method: str, params: Json) -> Json:
        return await self._channel.request(method, params)

"""The engine's methods for one turn. They check their arguments and delegate."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import replace
from typing import Unpack

from contextengine.core.payloads import Json
from contextengine.core.turns import InputError, PhaseFinished
from contextengine.memory.write.extraction import WrittenBack
from contextengine.models.messages.reading import read_messages, read_said
from contextengine.sdk.turn.parts import Parts
from contextengine.sdk.turn.replay import Replay
from contextengine.sdk.turn.request import Caller, TurnOptions, TurnRequest, new_turn_id, refs_of, texts_of
from contextengine.sdk.turn.results import AssembledContext, ToolResult
from contextengine.sdk.turn.write_back import spoken, write_back


class TurnMethods:
    """Each takes `role=` and `workspace=`, or a whole `scope=`."""

    _parts: Parts

    async def assemble(
        self, message: object = None, history: Iterable[object] | None = None, **options: Unpack[TurnOptions]
    ) -> AssembledContext:
        """The prompt for a message, within the budget. After tool calls, give the history with their results last."""
        return await self._parts.assembler.assemble(self._request(_conversation(message, history), options))

    async def stream_assemble(
        self, message: object = None, history: Iterable[object] | None = None, **options: Unpack[TurnOptions]
    ) -> AsyncIterator[PhaseFinished | AssembledContext]:
        """Each phase as it finishes, and then the context."""
        request = self._request(_conversation(message, history), options)
        finished: asyncio.Queue[PhaseFinished | None] = asyncio.Queue()
        unsubscribe = self._parts.events.subscribe(
            PhaseFinished, lambda phase: finished.put_nowait(phase) if phase.turn == request.turn else None
        )
        assembling = asyncio.create_task(self._parts.assembler.assemble(request))
        assembling.add_done_callback(lambda _: finished.put_nowait(None))
        try:
            while phase := await finished.get():
                yield phase
            yield await assembling
        finally:
            unsubscribe()
            assembling.cancel()
            await asyncio.gather(assembling, return_exceptions=True)

    async def refine_tools_for_followup(
        self, context: AssembledContext, query: object = None, *, required_tools: Sequence[str] | None = None
    ) -> AssembledContext:
        """The same prompt with more tools, for what the model has said that it needs next. None leaves or moves."""
        self._parts.scopes.check_running()
        if not isinstance(context, AssembledContext):
            raise InputError("Give the context that `assemble` returned, and then what is needed next.")
        earlier, required = context._request, texts_of(required_tools, "required_tools")
        request = replace(
            earlier, context=replace(earlier.context, turn=new_turn_id()), required_tools=required, began=time.time()
        )
        return await self._parts.assembler.refine(earlier, context._fitted, request, spoken(query, "assistant"))

    async def execute(self, call: object, *, entity_id: str | None = None, **caller: Unpack[Caller]) -> ToolResult:
        """Runs a tool call in the shape of Anthropic, OpenAI or LangChain."""
        parts = self._parts
        return await parts.executor.execute(call, parts.scopes.for_call(caller, entity_id))

    async def process_turn(
        self,
        entity_id: str | None = None,
        user_message: object = None,
        assistant_response: object = None,
        tool_results: Iterable[object] | None = None,
        *,
        visibility: Sequence[str] | None = None,
        **caller: Unpack[Caller],
    ) -> WrittenBack:
        """Remembers what is worth it of a finished turn: facts and events with a `memory_model`, else the turn."""
        context = self._parts.scopes.context(caller, entity_id)
        return await write_back(self._parts, context, user_message, assistant_response, tool_results, visibility)

    async def replay(self, turn_id: str, **caller: Unpack[Caller]) -> Replay:
        """Packs a past turn's blocks again, and names what of them was erased or has expired since."""
        return await self._parts.archive.replay(self._parts.scopes.of(caller), turn_id)

    def _request(self, messages: list[Json], options: TurnOptions) -> TurnRequest:
        system_prompt = options.get("system_prompt")
        if not isinstance(system_prompt, str | None):
            raise InputError("`system_prompt` is a text.")
        return TurnRequest(
            self._parts.scopes.for_turn(options),
            messages,
            self._parts.settings.system_prompt if system_prompt is None else system_prompt,
            options.get("budget"),
            texts_of(options.get("memory"), "memory"),
            texts_of(options.get("required_tools"), "required_tools"),
            refs_of(options.get("evidence")),
            options.get("sources") or (),
        )


def _conversation(message: object, history: Iterable[object] | None) -> list[Json]:
    return [*read_messages(history), *read_said(message, "user")]

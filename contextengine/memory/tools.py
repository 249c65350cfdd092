"""The memory tools. The four that are listed are paid for on every turn, so they say little."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from pydantic import Field

from contextengine.calls.builtin import Arguments, Builtin
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json, compact
from contextengine.core.records import Record
from contextengine.core.tools import error_result, text_result
from contextengine.memory.fields import OptionalName, Query
from contextengine.memory.memory import DEFAULT_LIMIT, Memory, MemoryCaller, as_caller
from contextengine.memory.recall.finder import note_in_trace
from contextengine.memory.write import reports
from contextengine.memory.write.handoffs import Handoff
from contextengine.memory.write.writer import Draft


class RecallArguments(Arguments):
    query: Query | None = None
    entity: OptionalName = None
    limit: int = Field(DEFAULT_LIMIT, ge=1, le=1000)
    deep: bool = Field(False, description="Also old and superseded records")


class HandoffArguments(Handoff):
    accept: OptionalName = Field(None, description="A handoff's id")


class EraseArguments(Arguments):
    entity: OptionalName = None
    id: OptionalName = None


class AskArguments(Arguments):
    question: Query = Field(min_length=1)
    entity: OptionalName = Field(None, description="Default: this project and the user")


class ExportArguments(Arguments):
    entity: OptionalName = Field(None, description="Default: all")


def memory_tools(memory: Memory) -> list[Builtin]:
    def scoped(run: Callable[[Any, MemoryCaller], Awaitable[Json]]) -> Callable[[Any, CallContext], Awaitable[Json]]:
        async def call(given: Any, context: CallContext) -> Json:
            project = None if given.entity else await memory.projects.current(context)
            try:
                return await run(given, as_caller(context.scope, project))
            except CallRefused as refusal:  # as a result, because an exception's words would go into the trace
                return error_result(str(refusal))

        return call

    async def remember(given: Draft, caller: MemoryCaller) -> Json:
        remembered = await memory.remember(**dict(given), **caller)
        similar = await memory.may_replace(remembered, **caller)
        return _answer(reports.of_write(remembered, similar), [remembered.record])

    async def recall(given: RecallArguments, caller: MemoryCaller) -> Json:
        recalled = await memory.recall(**dict(given), **caller)
        return _answer(recalled.text, recalled.records)

    async def handoff(given: HandoffArguments, caller: MemoryCaller) -> Json:
        if not given.accept:
            left = await memory.handoff(**given.model_dump(exclude={"accept"}), **caller)
            return _answer(reports.of_handoff(left, given.records or []), [left])
        if given.summary:
            raise CallRefused("Give either `accept`, or `to` and `summary`. Make two calls to do both.")
        accepted = await memory.accept(given.accept, **caller)
        return _answer(accepted.text, accepted.records)

    async def erase(given: EraseArguments, caller: MemoryCaller) -> Json:
        erased = await memory.erase(**dict(given), **caller)
        return text_result(reports.of_erasure(erased), erasure=reports.erasure_json(erased))

    async def ask(given: AskArguments, caller: MemoryCaller) -> Json:
        answer = await memory.ask(**dict(given), **caller)
        return _answer(answer.text, answer.records)

    async def export(given: ExportArguments, caller: MemoryCaller) -> Json:
        exported = await memory.export(entity=given.entity, **caller)
        return text_result(await asyncio.to_thread(compact, exported))

    return [
        Builtin(
            "ce_remember",
            "Save a fact, note or event for later conversations and other clients.",
            Draft,
            scoped(remember),
            "adds",
            listed=True,
        ),
        Builtin(
            "ce_recall",
            "Search memory. With no query: the current state and open handoffs; check it when starting work.",
            RecallArguments,
            scoped(recall),
            "reads",
            listed=True,
        ),
        Builtin(
            "ce_handoff",
            "Leave work for another role or client, or accept it.",
            HandoffArguments,
            scoped(handoff),
            "adds",
            listed=True,
        ),
        Builtin(
            "ce_erase",
            "Erase an entity or one record from memory for good.",
            EraseArguments,
            scoped(erase),
            "destroys",
            listed=True,
            ask=True,
            aliases=("ce_erase_memory",),
        ),
        Builtin(
            "ce_ask_memory",
            "Answer a question from what was remembered earlier, citing the memory records.",
            AskArguments,
            scoped(ask),
            "reads",
        ),
        Builtin(
            "ce_export_memory",
            "Export all that is remembered about an entity as JSON: memory records with their history.",
            ExportArguments,
            scoped(export),
            "reads",
        ),
    ]


def _answer(text: str, records: Sequence[Record]) -> Json:
    note_in_trace(records)
    return text_result(text, records=[{"id": record.id} for record in records])

"""Puts what the SDK's caller has in hand, in any provider's shape, into the forms that memory takes."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import PurePath

from pydantic import BaseModel

from contextengine.config.settings import Settings
from contextengine.core.errors import CallRefused, InputError
from contextengine.core.payloads import compact
from contextengine.core.records import Visibility
from contextengine.core.scope import Scope
from contextengine.core.turns import ConflictFound, RecordStored, TurnContext
from contextengine.memory.fields import checked
from contextengine.memory.memory import as_caller
from contextengine.memory.policy import MemoryPolicy
from contextengine.memory.write.extraction import WrittenBack, named_result
from contextengine.memory.write.writer import Draft
from contextengine.models.messages.frameworks import unwrapped
from contextengine.models.messages.parts import described, said
from contextengine.models.messages.reading import read_said
from contextengine.models.messages.values import plain
from contextengine.runtime.runtime import Runtime
from contextengine.sdk.turn.results import ToolResult


async def write_back(
    runtime: Runtime,
    context: TurnContext,
    user: object,
    assistant: object,
    results: Iterable[object] | None,
    visibility: Sequence[str] | None,
) -> WrittenBack:
    scope, redact = context.scope, runtime.redact
    caller = as_caller(scope)
    several = isinstance(results, Iterable | None) and not isinstance(results, str | Mapping | BaseModel)
    listed = list(results or ()) if several else [results]
    refs = [result.evidence for result in listed if isinstance(result, ToolResult) and result.evidence]
    if context.entity and refs:
        await runtime.evidence.tie(scope, refs, context.entity)
    named = [(name, redact(text)) for name, text in map(_named, listed)]
    texts = redact(spoken(user, "user")), redact(spoken(assistant, "assistant"))
    await runtime.library.cited(texts[1], context)
    if not runtime.settings.memory:
        return WrittenBack(reasons=['"memory" is off.'])
    outcome = await runtime.memory.process_turn(*texts, named, entity=context.entity, visibility=visibility, **caller)
    for record in outcome.records:
        runtime.events.publish(RecordStored(scope, record.kind, record.id))
    if keys := {record.key for record in outcome.records if record.key}:
        for hit in await runtime.memory.facts(entity=context.entity, **caller):
            if hit.rivals and hit.record.key in keys:
                ids = tuple(record.id for record in hit.records)
                runtime.events.publish(ConflictFound(scope, "fact", hit.record.key or "", ids))
    return outcome


def spoken(given: object, role: str) -> str:
    return said(part for message in read_said(given, role) for part in message["content"])


def evidence_text(content: object, kind: str) -> str:
    if isinstance(content, bytes | PurePath | None):
        raise InputError("Evidence is a text or a JSON value. Read a file, or decode bytes, first.")
    if isinstance(content, str | ToolResult):
        return str(content)
    return spoken(content, "assistant") if kind == "model_output" else compact(plain(unwrapped(content)))


def readers_and_expiry(
    settings: Settings, scope: Scope, visibility: Sequence[str] | None, expires: datetime | timedelta | str | None
) -> tuple[Visibility, datetime | None]:
    """Read as a note's are, except that with no `visibility` only the caller's role may read it."""
    try:
        draft = checked(Draft, {"text": "evidence", "visibility": visibility or [], "expires": expires})
        note = draft.record("", scope.role)
        if visibility:
            MemoryPolicy(settings, scope.role).check_write(note)
    except CallRefused as error:
        raise InputError(str(error)) from None
    return note.visibility, note.expires


def _named(result: object) -> tuple[str, str]:
    if isinstance(result, ToolResult):
        return result.call.name, result.text
    if isinstance(result, tuple):
        return named_result(tuple(map(plain, result)))
    given = plain(unwrapped(result))
    if isinstance(given, dict) and given.get("type") in ("tool_result", "function_call_output"):
        return getattr(result, "tool_name", None) or "tool", described(
            read_said([given], "user")[0]["content"]
        ).partition(": ")[2]
    return named_result(given)

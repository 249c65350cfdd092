"""The engine's methods for stored conversations and evidence. They check their arguments and delegate."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from typing import Unpack, get_args

from contextengine.core.blocks import Ref
from contextengine.core.payloads import Json, compact
from contextengine.core.records import new_id
from contextengine.core.scope import Scope
from contextengine.core.turns import InputError
from contextengine.memory.conversations.evidence import Evidence, EvidenceKind, Ingestion
from contextengine.memory.conversations.transcripts import Message, Session, Transcript
from contextengine.memory.projects import main_name
from contextengine.memory.recall.finder import Recalled
from contextengine.models.messages.editing import redacted_value
from contextengine.models.messages.reading import plain, read_said, read_usage
from contextengine.sdk.turn.request import Caller, Refs, TurnOptions, refs_of
from contextengine.sdk.turn.results import AssembledContext
from contextengine.sdk.turn.scopes import checked_name
from contextengine.sdk.turn.write_back import evidence_text, readers_and_expiry
from contextengine.sdk.turn_methods import TurnMethods

_TASK_CHARACTERS = 8000


class ConversationMethods(TurnMethods):
    async def prepare_turn(
        self, session_id: str, user_message: object = None, **options: Unpack[TurnOptions]
    ) -> AssembledContext:
        """Appends the message, or the results of tool calls, to a stored conversation and assembles the prompt.

        If it raises, nothing was appended, so the same call can be made again.
        """
        parts, said, id = self._parts, read_said(user_message, "user"), new_id()
        session = self._session(parts.scopes.for_turn(options).scope, session_id, options.get("entity_id"))
        transcript = await parts.conversations.resume(session)
        stored = [{"role": m.role, "content": m.content, "refs": [Ref(m.id), *m.refs]} for m in transcript.messages]
        cited = await parts.evidence.existing(session.scope, _evidence_of(user_message))
        request = self._request([*stored, *({**message, "refs": [Ref(id), *cited]} for message in said)], options)
        is_default = session.home in (transcript.entity, main_name(transcript.entity)) and not session.entity
        entity = None if is_default else transcript.entity
        context = replace(request.context, entity=entity, session=session.id)
        assembled = await parts.assembler.assemble(replace(request, context=context, task_state=transcript.task_state))
        for message in said:
            await parts.conversations.append(session, message, id, {"refs": cited})
        return assembled

    async def commit_assistant_message(
        self, session_id: str, message: object, *, refs: Refs = None, usage: object = None, **caller: Unpack[Caller]
    ) -> Message:
        """Records an answer: a text, or the provider's response, whose tool calls and usage are kept with it."""
        session = await self._existing(caller, session_id)
        if not (said := read_said(message, "assistant")):
            raise InputError("The answer is empty, so there is nothing to record.")
        about = await self._about(session.scope, refs, usage or message)
        return await self._parts.conversations.append(session, said[0], new_id(), about)

    async def commit_assistant_chunk(
        self, session_id: str, text: str, index: int, *, stream_id: str = "answer", **caller: Unpack[Caller]
    ) -> bool:
        """Chunks count from 0 and may come in any order. False if this one was there already."""
        session, stream = await self._existing(caller, session_id), checked_name(stream_id, "stream_id")
        return await self._parts.conversations.add_chunk(session, stream, index, text)

    async def finalize_assistant_message(
        self,
        session_id: str,
        *,
        refs: Refs = None,
        usage: object = None,
        stream_id: str = "answer",
        allow_gaps: bool = False,
        **caller: Unpack[Caller],
    ) -> Message:
        """Joins the chunks into the answer. If one is missing it raises StreamGapError, and keeps the rest."""
        session, stream = await self._existing(caller, session_id), checked_name(stream_id, "stream_id")
        about = await self._about(session.scope, refs, usage)
        return await self._parts.conversations.finalize(session, stream, new_id(), about, allow_gaps=allow_gaps)

    async def set_task_state(
        self, session_id: str, state: Mapping[str, object] | str | None, **caller: Unpack[Caller]
    ) -> None:
        """Replaces what every turn of the conversation is told about its task. None clears it."""
        session, value = await self._existing(caller, session_id), plain(state or "")
        if len(compact(value)) > _TASK_CHARACTERS:
            raise InputError(f"A task state has at most {_TASK_CHARACTERS:,} characters. Keep the rest as evidence.")
        value = redacted_value(value, self._parts.redact)
        text = value.replace("\0", "") if isinstance(value, str) else compact(value)
        await self._parts.conversations.set_task_state(session, text)

    async def conversation(self, session_id: str, **caller: Unpack[Caller]) -> Transcript:
        """Its entity, its task state and every message, as stored."""
        return await self._parts.conversations.load(await self._existing(caller, session_id))

    async def recall(
        self,
        query: str | None = None,
        *,
        session_id: str | None = None,
        entity_id: str | None = None,
        limit: int = 10,
        deep: bool = False,
        **caller: Unpack[Caller],
    ) -> Recalled:
        """Searches an entity's memory and the messages of its stored conversations, or of only one session."""
        context = self._parts.scopes.context(caller, entity_id)
        scope, entity, messages = context.scope, context.entity, None
        if session_id is not None:
            session = await self._existing(caller, session_id)
            transcript = await self._parts.conversations.load(session)
            scope, entity = session.scope, entity or transcript.entity
            messages = {message.id for message in transcript.messages}
        memory = self._parts.memory
        return await memory.recall(query, entity=entity, limit=limit, deep=deep, messages=messages, scope=scope)

    async def ingest(
        self,
        content: object,
        *,
        source: str | None = None,
        kind: EvidenceKind = "document",
        entity_id: str | None = None,
        tool_call_id: str | None = None,
        usage: object = None,
        visibility: Sequence[str] | None = None,
        expires: datetime | timedelta | str | None = None,
        **caller: Unpack[Caller],
    ) -> Evidence:
        """Keeps a text, a JSON value or a model's response as evidence, for the caller's role and `visibility`."""
        parts, context = self._parts, self._parts.scopes.context(caller, entity_id)
        if kind not in get_args(EvidenceKind):
            raise InputError(f"`kind` is one of {', '.join(get_args(EvidenceKind))}.")
        used = read_usage(usage or (content if kind == "model_output" else None))
        link = {
            "source": source and parts.redact(checked_name(source, "source")),
            "tool_call_id": tool_call_id and checked_name(tool_call_id, "tool_call_id"),
            "model": plain(getattr(content, "model", None)),
            "usage": used and asdict(used),
        }
        readers, ends = readers_and_expiry(parts.settings, context.scope, visibility, expires)
        ingestion = Ingestion(kind, evidence_text(content, kind), context.entity or parts.home, link, readers, ends)
        return await parts.evidence.ingest(context.scope, ingestion)

    async def evidence(
        self, ref: Evidence | Ref | str, selector: str | None = None, **caller: Unpack[Caller]
    ) -> Evidence:
        """What a reference points at, with where it came from."""
        (named,) = refs_of([ref])
        (named,) = refs_of([(named.id, selector or named.selector)])
        scope = self._parts.scopes.of(caller)
        return (await self._parts.evidence.read(scope, [named]))[0]

    def _session(self, scope: Scope, session_id: str, entity_id: str | None = None) -> Session:
        entity = None if entity_id is None else checked_name(entity_id, "entity_id")
        return Session(scope, checked_name(session_id, "session_id"), entity, self._parts.home)

    async def _existing(self, caller: Caller, session_id: str) -> Session:
        session = self._session(self._parts.scopes.of(caller), session_id)
        return replace(session, scope=await self._parts.conversations.holder(session.scope, session.id))

    async def _about(self, scope: Scope, refs: Refs, usage: object) -> Json:
        cited = refs_of(refs)
        # A reference that leads nowhere is refused now, not when it is followed.
        await self._parts.evidence.read(scope, cited)
        used = read_usage(usage)
        return {"refs": cited, "usage": used and asdict(used)}


def _evidence_of(message: object) -> list[Ref]:
    items = message if isinstance(message, list | tuple) else [message]
    return [ref for item in items if isinstance(ref := getattr(item, "evidence", None), Ref)]

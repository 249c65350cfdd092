"""Stored conversations. A message is a record that only its conversation's role can read."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contextengine.core.blocks import Ref
from contextengine.core.errors import CallRefused, InputError
from contextengine.core.events import Events
from contextengine.core.payloads import Json, storable, well_formed
from contextengine.core.records import MESSAGE, Record
from contextengine.core.scope import Scope
from contextengine.core.turns import ConflictFound, RecordStored
from contextengine.memory.fields import MAX_TEXT
from contextengine.memory.write.writer import Writer
from contextengine.models.messages.parts import described, redacted, text_part
from contextengine.store.turns.conversations import Conversation, ConversationStore, Head

_MOST_CHUNKS = 1_000_000
_GAPS_NAMED = 20
_GAP = "[…]"


class StreamGapError(InputError):
    """Nothing was lost: send the `missing` chunks, and finalize again."""

    def __init__(self, missing: Sequence[int]) -> None:
        named = ", ".join(map(str, missing[:_GAPS_NAMED])) + (", …" if len(missing) > _GAPS_NAMED else "")
        super().__init__(
            f"The streamed answer has a gap: missing chunk {named}. Chunks count from 0. Send what is missing and "
            "finalize again, or finalize with allow_gaps=True."
        )
        self.missing = list(missing)


@dataclass(frozen=True)
class Session:
    scope: Scope
    id: str
    entity: str | None
    """As the caller named it."""
    home: str
    """The entity of a new conversation for which none is named."""


@dataclass(frozen=True)
class Message:
    id: str
    role: str
    content: list[Json]
    """Parts in Anthropic's shape, redacted."""
    refs: tuple[Ref, ...] = ()
    usage: Json | None = None


@dataclass(frozen=True)
class Transcript:
    entity: str
    task_state: str
    messages: list[Message]


class Conversations:
    """Loads stored conversations, and appends whole or streamed messages to them."""

    def __init__(self, store: ConversationStore, writer: Writer, events: Events, redact: Callable[[str], str]) -> None:
        self._store = store
        self._writer = writer
        self._events = events
        self._redact = redact

    async def holder(self, scope: Scope, session: str) -> Scope:
        """The scope of the conversation that the caller means. The owner may leave out the role if it is clear."""
        roles = await self._store.roles(scope, session) if scope.role is None else []
        if None in roles or not roles:
            return scope
        if len(roles) > 1:
            raise InputError(f"Several roles have this session: {', '.join(sorted(map(str, roles)))}. Give `role`.")
        return Scope(scope.workspace, roles[0])

    async def load(self, session: Session) -> Transcript:
        async with self._store.reading(session.scope, session.id) as conversation:
            head = await _head(conversation, session)
            return Transcript(*head, [_message(id, details) for id, details in await conversation.messages()])

    async def resume(self, session: Session) -> Transcript:
        """A task state that was set with no role before the first turn goes to the role that takes that turn."""
        transcript = await self.load(session)
        if session.scope.role is None or transcript.messages:
            return transcript
        return await self.load(session) if await self._store.claim(session.scope, session.id) else transcript

    async def append(self, session: Session, message: Json, id: str, about: Json) -> Message:
        """`about` has the message's `refs` and `usage`."""
        content = await asyncio.to_thread(redacted, message["content"], self._redact)
        async with self._store.writing(session.scope, session.id) as conversation:
            details = {**about, "role": message["role"], "content": content}
            stored = await self._add(conversation, session, id, details)
            if message["role"] == "user":
                await conversation.forget_finished_streams()
        self._events.publish(RecordStored(session.scope, MESSAGE, id))
        return stored

    async def set_task_state(self, session: Session, state: str) -> None:
        async with self._store.writing(session.scope, session.id) as conversation:
            await conversation.set_head((await _head(conversation, session))._replace(task_state=state))
        self._events.publish(RecordStored(session.scope, "task", session.id))

    async def add_chunk(self, session: Session, stream: str, index: int, text: str) -> bool:
        """Kept as it came until the answer is whole, because a secret may be split between two chunks."""
        if not isinstance(index, int) or not 0 <= index < _MOST_CHUNKS or not isinstance(text, str):
            raise InputError(f"A chunk is a text, and its index a whole number from 0 to {_MOST_CHUNKS - 1:,}.")
        async with self._store.writing(session.scope, session.id) as conversation:
            await conversation.set_head(await _head(conversation, session))
            held = await conversation.add_chunk(stream, index, text)
        if held not in (None, text):
            self._events.publish(ConflictFound(session.scope, "chunk", str(index), (session.id,)))
            raise InputError(
                f"Chunk {index} came before with another text, which stays. If that answer was abandoned, finalize it "
                "with allow_gaps=True. For two answers at once, give each its own `stream_id`."
            )
        return held is None

    async def finalize(self, session: Session, stream: str, id: str, about: Json, *, allow_gaps: bool) -> Message:
        async with self._store.writing(session.scope, session.id) as conversation:
            if not (chunks := await conversation.chunks(stream)):
                raise InputError("No chunk is waiting in this session: none came, or the answer is finalized already.")
            if not allow_gaps and len(chunks) <= max(chunks):
                raise StreamGapError([index for index in range(max(chunks)) if index not in chunks])
            text = "".join(chunk if at == 0 or at - 1 in chunks else _GAP + chunk for at, chunk in chunks.items())
            text = await asyncio.to_thread(self._redact, _whole(text))
            content = [text_part(text)] if text.strip() else []
            stored = await self._add(conversation, session, id, {**about, "role": "assistant", "content": content})
            await conversation.finish_stream(stream, chunks)
        self._events.publish(RecordStored(session.scope, MESSAGE, id))
        return stored

    async def _add(self, conversation: Conversation, session: Session, id: str, details: Json) -> Message:
        head, role = await _head(conversation, session), session.scope.role
        await conversation.set_head(head)
        record = Record(
            id=id,
            kind=MESSAGE,
            entity=head.entity,
            text=storable(described(details["content"])[:MAX_TEXT]) or "[no text]",
            speaker=details["role"],
            author=role,
            visibility=(role,) if role else (),
            sources=tuple(ref[0] for ref in details.get("refs", ())),
            details=details,
        )
        try:
            await self._writer.add(conversation.records, record)
        except CallRefused as error:
            raise InputError(f"Nothing was stored. {error}") from None
        await conversation.append(id)
        return _message(id, details)


async def _head(conversation: Conversation, session: Session) -> Head:
    head = await conversation.head() or Head(session.entity or session.home, "")
    if session.entity in (None, head.entity):
        return head
    if await conversation.messages(limit=1):
        raise InputError("This session is about another entity. Leave `entity_id` out, or start a new session.")
    return head._replace(entity=session.entity or head.entity)


def _message(id: str, details: Json) -> Message:
    refs = tuple(Ref(*ref) for ref in details.get("refs", ()))
    return Message(id, details["role"], details["content"], refs, details.get("usage"))


def _whole(text: str) -> str:
    """A stream that was cut by UTF-16 units has an emoji's halves in two chunks."""
    return well_formed(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))

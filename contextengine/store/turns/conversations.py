"""One stored conversation: its messages in order, its task state, and the chunks of an answer being streamed."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, exists, insert, literal, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.payloads import Json, digest
from contextengine.core.scope import Scope
from contextengine.store.database import Store, in_scope, upsert
from contextengine.store.records.queries import Records
from contextengine.store.records.tables import records
from contextengine.store.turns.tables import conversation_chunks as chunks
from contextengine.store.turns.tables import conversation_messages, conversations


class Head(NamedTuple):
    entity: str
    task_state: str


class Conversation:
    """One stored conversation, on one connection. Each role has its own under a session's id."""

    def __init__(self, connection: AsyncConnection, scope: Scope, session: str) -> None:
        self.records = Records(connection, scope)
        self._connection = connection
        self._id = _conversation_id(scope, session)
        self._row = {"id": self._id, "workspace": scope.workspace, "role": scope.role, "session": session}
        self._workspace = scope.workspace

    async def head(self) -> Head | None:
        query = select(*conversations.c[Head._fields]).where(conversations.c.id == self._id)
        return Head._make(row) if (row := (await self._connection.execute(query)).first()) else None

    async def set_head(self, head: Head) -> None:
        await self._connection.execute(upsert(self._connection, conversations), {**self._row, **head._asdict()})

    async def messages(self, limit: int | None = None) -> list[tuple[str, Json]]:
        """Each one's id and details, in the order that they were appended."""
        query = select(*records.c["id", "details"]).join(conversation_messages)
        query = query.where(conversation_messages.c.conversation == self._id).order_by(conversation_messages.c.seq)
        return [(id, details) for id, details in await self._connection.execute(query.limit(limit))]

    async def append(self, record_id: str) -> None:
        added = select(records.c.seq, literal(self._id), records.c.workspace)
        added = added.where(records.c.workspace == self._workspace, records.c.id == record_id)
        columns = ["seq", "conversation", "workspace"]
        await self._connection.execute(insert(conversation_messages).from_select(columns, added))

    async def add_chunk(self, stream: str, place: int, text: str) -> str | None:
        """The text that this place held already, which then stays."""
        query = select(*chunks.c["text", "finished_as"]).where(*self._of(stream), chunks.c.place == place)
        held, finished_as = (await self._connection.execute(query)).first() or (None, None)
        if held is not None and finished_as is None:
            return str(json.loads(held))
        # The same as in the last answer, it may be a late repeat or the start of the next. The next turn tells which.
        row = {"conversation": self._id, "stream": stream, "place": place, "workspace": self._workspace}
        values = {"text": json.dumps(text), "finished_as": finished_as if finished_as == digest(text) else None}
        await self._connection.execute(upsert(self._connection, chunks), {**row, **values})
        return None

    async def chunks(self, stream: str) -> dict[int, str]:
        query = select(*chunks.c["place", "text"]).where(*self._of(stream), chunks.c.text.is_not(None))
        return {place: json.loads(text) for place, text in await self._connection.execute(query.order_by("place"))}

    async def finish_stream(self, stream: str, texts: dict[int, str]) -> None:
        await self._connection.execute(delete(chunks).where(*self._of(stream)))
        shared = {"conversation": self._id, "stream": stream, "workspace": self._workspace}
        rows = [{**shared, "place": place, "finished_as": digest(text)} for place, text in texts.items()]
        await self._connection.execute(insert(chunks), rows)

    async def forget_finished_streams(self) -> None:
        finished = (chunks.c.conversation == self._id, chunks.c.finished_as.is_not(None))
        await self._connection.execute(delete(chunks).where(*finished))

    def _of(self, stream: str) -> tuple[ColumnElement[bool], ...]:
        return chunks.c.conversation == self._id, chunks.c.stream == stream


class ConversationStore(Store):
    """The SDK's stored conversations. It opens one, to read or to write."""

    @asynccontextmanager
    async def reading(self, scope: Scope, session: str) -> AsyncIterator[Conversation]:
        async with self._database.snapshot() as connection:
            yield Conversation(connection, scope, session)

    @asynccontextmanager
    async def writing(self, scope: Scope, session: str) -> AsyncIterator[Conversation]:
        async with self._database.write(f"conversation:{_conversation_id(scope, session)}") as connection:
            yield Conversation(connection, scope, session)

    async def claim(self, scope: Scope, session: str) -> bool:
        """Makes the owner's conversation this role's, if nothing was said in it and the role has none."""
        owners, own = _conversation_id(Scope(scope.workspace), session), _conversation_id(scope, session)
        unused = (~exists().where(table.c.conversation == owners) for table in (conversation_messages, chunks))
        rival = exists().where(conversations.alias().c.id == own)
        claiming = update(conversations).where(conversations.c.id == owners, ~rival, *unused)
        async with self._database.write(f"conversation:{owners}", f"conversation:{own}") as connection:
            return bool((await connection.execute(claiming.values(id=own, role=scope.role))).rowcount)

    async def roles(self, scope: Scope, session: str) -> list[str | None]:
        """Those that have a conversation under this id, as far as the caller may know."""
        query = select(conversations.c.role).where(conversations.c.session == session, in_scope(conversations, scope))
        return await self._database.scalars(query)


def _conversation_id(scope: Scope, session: str) -> str:
    return digest([scope.workspace, scope.role, session])

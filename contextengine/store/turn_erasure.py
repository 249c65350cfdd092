"""What an erasure takes of conversations, evidence and the texts kept for replay."""

from collections.abc import Collection, Sequence

from sqlalchemy import Text, cast, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.records import EVIDENCE
from contextengine.core.scope import Scope
from contextengine.store.mentions import ids_holding
from contextengine.store.record_tables import batches, readable, records
from contextengine.store.traces import in_scope
from contextengine.store.turn_tables import conversations, turn_texts


async def quoting_evidence(connection: AsyncConnection, reach: Scope, phrases: Sequence[str]) -> list[str]:
    """A tool's result is filed under the entity of its turn, whomever it speaks of."""
    content = cast(records.c.details, Text)
    query = select(records.c.id, content).where(readable(reach), records.c.kind == EVIDENCE)
    return await ids_holding(connection, query, content, phrases)


async def erase_entity(connection: AsyncConnection, reach: Scope, entity: str) -> None:
    for table in (conversations, turn_texts):
        await connection.execute(delete(table).where(*in_scope(table, reach), table.c.entity == entity))


async def erase_derived(
    connection: AsyncConnection, reach: Scope, entity: str, ids: Collection[str], phrases: Sequence[str]
) -> None:
    """A summary does not say which of its words came from where, so the entity's all go, and are written anew."""
    in_workspace = turn_texts.c.workspace == reach.workspace
    if ids:
        summaries = (turn_texts.c.entity == entity, turn_texts.c.kind.in_(["summary", "summary-block"]))
        await connection.execute(delete(turn_texts).where(in_workspace, *summaries))
    query = select(*conversations.c["id", "task_state"]).where(*in_scope(conversations, reach))
    for some in batches(await ids_holding(connection, query, conversations.c.task_state, phrases)):
        await connection.execute(update(conversations).where(conversations.c.id.in_(some)).values(task_state=""))

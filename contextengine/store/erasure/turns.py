"""What an erasure takes of conversations, evidence and past turns."""

import json
from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Table, Text, cast, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.records import EVIDENCE, USER
from contextengine.core.scope import Scope
from contextengine.store.erasure.mentions import ids_citing, ids_holding
from contextengine.store.records.tables import batches, readable, records
from contextengine.store.traces.queries import in_scope
from contextengine.store.turns.tables import SUMMARY, SUMMARY_BLOCK, conversations, turn_texts, turns


def naming(entity: str) -> list[str]:
    """`user` is in every other text."""
    return [] if entity == USER else [entity]


def maybe_about(table: Table, entity: str) -> ColumnElement[bool]:
    """Filed under this entity, or under none. Elsewhere a record's words, such as "enterprise", are another's."""
    return table.c.entity.in_([entity, USER])


async def quoting_results(
    connection: AsyncConnection, reach: Scope, phrases: Sequence[str], *among: ColumnElement[bool]
) -> list[str]:
    """A tool's result is filed under the entity of its turn, whomever it speaks of. Documents stay, as notes do."""

    def result(details: str) -> str:
        held = json.loads(details)
        return "\n".join([held["content"], *held.get("entities", ())]) if held.get("kind") == "tool_result" else ""

    query = select(records.c.id, cast(records.c.details, Text)).where(readable(reach), records.c.kind == EVIDENCE)
    return await ids_holding(connection, query.where(*among), phrases, result)


async def erase_turns_of(connection: AsyncConnection, reach: Scope, entity: str) -> None:
    for table in (conversations, turn_texts):
        await connection.execute(delete(table).where(*in_scope(table, reach), table.c.entity == entity))
    # A Source's own ids are all that a turn holds which could name anyone.
    query = select(*turns.c["id", "names"]).where(*in_scope(turns, reach))
    for some in batches(await ids_holding(connection, query, naming(entity))):
        await connection.execute(delete(turns).where(turns.c.id.in_(some)))


async def erase_copies(
    connection: AsyncConnection, reach: Scope, entity: str, ids: Collection[str], phrases: Sequence[str]
) -> None:
    """A summary does not say which of its words came from where, so the entity's all go, and are written anew."""
    texts, in_workspace = select(*turn_texts.c["id", "body"]), turn_texts.c.workspace == reach.workspace
    doomed = await ids_holding(connection, texts.where(*in_scope(turn_texts, reach)), phrases)
    if ids:
        doomed += await ids_citing(connection, texts.where(in_workspace), ids)
        summaries = (turn_texts.c.entity == entity, turn_texts.c.kind.in_([SUMMARY, SUMMARY_BLOCK]))
        await connection.execute(delete(turn_texts).where(in_workspace, *summaries))
    for some in batches(doomed):
        await connection.execute(delete(turn_texts).where(turn_texts.c.id.in_(some)))


async def clear_task_states(connection: AsyncConnection, reach: Scope, entity: str, phrases: Sequence[str]) -> None:
    states = select(*conversations.c["id", "task_state"])
    states = states.where(*in_scope(conversations, reach), maybe_about(conversations, entity))
    for some in batches(await ids_holding(connection, states, phrases)):
        await connection.execute(update(conversations).where(conversations.c.id.in_(some)).values(task_state=""))

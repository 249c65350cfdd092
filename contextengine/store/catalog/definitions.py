"""Every version of each tool's definition, by its hash, and which of them the user trusts."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import JSON, Column, Double, Index, Table, Text, delete, func, insert, select, update

from contextengine.core.payloads import Json, well_formed
from contextengine.core.tools import Tool
from contextengine.store.database import Store, metadata

definitions = Table(
    "definitions",
    metadata,
    Column("server", Text, primary_key=True),
    Column("revision", Text, primary_key=True),
    Column("tool", Text, nullable=False),
    Column("seen", Double, nullable=False),
    Column("approved", Double),
    Column("definition", JSON, nullable=False),
    Index("definitions_by_approval", "server", "approved", "revision"),
)

_MAX_UNAPPROVED = 20  # for each tool: some servers put the time into a description
_FIRST_SIGHT = "-"  # the revision of a row that makes a server known, even one that had no tools


@dataclass(frozen=True)
class DefinitionVersion:
    revision: str
    definition: Json
    seen: float
    approved: float | None


class DefinitionStore(Store):
    """The versions of tool definitions that have been seen, and which of them are approved."""

    async def approved(self) -> dict[str, set[str]]:
        """Each known server's trusted revisions. One row a server, from the index alone, since a start waits for it."""
        revisions = func.aggregate_strings(definitions.c.revision, " ")
        query = select(definitions.c.server, revisions).where(definitions.c.approved.is_not(None))
        rows = await self._database.rows(query.group_by(definitions.c.server))
        return {server: set(joined.split()) for server, joined in rows}

    async def record(self, server: str, tools: Sequence[Tool]) -> set[str]:
        """Keeps these versions, as trusted if the server was never seen before. Returns its trusted revisions."""
        now, of_server = time.time(), definitions.c.server == server
        async with self._database.write() as connection:
            query = select(definitions.c.revision, definitions.c.approved).where(of_server)
            known = {row.revision: row.approved for row in await connection.execute(query)}
            fresh = [(t.revision, well_formed(t.original), t.definition) for t in tools if t.revision not in known]
            if not known:
                fresh.append((_FIRST_SIGHT, "", {}))
            common = {"server": server, "seen": now, "approved": None if known else now}
            if fresh:
                rows = [{"revision": r, "tool": name, "definition": body, **common} for r, name, body in fresh]
                await connection.execute(insert(definitions), rows)
            if not known:
                return {revision for revision, *_ in fresh}
            again = definitions.c.revision.in_([tool.revision for tool in tools if tool.revision in known])
            await connection.execute(update(definitions).where(of_server, again).values(seen=now))
            age = func.row_number().over(partition_by=definitions.c.tool, order_by=definitions.c.seen.desc())
            waiting = select(definitions.c.revision, age.label("age"))
            ages = waiting.where(of_server, definitions.c.approved.is_(None)).subquery()
            surplus = select(ages.c.revision).where(ages.c.age > _MAX_UNAPPROVED)
            await connection.execute(delete(definitions).where(of_server, definitions.c.revision.in_(surplus)))
            return {revision for revision, approved in known.items() if approved is not None}

    async def histories(self, server: str) -> dict[str, list[DefinitionVersion]]:
        """The versions, oldest first, of each tool that has one that is not approved."""
        of_server = definitions.c.server == server
        waiting = select(definitions.c.tool).where(of_server, definitions.c.approved.is_(None))
        query = select(definitions).where(of_server, definitions.c.tool.in_(waiting)).order_by(definitions.c.seen)
        found: dict[str, list[DefinitionVersion]] = {}
        for row in await self._database.rows(query):
            version = DefinitionVersion(row.revision, row.definition, row.seen, row.approved)
            found.setdefault(row.definition.get("name", ""), []).append(version)
        return found

    async def approve(self, versions: Iterable[tuple[str, str]]) -> None:
        """Takes pairs of server and revision."""
        async with self._database.write() as connection:
            for server, revision in versions:
                chosen = update(definitions).where(definitions.c.server == server, definitions.c.revision == revision)
                await connection.execute(chosen.values(approved=time.time()))

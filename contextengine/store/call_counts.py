"""How many calls each workspace has made in its current minute, on all replicas together."""

import time
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Double, Table, Text, case

from contextengine.store.database import Store, metadata, upsert

call_counts = Table(
    "call_counts",
    metadata,
    Column("workspace", Text, primary_key=True),
    Column("ends", Double, nullable=False),
    Column("calls", BigInteger, nullable=False),
)

MINUTE = 60.0


class Minute(NamedTuple):
    """A rate-limit window. It begins with the first call after the previous window has ended."""

    ends: float
    calls: int


class CallCounts(Store):
    async def add(self, workspace: str, calls: int) -> Minute:
        now, old = time.time(), call_counts.c
        async with self._database.write(f"calls of {workspace}") as connection:
            statement = upsert(
                connection,
                call_counts,
                lambda new: {
                    "ends": case((old.ends <= now, new.ends), else_=old.ends),
                    "calls": case((old.ends <= now, new.calls), else_=old.calls + new.calls),
                },
            ).values(workspace=workspace, ends=now + MINUTE, calls=calls)
            return Minute(*(await connection.execute(statement.returning(old.ends, old.calls))).one())

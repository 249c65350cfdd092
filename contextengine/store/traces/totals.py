"""Sums over many traces. Each reads one covering index and no body, which keeps a report quick."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Text, case, cast, func, literal, select, union_all

from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.store.database import Database
from contextengine.store.traces.queries import COUNTS, TraceFilter, trace_mentions, traces

_column = traces.c


@dataclass(frozen=True, slots=True)
class Group:
    """The traces of one kind, server and name."""

    kind: str
    server: str | None
    name: str
    failures: int
    followed: int
    last: float
    last_failure: float | None
    microseconds: list[int]
    """How long each took, in ascending order."""


class TraceTotals:
    def __init__(self, database: Database, scope: Scope, since: float | None) -> None:
        self._database = database
        self._scope = scope
        self._since = since or 0
        self._where = list(TraceFilter(scope, since).conditions())

    async def period(self) -> tuple[float, float] | None:
        """When the first and the last trace started."""
        times = select(_column.started).where(*self._where).limit(1)
        async with self._database.read() as connection:
            first = await connection.scalar(times.order_by(_column.started))
            last = await connection.scalar(times.order_by(_column.started.desc()))
        return None if first is None or last is None else (first, last)

    async def over_time(self, starts: range) -> list[dict[str, int]]:
        """The sum of every count in each stretch of time. A range scan each, since grouping would sort every row."""
        sums = select(*(func.sum(_column[name]) for name in COUNTS))
        # One lower bound each: given two, the planner may scan from the earlier.
        stretches = (
            sums.add_columns(literal(start)).where(
                *TraceFilter(self._scope, max(start, self._since)).conditions(), _column.started < start + starts.step
            )
            for start in starts
        )
        async with self._database.read() as connection:
            rows = await connection.execute(union_all(*stretches))
            found = {start: [int(total or 0) for total in totals] for *totals, start in rows}
        return [{"start": start, **dict(zip(COUNTS, found[start], strict=True))} for start in starts]

    async def groups(self) -> list[Group]:
        keys = (_column.kind, _column.server, _column.name)
        query = select(
            *keys,
            func.count().filter(_column.failed),
            func.count().filter(_column.followed),
            func.max(_column.started),
            func.max(case((_column.failed, _column.started))),
            func.aggregate_strings(cast(_column.microseconds, Text), ","),  # a row each would cost ten times more
        )
        async with self._database.read() as connection:
            rows = await connection.execute(query.where(*self._where).group_by(*keys))
            return [Group(*row[:-1], sorted(json.loads(f"[{row[-1]}]"))) for row in rows]

    async def inner_calls(self) -> set[str]:
        """The tools that were called as a step of another trace."""
        mention = trace_mentions.c
        selected = select(_column.id).where(_column.id == mention.trace_id, *self._where).exists()
        async with self._database.read() as connection:
            return set(
                await connection.scalars(select(mention.value).where(mention.kind == "tool", selected).distinct())
            )

    async def unfollowed_routes(self, limit: int) -> list[float]:
        """When the latest of them started."""
        routes = select(_column.started).where(*self._where, _column.kind == "route", ~_column.followed)
        async with self._database.read() as connection:
            # Sorting by an expression keeps the planner off the index by time, through which it would read every row.
            return list(await connection.scalars(routes.order_by(-_column.started).limit(limit)))

    async def started_at(self, times: Collection[float]) -> list[Json]:
        """The whole traces behind times that the other queries gave, newest first."""
        query = select(_column.body).where(*self._where, _column.started.in_(times)).order_by(_column.started.desc())
        async with self._database.read() as connection:
            return [json.loads(body) for body in await connection.scalars(query)]

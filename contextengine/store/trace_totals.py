"""Sums over many traces. Each reads one covering index and no body, which keeps a report quick."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import BigInteger, Integer, Text, case, cast, func, select

from contextengine.core.payloads import Json
from contextengine.store.database import Database
from contextengine.store.traces import COUNTS, Selection, trace_mentions, traces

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
    def __init__(self, database: Database, selection: Selection) -> None:
        self._database = database
        self._where = list(selection.conditions())

    async def period(self) -> tuple[float, float] | None:
        """When the first and the last trace started."""
        times = select(_column.started).where(*self._where).limit(1)
        async with self._database.read() as connection:
            first = await connection.scalar(times.order_by(_column.started))
            last = await connection.scalar(times.order_by(_column.started.desc()))
        return None if first is None or last is None else (first, last)

    async def over_time(self, origin: int, step: int) -> dict[int, dict[str, int]]:
        """The sum of every count, for each step after the origin that has traces."""
        slot = ((cast(_column.started, BigInteger) - origin) // step).label("slot")
        query = select(slot, *(func.sum(_column[name]) for name in COUNTS)).where(*self._where).group_by("slot")
        async with self._database.read() as connection:
            rows = await connection.execute(query)
            return {number: dict(zip(COUNTS, map(int, sums), strict=True)) for number, *sums in rows}

    async def groups(self) -> list[Group]:
        keys = (_column.kind, _column.server, _column.name)
        query = select(
            *keys,
            func.sum(cast(_column.failed, Integer)),
            func.sum(cast(_column.followed, Integer)),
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

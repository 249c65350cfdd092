"""Every model call that the engine made, with its price at the time. It holds no text and is never pruned."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import BigInteger, Column, Double, Index, Table, Text, func, insert, select

from contextengine.core.events import ModelCalled
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.store.database import Store, in_scope, metadata

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")

model_calls = Table(
    "model_calls",
    metadata,
    Column("time", Double, nullable=False),
    Column("workspace", Text, nullable=False),
    Column("role", Text),
    Column("purpose", Text, nullable=False),
    Column("model", Text, nullable=False),
    *(Column(name, BigInteger, nullable=False) for name in _TOKENS),
    Column("usd", Double),  # null when the model's price is not known
    Index("model_calls_by_time", "workspace", "time"),
)


@dataclass(frozen=True, slots=True)
class Charge:
    call: ModelCalled
    time: float
    usd: float | None


class Ledger(Store):
    """The record of what model calls cost."""

    async def add(self, charges: Sequence[Charge]) -> None:
        rows = [
            {
                "time": charge.time,
                "workspace": charge.call.scope.workspace,
                "role": charge.call.scope.role,
                "usd": charge.usd,
                **{name: getattr(charge.call, name) for name in ("purpose", "model", *_TOKENS)},
            }
            for charge in charges
        ]
        await self._database.execute(insert(model_calls), "model_calls", rows=rows)

    async def totals(self, scope: Scope, since: float | None = None) -> list[Json]:
        """One row for each role, purpose and model. `usd` leaves out the `unpriced` calls."""
        column = model_calls.c
        keys = (column.workspace, column.role, column.purpose, column.model)
        query = select(
            *keys,
            func.count().label("calls"),
            *(func.sum(column[name]).label(name) for name in _TOKENS),
            func.sum(column.usd).label("usd"),
            (func.count() - func.count(column.usd)).label("unpriced"),
        ).where(in_scope(model_calls, scope), column.time >= (since or 0))
        rows = await self._database.rows(query.group_by(*keys).order_by(*(key.nulls_first() for key in keys)))
        return [row._asdict() for row in rows]

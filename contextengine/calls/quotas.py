"""Holds each workspace to its `limits`. The counts are in the store, so they hold across replicas."""

import asyncio
import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from contextengine.config.settings import Settings
from contextengine.core.background import Background
from contextengine.core.errors import LimitReached, ModelError, SpendCapReached, StoreError
from contextengine.core.scope import Scope
from contextengine.store.call_counts import MINUTE, CallCounts, Minute
from contextengine.store.database import Database
from contextengine.telemetry.recorder import Recorder

_DAY = 86_400
_STORE_PATIENCE = 3.0


@dataclass
class _Batch:
    """The calls that arrive during one write are counted together by the next."""

    written: asyncio.Task[Minute]
    calls: int = 0


@dataclass
class _Count:
    known: Minute = field(default_factory=lambda: Minute(0, 0))
    waiting: _Batch | None = None
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Quotas:
    """Enforces each workspace's call rate and model spend."""

    def __init__(self, settings: Settings, database: Database, recorder: Recorder) -> None:
        self._settings = settings
        self._store = CallCounts(database)
        self._recorder = recorder
        self._counts: defaultdict[str, _Count] = defaultdict(_Count)
        self._background = Background()

    async def close(self) -> None:
        await self._background.close()

    async def count_call(self, scope: Scope) -> None:
        """Raises LimitReached for a call that is over the workspace's rate."""
        limits = self._settings.limits_of(scope.workspace)
        if not (limits and (limit := limits.calls_per_minute)):
            return
        count = self._counts[scope.workspace]
        minute, number = count.known, count.known.calls + 1
        if number <= limit or minute.ends <= time.time():  # calls over the limit skip the store
            batch = count.waiting = count.waiting or _Batch(self._background.spawn(self._write(scope.workspace, count)))
            place = batch.calls = batch.calls + 1
            minute = await asyncio.shield(batch.written)
            number = minute.calls - batch.calls + place
        if number > limit:
            seconds = max(math.ceil(minute.ends - time.time()), 1)
            raise LimitReached(
                f"The workspace {scope.workspace} is over its rate limit of {limit:,} calls a minute "
                f"(`calls_per_minute`). Nothing ran. Retry in {seconds} s.",
                seconds,
            )

    async def check_spend(self, scope: Scope) -> None:
        """Raises a ModelError if the workspace may not have a model called for it now."""
        limits = self._settings.limits_of(scope.workspace)
        if not limits or (cap := limits.model_usd_per_day) is None:
            return
        now = time.time()
        try:
            await self._recorder.bill()
            rows = await self._recorder.ledger.totals(Scope(scope.workspace), now - now % _DAY)
        except StoreError as error:
            raise ModelError(f"The workspace's model spend cannot be checked against its cap. {error}") from error
        if sum(row["usd"] or 0 for row in rows) >= cap:
            seconds = math.ceil(_DAY - now % _DAY)
            raise SpendCapReached(
                f"The workspace {scope.workspace} has reached its model-spend cap of ${cap:g} a day "
                "(`model_usd_per_day`). Retry after 00:00 UTC.",
                seconds,
            )

    async def _write(self, workspace: str, count: _Count) -> Minute:
        async with count.writing:
            assert count.waiting
            calls, count.waiting = count.waiting.calls, None
            # While the store is away, each replica counts for itself.
            now, (ends, before) = time.time(), count.known
            minute = Minute(ends, before + calls) if now < ends else Minute(now + MINUTE, calls)
            with suppress(StoreError, TimeoutError):
                minute = await asyncio.wait_for(self._store.add(workspace, calls), _STORE_PATIENCE)
            count.known = minute
            return minute

"""What differs between SQLite and PostgreSQL, apart from the SQL that SQLAlchemy writes."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

Transaction = AbstractAsyncContextManager[AsyncConnection]


class Backend(Protocol):
    """`Database` says what each method promises. Every failure leaves as a `StoreError`."""

    name: str
    engine: AsyncEngine
    has_lanes: bool
    transactions: int
    """How many snapshots may be open at once, and how many writes."""

    async def open(self) -> None: ...
    async def close(self) -> None: ...
    def read(self) -> Transaction: ...
    def snapshot(self) -> Transaction: ...
    def write(self, lanes: Sequence[str]) -> Transaction: ...
    async def scrub(self, patience: float) -> bool: ...
    def job(self, name: str) -> AbstractAsyncContextManager[None]: ...

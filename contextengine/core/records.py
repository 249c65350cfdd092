"""Stored content that is scoped, versioned and names its sources."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class Record:
    """A fact, note or handoff. An empty `visibility` means every role; the author can always read it."""

    id: str
    kind: str
    entity: str
    text: str
    time: datetime
    key: str | None = None
    version: int = 1
    speaker: str | None = None
    author: str | None = None
    visibility: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()

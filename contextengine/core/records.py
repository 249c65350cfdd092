"""Stored content that is scoped, versioned and names its sources."""

import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from contextengine.core.payloads import Json, digest
from contextengine.core.redaction import MASK

USER = "user"
"""The entity that is meant where there is neither a name nor a project."""

MESSAGE, EVIDENCE = "message", "evidence"
TRANSCRIPT_KINDS = (MESSAGE, EVIDENCE)
"""What was said and returned, word for word. `recall` finds it, but it is no part of an entity's state."""

ID_PATTERN = re.compile(r"m[0-9a-f]{12}")

Visibility = tuple[str, ...] | None
"""The roles that may read a record, or None for all of them. The owner reads everything."""


def new_id() -> str:
    return f"m{secrets.token_hex(6)}"


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """A fact, note, event, handoff or summary. Those with the same entity, kind and key are versions of one another."""

    id: str = field(default_factory=new_id)
    kind: str
    entity: str
    text: str
    key: str | None = None
    version: int = 1
    """Counted among the versions that the reader may see, so that a gap gives no hidden one away."""
    time: datetime = field(default_factory=now)
    """When it happened or was said."""
    written: datetime = field(default_factory=now)
    used: datetime = field(default_factory=now)
    """When it was last recalled or repeated."""
    expires: datetime | None = None
    speaker: str | None = None
    author: str | None = None
    """The role that wrote it; None is the owner."""
    source: str | None = None
    """The tool whose result it came from."""
    visibility: Visibility = None
    sources: tuple[str, ...] = ()
    """The records that it was derived from. Erasing one of them erases this one."""
    pinned: bool = False
    cold: bool = False
    conceded: bool = False
    """Its writer has since agreed with another value, so it is no longer in conflict."""
    details: Json = field(default_factory=dict)
    """What is particular to its kind, such as a handoff's receiver."""

    @property
    def replaces(self) -> tuple[str, ...]:
        """The ids of the notes that it supersedes."""
        ids = self.details.get("replaces") if self.kind in ("fact", "note", "event") else None
        return tuple(dict.fromkeys(id for id in ids if isinstance(id, str))) if isinstance(ids, list) else ()

    @property
    def digest(self) -> str:
        return digest(" ".join(self.text.split()))

    @property
    def masked(self) -> bool:
        """Whether it holds `[redacted]`, which is stored in place of a secret."""
        return MASK in str([self.text, self.key, self.speaker, self.details])

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= now()

    def readable_by(self, role: str | None) -> bool:
        return role is None or self.visibility is None or role in self.visibility


@dataclass(frozen=True, slots=True)
class Link:
    """An edge of the entity graph. It lives and dies with the record that states it."""

    subject: str
    relation: str
    object: str


def shared_by(visibilities: Iterable[Visibility]) -> Visibility:
    """The roles that are in every one."""
    limits = [set(roles) for roles in visibilities if roles is not None]
    return tuple(sorted(set.intersection(*limits))) if limits else None


def includes(wider: Visibility, narrower: Visibility) -> bool:
    """Whether every reader of the second is a reader of the first."""
    return wider is None or (narrower is not None and set(narrower) <= set(wider))

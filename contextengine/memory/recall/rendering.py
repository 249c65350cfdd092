"""Records as a model or a person reads them."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from contextengine.core.blocks import Block
from contextengine.core.records import Record
from contextengine.packing.forms import clip, counted
from contextengine.search import excerpts

_EXCERPTS = {"long": 4000, "excerpt": 1000, "brief": 160}
_RIVAL_CHARACTERS = 200


@dataclass(frozen=True, slots=True)
class Hit:
    record: Record
    score: float = 0.0
    rivals: tuple[Record, ...] = ()
    """The other values that roles or tools hold for the same key."""
    superseded: bool = False

    @property
    def records(self) -> tuple[Record, ...]:
        return self.record, *self.rivals


def block(
    hit: Hit, query: Collection[str], count: Callable[[str], int], show: Callable[[Hit, str | None], str] | None = None
) -> Block:
    """The record in full, and cut to its best passage. `show` words each form in place of `line`."""
    show = show or line
    record = hit.record
    texts = {"full": show(hit, None)}
    text = re.sub(r"[^\S\n]+", " ", record.text)
    for name, size in _EXCERPTS.items():
        if size < len(record.text):
            text = excerpts.excerpt(text, query, size)  # each from the one before, so a long text is analysed once
            texts[name] = show(hit, " ".join(text.split()))
    provenance = record.source or record.author or "owner"
    return Block(record.id, "memory", counted(texts, count), hit.score, provenance=provenance)


def line(hit: Hit, excerpt: str | None = None) -> str:
    """Further lines are indented, so that no text can pass for another record."""
    record = hit.record
    lines = f"[{record.id}] {label(record)}{excerpt or record.text} ({', '.join(_remarks(hit, excerpt))})".splitlines()
    if record.kind == "handoff":
        items = record.details["open_items"]
        lines += [f"- {clip(item, len(excerpt or item))}" for item in items[: 3 if excerpt else None]]
        lines += [f"Records: {', '.join(record.sources)}"] if record.sources and not excerpt else []
    for rival in hit.rivals:
        lines.append(f"Conflict: {origin(rival)} said {clip(rival.text, _RIVAL_CHARACTERS)} [{rival.id}]")
    return "\n  ".join(lines)


def origin(record: Record) -> str:
    return f"tool {record.source}" if record.source else record.author or "the owner"


def readers(record: Record) -> str:
    return "every role" if record.visibility is None else ", ".join(record.visibility) or "the owner"


def when(moment: datetime) -> str:
    return moment.isoformat(" ", "minutes")[:16].removesuffix(" 00:00")


def some_of(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(clip(name, 120) for name in names[:most]) + more


def label(record: Record) -> str:
    if record.kind == "fact":
        return f"{record.key} = "
    if record.kind == "handoff":
        return f"{'Accepted' if record.details.get('accepted') else 'Open'} handoff to {record.details['to']}: "
    if record.kind == "summary":
        return "Summary of older records: "
    return f"{record.speaker}: " if record.speaker else ""


def _remarks(hit: Hit, excerpt: str | None) -> list[str]:
    record = hit.record
    remarks = {
        when(record.time): True,
        f"v{record.version}": record.version > 1,
        f"from {origin(record)}": record.source or record.author or hit.rivals,
        f"only for {readers(record)}": record.visibility is not None and record.kind != "handoff",
        "pinned": record.pinned,
        "superseded": hit.superseded,
        "current as the newest": hit.rivals,
        f"{'expired' if record.expired else 'until'} {when(record.expires or record.time)}": record.expires,
        "shortened": excerpt,
    }
    return [remark for remark, applies in remarks.items() if applies]

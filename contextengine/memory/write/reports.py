"""What a write, a handoff and an erasure answer, in the tools and the command alike."""

from collections.abc import Sequence

from contextengine.core.payloads import Json
from contextengine.core.records import Record
from contextengine.core.redaction import MASK
from contextengine.memory.recall.rendering import readers
from contextengine.memory.write.writer import Remembered
from contextengine.packing.forms import clip
from contextengine.store.erasure.eraser import Erased

_SIMILAR_CHARACTERS = 200
_MASKED = f" What looked like a secret was masked, and is stored as {MASK}."


def of_write(remembered: Remembered, similar: Sequence[Record] = ()) -> str:
    """`similar` are the earlier notes that it may replace."""
    record = remembered.record
    what = f"{record.kind} {record.key} (v{record.version})" if record.key else record.kind
    opening = "Remembered" if remembered.added else "Already remembered"
    warning = " It has already expired." if record.expired else ""
    warning += "" if remembered.current else " Its time is before the current value's, so it is only history."
    warning += f" It replaces {', '.join(record.replaces)}." if record.replaces else ""
    warning += _MASKED if record.masked else ""
    lines = [f"{opening}: [{record.id}] {what} about {record.entity}, readable by {readers(record)}.{warning}"]
    if similar:
        lines.append("If it makes one of these earlier notes untrue, remember it again with that id in `replaces`:")
        lines += [f"[{note.id}] {clip(note.text, _SIMILAR_CHARACTERS)} ({note.time:%Y-%m-%d})" for note in similar]
    return "\n".join(lines)


def of_handoff(handoff: Record, asked: list[str]) -> str:
    to = handoff.details["to"]
    withheld = ", ".join(id for id in asked if id not in handoff.sources)
    report = f"Left for {to}: [{handoff.id}] about {handoff.entity}. It stays open until accepted."
    report += _MASKED if handoff.masked else ""
    return report + (f" Left out, because {to} may not read them: {withheld}." if withheld else "")


def of_erasure(erased: Erased) -> str:
    """The answer to an erasure. It leaves out the entity's name, which would otherwise be stored again."""
    lines = [
        f"Erased {erased.records:,} record{'' if erased.records == 1 else 's'}, with the index entries, vectors, "
        "graph edges, traces, stored results and learned queries that go with them."
        if erased.records
        else "No record has that entity (names are exact; ce_recall lists them). "
        "Any traces, stored results and learned queries that name it were erased."
    ]
    if not erased.hidden_too:
        lines.append("This role erases only what it can read. The owner can erase anything that is hidden from it.")
    if erased.pending:
        lines.append(
            "Removal from the database files is pending: another reader holds them, or the disk is full. It "
            "completes by itself once that is over, while contextengine runs or at its next start."
        )
    if erased.logical:
        lines.append("No query finds it again, but PostgreSQL keeps its bytes in dead rows and its log for a time.")
    lines.append("Out of reach: earlier exports and backups, JSONL and OTLP sinks, and other entities' own records.")
    return "\n".join(lines)


def erasure_json(erased: Erased) -> Json:
    return {"records": erased.records, "status": "pending" if erased.pending else "complete"}

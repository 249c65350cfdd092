"""What a write, a handoff and an erasure answer, in the tools and the command alike."""

from contextengine.core.payloads import Json
from contextengine.core.records import Record
from contextengine.memory.recall.rendering import readers
from contextengine.memory.write.writer import Remembered
from contextengine.store.erasure.eraser import Erased


def of_write(remembered: Remembered) -> str:
    record = remembered.record
    what = f"{record.kind} {record.key} (v{record.version})" if record.key else record.kind
    opening = "Remembered" if remembered.added else "Already remembered"
    warning = " It has already expired." if record.expired else ""
    return f"{opening}: [{record.id}] {what} about {record.entity}, readable by {readers(record)}.{warning}"


def of_handoff(handoff: Record, asked: list[str]) -> str:
    to = handoff.details["to"]
    withheld = ", ".join(id for id in asked if id not in handoff.sources)
    report = f"Left for {to}: [{handoff.id}] about {handoff.entity}. It stays open until accepted."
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
            "Removal from the database files is pending: another reader holds them. It completes by itself once "
            "that reader is done, while contextengine runs or at its next start."
        )
    if erased.logical:
        lines.append("No query finds it again, but PostgreSQL keeps its bytes in dead rows and its log for a time.")
    lines.append("Out of reach: earlier exports and backups, JSONL and OTLP sinks, and other entities' own records.")
    return "\n".join(lines)


def erasure_json(erased: Erased) -> Json:
    return {"records": erased.records, "status": "pending" if erased.pending else "complete"}

"""Copies a JSONL file of traces into a scratch store, so that one set of queries serves both."""

import asyncio
import codecs
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from contextengine.core.errors import ConfigError
from contextengine.core.events import ModelCalled
from contextengine.core.payloads import MAX_MESSAGE_BYTES
from contextengine.core.trace import Trace
from contextengine.store.database import Database
from contextengine.store.traces.ledger import Charge, Ledger
from contextengine.store.traces.queries import TraceStore
from contextengine.telemetry.recorder import charge

_BYTES_AT_ONCE = 1 << 20
_LARGEST = 1e10  # of a time, a duration or a count


@dataclass
class _Decision:
    block: str
    kind: str
    action: str
    form: str | None
    tokens: int
    score: float
    reason: str


class TraceFile:
    """A JSONL file of traces, which is copied into a database as it grows."""

    def __init__(self, path: Path, database: Database, workspace: str) -> None:
        self.database = database
        self._path = path
        self._workspace = workspace
        self._traces = TypeAdapter(Trace)
        self._decisions = TypeAdapter(list[_Decision])
        self._calls = TypeAdapter(ModelCalled)
        self._reading = asyncio.Lock()
        self._identity = self._offset = self._lines = 0
        self._unfinished = False
        self._seen: set[str] = set()
        self._bad_lines: list[int] = []
        self._other_workspaces: Counter[str] = Counter()

    async def catch_up(self) -> list[str]:
        """Reads what the file has gained. Returns what the user should know of the lines that were left out."""
        async with self._reading:
            while (batch := await asyncio.to_thread(self._read_more)) is not None:
                await TraceStore(self.database).write(batch)
                if charges := await asyncio.to_thread(lambda: [c for trace in batch for c in self._charges(trace)]):
                    await Ledger(self.database).add(charges)
        bad = [*self._bad_lines, self._lines + 1] if self._unfinished else self._bad_lines
        if bad and not self._seen:
            raise ConfigError(f'{self._path} holds no traces. Give a UTF-8 file written by the "trace_file" setting.')
        notes = [f"Lines that are not traces were skipped: {len(bad):,}, first line {bad[0]:,}."] if bad else []
        return notes + [
            f"Traces of the workspace `{name}` are left out: {count:,}. Choose it with --workspace."
            for name, count in self._other_workspaces.most_common(5)
        ]

    def _read_more(self) -> list[Trace] | None:
        """The next traces, or None at the end."""
        try:
            status = self._path.stat()
            if status.st_ino != self._identity or status.st_size < self._offset:  # it was rotated
                self._identity, self._offset, self._lines = status.st_ino, 0, 0
            with self._path.open("rb") as file:
                file.seek(self._offset)
                lines = (file.read(_BYTES_AT_ONCE) + file.readline(MAX_MESSAGE_BYTES)).splitlines(keepends=True)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._seen:  # between a rotation and the next write
                return None
            raise ConfigError(f"Cannot read {self._path}: {error.strerror}. Check the path.") from None
        before, batch = self._offset, []
        self._unfinished = False
        for line in lines:
            text = line.removeprefix(codecs.BOM_UTF8).strip()
            trace = self._parse(text)
            if text and trace is None:
                if self._offset + len(line) >= status.st_size and not line.endswith(b"\n"):
                    self._unfinished = True  # it may still be being written
                    break
                self._bad_lines.append(self._lines + 1)
            self._offset += len(line)
            self._lines += 1
            if trace and trace.id not in self._seen:
                self._seen.add(trace.id)
                if trace.scope.workspace == self._workspace:
                    batch.append(trace)
                else:
                    self._other_workspaces[trace.scope.workspace] += 1
        return batch if self._offset > before else None

    def _parse(self, line: bytes) -> Trace | None:
        try:
            trace = self._traces.validate_python(json.loads(line))  # pydantic's parser refuses a lone surrogate
            trace.decisions = [vars(decision) for decision in self._decisions.validate_python(trace.decisions)]
            f"{trace.id}{trace.kind}{trace.scope.role}{trace.route}".encode()  # raises if they cannot be stored
        except (ValueError, RecursionError):
            return None
        numbers: list[float] = [*trace.tokens.values(), *map(abs, (trace.definitions or {}).values())]
        numbers += [number for step in trace.spans for number in (step.started, step.seconds)]
        return trace if trace.spans and all(0 <= number < _LARGEST for number in numbers) else None

    def _charges(self, trace: Trace) -> Iterator[Charge]:
        for step in trace.spans:
            if step.name == "model":
                with suppress(ValueError):  # a call that failed has no usage
                    yield charge(self._calls.validate_python({**step.attributes, "scope": trace.scope}), step.started)

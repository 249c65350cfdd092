"""Finds damage in a SQLite store, and copies what can still be read into a new one."""

import asyncio
import shutil
import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from contextengine.core.errors import StoreError
from contextengine.search.analyser import terms
from contextengine.store.catalog.definitions import DefinitionStore
from contextengine.store.database import Database
from contextengine.store.records.tables import partition
from contextengine.store.sqlite import DAMAGE, LOGS, code_of

_HEADER_BYTES = 100
_PAGE_COUNT = slice(28, 32)
_MOST_SKIPS = 100_000
# They are made again from the records, the documents and the servers.
_DERIVED = ("alembic_version", "record_terms", "record_readers", "corpora", "corpus_sources", "passages", "vectors")


@dataclass(frozen=True)
class Rescued:
    set_aside: Path
    records: int
    damaged_tables: list[str]
    """Those that have lost rows."""


def is_damaged(path: Path) -> bool:
    """It reads the whole file."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as connection:
            return bool(connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",))
    except sqlite3.Error as error:
        return code_of(error) in DAMAGE


async def rescue(path: Path, blocking: Collection[str]) -> Rescued:
    """Puts a new database in the damaged one's place. Running proxies notice that by themselves.

    `blocking` are the ids of the servers whose changed tools need approval.
    """
    try:
        with TemporaryDirectory(prefix="rescue-", dir=path.parent) as folder:
            async with Database(Path(folder)) as new:
                assert new.path
            records, damaged = await asyncio.to_thread(_fill, new.path, path)
            async with new:
                for server in blocking if "definitions" in damaged else ():
                    await DefinitionStore(new).record(server, ())  # or its next list would be trusted as its first
            return Rescued(await asyncio.to_thread(_replace, path, new.path), records, damaged)
    except (OSError, sqlite3.Error) as error:
        raise StoreError(
            f"Nothing was changed: {error}. A rescue needs twice the database's size in free space."
        ) from error


def _fill(new: Path, path: Path) -> tuple[int, list[str]]:
    """Gives the number of records, and the tables that have lost rows."""
    copy = new.with_name("damaged.db")
    for suffix in ("", LOGS[0]):
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
    _mend_header(copy, new)
    with closing(sqlite3.connect(copy)) as source, closing(sqlite3.connect(new)) as target:
        source.execute("PRAGMA writable_schema=ON")  # so that a file which was cut short opens
        tables = [name for (name,) in target.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        wanted = [name for name in tables if name not in _DERIVED and not name.startswith("sqlite_")]
        damaged = [name for name in wanted if not _copy(source, target, name)]
        damaged += [] if _make_whole(target) or "records" in damaged else ["records"]
        [records] = target.execute("SELECT count(*) FROM records").fetchone()
        target.commit()
    return records, damaged


def _replace(path: Path, new: Path) -> Path:
    """Gives the place of the damaged file."""
    aside = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    aside.hardlink_to(path)  # so that the path is never empty, for a running proxy to make a new file there
    for suffix in LOGS:
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
    new.replace(path)
    return aside


def _mend_header(copy: Path, sound: Path) -> None:
    header = bytearray(sound.read_bytes()[:_HEADER_BYTES])
    header[_PAGE_COUNT] = bytes(4)  # the file's own size then counts
    with copy.open("r+b") as file:
        if file.read(16) != header[:16]:
            file.seek(0)
            file.write(header)


def _copy(source: sqlite3.Connection, target: sqlite3.Connection, table: str) -> bool:
    """Whether all of it could be read."""
    failures: list[Exception] = []
    try:
        old, new = ({row[1] for row in each.execute(f"PRAGMA table_info({table})")} for each in (source, target))
    except sqlite3.DatabaseError:
        return False
    if columns := ", ".join(f'"{name}"' for name in sorted(old & new)):
        insert = f"INSERT OR IGNORE INTO {table} ({columns}) VALUES ({', '.join('?' * len(old & new))})"
        for row in _readable_rows(source, table, columns, failures):
            with suppress(sqlite3.IntegrityError):
                target.execute(insert, row)
    return bool(columns) and not failures


def _readable_rows(source: sqlite3.Connection, table: str, columns: str, failures: list[Exception]) -> Iterator[Any]:
    """After a damaged page it goes on with the next row that can be found."""
    try:
        yield from source.execute(f"SELECT {columns} FROM {table} NOT INDEXED")
        return
    except (sqlite3.DatabaseError, UnicodeError) as error:
        failures.append(error)
    # One at a time: a cursor reads ahead, and would lose the row before each damaged one.
    key, last, misses = "seq" if table == "record_links" else "rowid", 0, 0  # that table has no rowid
    while misses < _MOST_SKIPS:
        try:
            following = f"(SELECT min({key}) FROM {table} WHERE {key} > ?)"
            rows = source.execute(f"SELECT {key}, {columns} FROM {table} WHERE {key} = {following}", [last]).fetchall()
        except (sqlite3.DatabaseError, UnicodeError):
            last, misses = last + 1, misses + 1
            continue
        if not rows:
            return
        last, misses = max(rows[0][0], last + 1), 0
        yield from (row[1:] for row in rows)


def _make_whole(target: sqlite3.Connection) -> bool:
    """Indexes the records again, and drops the rows whose parent is lost. False if a record had to go."""
    is_sound = "json_valid(visibility) AND json_valid(sources) AND json_valid(details)"
    lost = target.execute(f"DELETE FROM records WHERE NOT ({is_sound})").rowcount
    readers = "SELECT seq, value FROM records, json_each(visibility) WHERE restricted"
    target.execute(f"INSERT OR IGNORE INTO record_readers {readers}")
    rows = target.execute("SELECT seq, workspace, entity, key, text, compressed FROM records")
    for seq, workspace, entity, key, text, compressed in rows.fetchall():
        try:
            found = Counter(terms(f"{zlib.decompress(compressed).decode() if compressed else text} {key or ''}"))
        except (zlib.error, UnicodeError, TypeError):
            lost += target.execute("DELETE FROM records WHERE seq = ?", [seq]).rowcount
            continue
        postings = [(partition(workspace, entity), term, seq, times) for term, times in found.items()]
        target.executemany("INSERT INTO record_terms (shelf, term, seq, times) VALUES (?, ?, ?, ?)", postings)
    for (table,) in target.execute('SELECT DISTINCT "table" FROM pragma_foreign_key_check').fetchall():
        for _, _, parent, column, key, *_ in target.execute(f"PRAGMA foreign_key_list({table})").fetchall():
            target.execute(f'DELETE FROM {table} WHERE "{column}" NOT IN (SELECT "{key}" FROM {parent})')
    return not lost

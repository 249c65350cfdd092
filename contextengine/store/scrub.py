"""Takes deleted bytes out of a SQLite database's files, writing only the pages that hold some.

`secure_delete` zeroes a row where it stands. But when SQLite rebalances a b-tree, it leaves old copies of the rows that
it moved in the unused middle of their pages, and no statement short of VACUUM clears those. So this finds the unused
parts that are not blank (https://sqlite.org/fileformat2.html), and zeroes them in the file. No byte that SQLite reads
changes, so a crash at any point does no harm.

It runs as a script, because a process that closes a file loses every lock that its connections hold on it.
"""

import os
import sqlite3
import struct
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from io import FileIO
from pathlib import Path

DONE, BUSY = "done", "busy"

_EMPTY_LOG = "PRAGMA wal_checkpoint(TRUNCATE)"
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""Of each kind of b-tree page, by its first byte."""
_MOST_PAGES = 2**25
"""Other pages begin with a page number. Below this, its first byte is not that of a b-tree page."""
_PAGES_PER_LOCK = 5000


class _Pages:
    """The database file. Page 1 holds only the schema, and is left alone."""

    def __init__(self, file: FileIO) -> None:
        self._file = file
        header = self._read(0, 100)
        (size,) = struct.unpack_from(">H", header, 16)
        self._size: int = 65536 if size == 1 else size
        self._count = os.fstat(file.fileno()).st_size // self._size
        has_reserved_bytes, has_pointer_maps = header[20], any(header[52:56])
        self.are_plain = not has_reserved_bytes and not has_pointer_maps and self._count < _MOST_PAGES

    def with_remains(self) -> list[int]:
        """Needs no lock: remains never move to another page, and `blank` reads each page again."""
        free = self._free()
        return [number for number in range(2, self._count + 1) if self._blanked(number, free) is not None]

    def blank(self, numbers: Sequence[int]) -> None:
        """Only under the write lock, and with an empty log."""
        free = self._free()
        for number in numbers:
            if (page := self._blanked(number, free)) is not None:
                self._file.seek((number - 1) * self._size)
                if self._file.write(page) != len(page):
                    raise OSError("a page was written only in part")

    def _blanked(self, number: int, free: dict[int, int]) -> bytearray | None:
        """The page with its unused parts zeroed, or None if they are so already."""
        page = self._page(number)
        blanked = bytearray(page)
        for start, end in [(free[number], len(page))] if number in free else _unused_in_btree(page):
            if start < end <= len(page):
                blanked[start:end] = bytes(end - start)
        return None if blanked == page else blanked

    def _free(self) -> dict[int, int]:
        """The pages on the freelist, each with how many of its first bytes are in use."""
        free: dict[int, int] = {}
        trunk = int.from_bytes(self._read(32, 4))
        while trunk and trunk not in free and len(page := self._page(trunk)) == self._size:
            following, leaves = struct.unpack_from(">II", page)
            if (used := 8 + 4 * leaves) > self._size:
                break
            free |= dict.fromkeys(struct.unpack_from(f">{leaves}I", page, 8), 0)
            free[trunk], trunk = used, following
        return free

    def _page(self, number: int) -> bytes:
        return self._read((number - 1) * self._size, self._size)

    def _read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)


def _unused_in_btree(page: bytes) -> Iterator[tuple[int, int]]:
    """The gap between the cell pointers and the cells, and the inside of each free block. Nothing for other pages."""
    if not page or page[0] not in _HEADER_BYTES:
        return
    block, cells, content = struct.unpack_from(">HHH", page, 1)
    end = content or 65536
    yield _HEADER_BYTES[page[0]] + 2 * cells, end
    while end <= block <= len(page) - 4:
        following, size = struct.unpack_from(">HH", page, block)
        end = block + max(size, 4)
        yield block + 4, end
        block = following


def scrub(path: str, patience: float) -> None:
    """Raises `TimeoutError` if others keep the log in use for that many seconds."""
    # Writers wait for as long as a checkpoint does, so it tries often and briefly.
    with (
        FileIO(path, "r+") as file,
        closing(sqlite3.connect(path, timeout=0.1, isolation_level=None)) as connection,
    ):
        retry_while_busy(connection, _EMPTY_LOG, patience)
        pages = _Pages(file)
        if pages.are_plain:
            numbers = pages.with_remains()
            # At least once: an earlier scrub may have failed between its writes and its commit.
            for start in range(0, len(numbers) or 1, _PAGES_PER_LOCK):
                with _file_to_itself(connection, patience):
                    pages.blank(numbers[start : start + _PAGES_PER_LOCK])
                os.fsync(file.fileno())
        else:
            for statement in ("PRAGMA secure_delete=ON", "VACUUM"):
                retry_while_busy(connection, statement, patience)
            retry_while_busy(connection, _EMPTY_LOG, patience)


@contextmanager
def _file_to_itself(connection: sqlite3.Connection, patience: float) -> Iterator[None]:
    """Holds the write lock while the log is empty, so that the file is current and no checkpoint writes to it."""
    deadline = time.monotonic() + patience
    _, _, path = connection.execute("PRAGMA database_list").fetchone()
    log = Path(f"{path}-wal")
    while True:
        retry_while_busy(connection, _EMPTY_LOG, patience)
        retry_while_busy(connection, "BEGIN IMMEDIATE", patience)
        if not log.exists() or not log.stat().st_size:
            break
        connection.execute("ROLLBACK")
        if time.monotonic() > deadline:
            raise TimeoutError("other processes keep writing")
    # A commit makes every connection drop its cached pages, from which it would write the remains back.
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    connection.execute(f"PRAGMA user_version={version}")
    yield
    connection.execute("COMMIT")


def retry_while_busy(connection: sqlite3.Connection, statement: str, seconds: float) -> None:
    """For the statements that ignore the busy timeout."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            answer = connection.execute(statement).fetchall()
            if statement != _EMPTY_LOG or not answer[0][0]:
                return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        if time.monotonic() > deadline:
            raise TimeoutError("another process keeps it locked")
        time.sleep(0.02)


if __name__ == "__main__":
    try:
        scrub(sys.argv[1], float(sys.argv[2]))
    except TimeoutError:
        sys.stdout.write(BUSY)
    except (OSError, sqlite3.Error) as failure:
        sys.exit(str(failure))
    else:
        sys.stdout.write(DONE)

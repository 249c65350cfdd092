"""Finds and reads the files of a repository that may go into a prompt."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from contextengine.core.errors import ConfigError
from contextengine.retrieval.files.ignoring import Ignores, inherited
from contextengine.retrieval.files.skipping import MAX_FILE_BYTES, skips_file, skips_folder, source_text

MAX_FILES = 200_000
# Bytes that are not text, or a line break that would forge a heading. Wide spaces and joiners are ordinary in names.
_UNSHOWABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class FileEntry(NamedTuple):
    path: str
    """Below the root, with forward slashes."""
    size: int
    changed: int
    """In nanoseconds. Unlike the time of the last write alone, no `cp -p` or `touch` can set it back."""


def walk(root: Path, exclude: Sequence[str] = (), max_bytes: float = MAX_FILE_BYTES) -> list[FileEntry]:
    """Sorted by path. It opens no file but the ignore rules; `exclude` holds more of those."""
    root = root.resolve()
    found: list[FileEntry] = []
    for entry in _entries(root, Ignores().with_lines(exclude), max_bytes):
        found.append(entry)
        if len(found) > MAX_FILES:
            raise ConfigError(f"{root} holds over {MAX_FILES:,} files. Name a folder inside it, or ignore some.")
    return sorted(found)


def read(root: Path, path: str) -> str | None:
    """The text of a file that `walk` found, or None if it is unreadable, binary or generated. Not yet redacted."""
    try:
        with (root / path).open("rb") as file:
            return source_text(path, file.read(MAX_FILE_BYTES + 1))
    except OSError:
        return None


def _entries(root: Path, excluded: Ignores, max_bytes: float) -> Iterator[FileEntry]:
    pending = [("", inherited(root))]
    while pending:
        folder, ignores = pending.pop()
        try:
            with os.scandir(f"{root}/{folder}") as listing:
                children = {child.name: child for child in listing}
        except OSError:
            continue
        if folder and children.keys() & {"pyvenv.cfg", "CACHEDIR.TAG"}:  # an environment or a build's output
            continue
        if ".gitignore" in children:
            ignores = ignores.with_file(root / folder / ".gitignore", folder)
        for name, child in children.items():
            path = folder + name
            if _UNSHOWABLE.search(name):
                continue
            try:
                if child.is_dir(follow_symlinks=False):
                    if not (skips_folder(name) or ignores.match(f"{path}/") or excluded.match(f"{path}/")):
                        pending.append((f"{path}/", ignores))
                # A link is never followed: what it names is either found under its own path, or is not for packing.
                elif not (skips_file(name) or ignores.match(path) or excluded.match(path)):
                    status = child.stat(follow_symlinks=False)
                    if stat.S_ISREG(status.st_mode) and 0 < status.st_size <= max_bytes:
                        yield FileEntry(path, status.st_size, max(status.st_mtime_ns, status.st_ctime_ns))
            except OSError:
                continue

"""Finds and reads the files of a repository that may go into a prompt."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from contextengine.core.errors import ConfigError
from contextengine.retrieval.files.git import tracked
from contextengine.retrieval.files.ignoring import Ignores, checkout_of, inherited
from contextengine.retrieval.files.skipping import Skip, size_limit, skipped_by_name, skips_folder, text_or_skip

MAX_FILES = 200_000
# Bytes that are not text, or a line break that would forge a heading. Wide spaces and joiners are ordinary in names.
_UNSHOWABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class FileEntry(NamedTuple):
    path: str
    """Below the root, with forward slashes."""
    size: int
    changed: int
    """In nanoseconds. Unlike the time of the last write alone, no `cp -p` or `touch` can set it back."""


class _Folder(NamedTuple):
    path: str
    ignores: Ignores
    checkout: str | None
    """The folder in which to ask git about this one."""
    ignored: bool = False
    """It is walked only for what git tracks in it."""


def walk(
    root: Path, exclude: Sequence[str] = (), max_bytes: float | None = None, skipped: dict[str, Skip] | None = None
) -> list[FileEntry]:
    """Sorted by path. It opens no file but the ignore rules; `exclude` holds more, which also bind tracked files.

    `skipped` is filled with what was passed over. A folder's path there ends in a slash.
    """
    root = root.resolve()
    found: list[FileEntry] = []
    for entry in _entries(root, Ignores().with_lines(exclude), max_bytes, {} if skipped is None else skipped):
        found.append(entry)
        if len(found) > MAX_FILES:
            raise ConfigError(f"{root} holds over {MAX_FILES:,} files. Name a folder inside it, or ignore some.")
    return sorted(found)


def read(root: Path, path: str) -> str | None:
    """The text of a file that `walk` found, or None if it is skipped for its content. Not yet redacted."""
    text = read_or_skip(root, path)
    return None if isinstance(text, Skip) else text


def read_or_skip(root: Path, path: str) -> str | Skip:
    content = first_bytes(root / path, size_limit(path) + 1)
    return Skip.UNREADABLE if content is None else text_or_skip(path, content)


def first_bytes(file: Path, limit: int) -> bytes | None:
    try:
        with file.open("rb") as opened:
            return opened.read(limit)
    except OSError:
        return None


def _entries(root: Path, excluded: Ignores, max_bytes: float | None, skipped: dict[str, Skip]) -> Iterator[FileEntry]:
    tracked_in = cache(lambda checkout: tracked(root / checkout))  # git is asked only once something is ignored

    def is_tracked(path: str, checkout: str | None) -> bool:
        if checkout is None:
            return False
        inside = path.removeprefix(checkout)
        return inside in tracked_in(checkout) or inside.removesuffix("/") in tracked_in(checkout)  # as a submodule is

    pending = [_Folder("", inherited(root), "" if checkout_of(root) else None)]
    while pending:
        folder, ignores, checkout, folder_ignored = pending.pop()
        try:
            with os.scandir(f"{root}/{folder}") as listing:
                children = {child.name: child for child in listing}
        except OSError:
            skipped[folder] = Skip.UNREADABLE
            continue
        if folder and children.keys() & {"pyvenv.cfg", "CACHEDIR.TAG"}:  # an environment or a build's output
            skipped[folder] = Skip.FOREIGN
            continue
        if ".git" in children:
            checkout = folder
        if ".gitignore" in children:
            ignores = ignores.with_file(root / folder / ".gitignore", folder)
        for name, child in children.items():
            if _UNSHOWABLE.search(name):
                continue
            path = folder + name
            try:
                # A link is never followed: what it names is either found under its own path, or is not for packing.
                if is_folder := child.is_dir(follow_symlinks=False):
                    path += "/"
                    why = Skip.FOREIGN if skips_folder(name) else None
                else:
                    why = skipped_by_name(name)
                ignored = not why and bool(folder_ignored or ignores.verdict(path))
                if not why and excluded.verdict(path):
                    why = Skip.EXCLUDED
                if why or (ignored and not is_tracked(path, checkout)):
                    skipped[path] = why or Skip.IGNORED
                elif is_folder:
                    pending.append(_Folder(path, ignores, checkout, ignored))
                elif not stat.S_ISREG((status := child.stat(follow_symlinks=False)).st_mode):
                    skipped[path] = Skip.LINK
                elif status.st_size > (max_bytes or size_limit(name)):
                    skipped[path] = Skip.TOO_LARGE
                elif not status.st_size:
                    skipped[path] = Skip.EMPTY
                else:
                    yield FileEntry(path, status.st_size, max(status.st_mtime_ns, status.st_ctime_ns))
            except OSError:
                skipped[path] = Skip.UNREADABLE

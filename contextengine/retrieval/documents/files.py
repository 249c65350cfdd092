"""The files of a corpus that has a `path`. All of it blocks, so call it off the event loop."""

import os
import re
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from contextengine.retrieval.documents.corpus import FORMAT, BadContent, Corpus, UnreadableSource
from contextengine.retrieval.documents.kinds import (
    DATA,
    DOCUMENTS,
    NOT_DOCUMENTS,
    PDF,
    TO_CONVERT,
    WORD,
    is_leftover,
    size_limit,
    suffix_of,
)
from contextengine.retrieval.files.ignoring import Ignores, inherited
from contextengine.retrieval.files.skipping import MAX_FILE_BYTES, skips_file, skips_folder
from contextengine.retrieval.files.walking import MAX_FILES

TOO_LARGE_FOR_CODE = f"it is over {MAX_FILE_BYTES >> 20} MB, and not of a type that is read at that size"
_NOT_WORTH_NAMING = (".git", ".hg", ".svn", ".jj", ".DS_Store")
_NOT_IN_A_CITATION = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Listed(NamedTuple):
    """A file that was found, or a folder that was not entered."""

    stamp: str
    """Differs when the content does, or the reason for not opening it."""
    problem: str | None = None
    """Why it is not opened, if it is a document that the user will miss."""
    skipped: str | None = None
    """Why it is not opened, if that is by design."""

    @property
    def is_opened(self) -> bool:
        return not (self.problem or self.skipped)


class Files:
    def __init__(self, corpus: Corpus) -> None:
        assert corpus.path
        self._path = corpus.path
        self._entry = corpus.entry
        try:
            self.is_folder = corpus.path.is_dir()
        except OSError:
            self.is_folder = False

    def listing(self) -> dict[str, Listed]:
        """Everything that the corpus's `include` and `exclude` let through, whether or not it can be read."""
        try:
            if not self.is_folder:
                if not self._path.is_file():
                    raise UnreadableSource(f'there is no file or folder at {self._path}; correct the corpus\'s "path"')
                return {self._path.name: Listed(self.stamp(self._path.name) or "")}
            found, readable = {}, 0
            for source, listed in self._walk():
                found[source] = listed
                readable += listed.is_opened
                if readable > MAX_FILES:
                    raise UnreadableSource(
                        f'{self._path} holds over {MAX_FILES:,} files; name a folder inside it, or "exclude" some'
                    )
        except OSError as error:
            raise UnreadableSource(str(error)) from error
        return dict(sorted(found.items()))

    def stamp(self, source: str) -> str | None:
        """None if the file is gone."""
        try:
            return _stamp(self._file(source).stat())
        except OSError:
            return None

    def read(self, source: str) -> bytes:
        limit = size_limit(source)
        try:
            with self._file(source).open("rb") as file:
                if os.fstat(file.fileno()).st_size > limit:
                    raise BadContent(f"it is over {limit >> 20} MB; split it")
                return file.read()
        except OSError as error:
            raise UnreadableSource(_cannot_be_opened(error)) from error

    def _file(self, source: str) -> Path:
        return self._path / source if self.is_folder else self._path

    def _may_hold_included(self, source: str) -> bool:
        """A folder beside the way to what `include` names is no part of the corpus, and its name may be private."""
        if not source.endswith("/"):
            return False
        for pattern in self._entry.include:
            steps = pattern.strip().rstrip("/").split("/")
            way = takewhile(lambda step: not re.search(r"\*\*|[\\[]", step), filter(None, steps))
            if not pattern.startswith("!") and (len(steps) == 1 or all(map(fnmatchcase, source[:-1].split("/"), way))):
                return True
        return False

    def _walk(self) -> Iterator[tuple[str, Listed]]:
        """Unlike a repository's walk, it gives what it passes over too. A folder's name ends in a slash."""
        root = self._path.resolve()
        included, excluded = (Ignores().with_lines(lines) for lines in (self._entry.include, self._entry.exclude))
        folders = [("", inherited(root))]
        for folder, ignores in folders:
            try:
                children = list(os.scandir(root / folder))
            except OSError as error:
                if not folder:
                    raise
                yield folder, _failed(_cannot_be_opened(error))
                continue
            if folder and any(child.name in ("pyvenv.cfg", "CACHEDIR.TAG") for child in children):
                yield folder, _skipped("it is an environment, or a build's output")
                continue
            ignores = ignores.with_file(root / folder / ".gitignore", folder)
            for child in children:
                is_folder = child.is_dir(follow_symlinks=False)
                source = folder + _NOT_IN_A_CITATION.sub("\ufffd", child.name) + "/" * is_folder
                if child.name in _NOT_WORTH_NAMING or excluded.match(source):
                    continue
                if self._entry.include and not (included.match(source) or self._may_hold_included(source)):
                    continue
                if ignores.match(source):
                    yield source, _skipped('git ignores it; to have it read, give it as the "path" of a corpus')
                elif _NOT_IN_A_CITATION.search(child.name):
                    yield source, _failed("its name has a control character or is not UTF-8; rename it")
                elif not is_folder:
                    yield source, _listed(child)
                elif skips_folder(child.name):
                    yield source, _skipped("it holds packages, caches or secrets")
                else:
                    folders.append((source, ignores))


def _listed(file: os.DirEntry[str]) -> Listed:
    try:
        status = file.stat(follow_symlinks=False)
    except OSError as error:
        return _failed(_cannot_be_opened(error))
    suffix = suffix_of(file.name)
    if not stat.S_ISREG(status.st_mode):
        return _skipped("it is a link, which is not followed" if file.is_symlink() else "it is not a regular file")
    if is_leftover(file.name):
        return _skipped("it is a lock or helper file that a program keeps beside a document")
    if suffix in TO_CONVERT:
        return _failed(TO_CONVERT[suffix])
    if suffix in NOT_DOCUMENTS:
        return _skipped(NOT_DOCUMENTS[suffix])
    if suffix not in (PDF, *WORD) and skips_file(file.name):
        return _skipped("its name is that of a secret or a generated file")
    if suffix not in DOCUMENTS and status.st_size > (size_limit(file.name) if suffix in DATA else MAX_FILE_BYTES):
        return _skipped(TOO_LARGE_FOR_CODE)
    return Listed(_stamp(status))


def _skipped(why: str) -> Listed:
    return Listed(why, skipped=why)


def _failed(why: str) -> Listed:
    return Listed(why, problem=why)


def _cannot_be_opened(error: OSError) -> str:
    return f"it cannot be opened ({error.strerror})"


def _stamp(status: os.stat_result) -> str:
    return f"{FORMAT}:{status.st_size}:{max(status.st_mtime_ns, status.st_ctime_ns)}"

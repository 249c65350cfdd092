"""The files of a corpus that has a `path`. All of it blocks, so call it off the event loop."""

import math
from pathlib import Path

from contextengine.core.errors import ConfigError
from contextengine.retrieval.documents.corpus import DATA, FORMAT, MAX_SOURCE_BYTES, PROSE, Corpus, UnreadableSource
from contextengine.retrieval.files.ignoring import Ignores
from contextengine.retrieval.files.skipping import MAX_FILE_BYTES
from contextengine.retrieval.files.walking import FileEntry, walk


class Files:
    def __init__(self, corpus: Corpus) -> None:
        assert corpus.path
        self._path = corpus.path
        self._entry = corpus.entry
        try:
            self.is_folder = corpus.path.is_dir()
        except OSError:
            self.is_folder = False

    def stamps(self) -> dict[str, str]:
        """For each source, something that differs when its content does."""
        try:
            if not self.is_folder:
                if not self._path.is_file():
                    raise UnreadableSource(f'there is no file or folder at {self._path}; correct the corpus\'s "path"')
                return {self._path.name: self.stamp(self._path.name) or ""}
            next(self._path.iterdir(), None)  # the walk would take a folder that cannot be opened for an empty one
            found = walk(self._path, self._entry.exclude, math.inf)
        except (OSError, ConfigError) as error:
            raise UnreadableSource(str(error)) from error
        included = Ignores().with_lines(self._entry.include)
        return {
            entry.path: _stamp(entry.size, entry.changed)
            for entry in filter(_is_worth_opening, found)
            if not self._entry.include or included.match(entry.path)
        }

    def stamp(self, source: str) -> str | None:
        """None if the file is gone."""
        try:
            status = self._file(source).stat()
        except OSError:
            return None
        return _stamp(status.st_size, max(status.st_mtime_ns, status.st_ctime_ns))

    def read(self, source: str) -> bytes:
        try:
            with self._file(source).open("rb") as file:
                content = file.read(MAX_SOURCE_BYTES + 1)
        except OSError as error:
            raise UnreadableSource(f"it cannot be opened ({error.strerror})") from error
        if len(content) > MAX_SOURCE_BYTES:
            raise UnreadableSource(f"it is over {MAX_SOURCE_BYTES >> 20} MB; split it")
        return content

    def _file(self, source: str) -> Path:
        return self._path / source if self.is_folder else self._path


def _is_worth_opening(entry: FileEntry) -> bool:
    """Whether to read the file. Prose is tried at any size, so that the user is told if it is too large."""
    name = entry.path.lower()
    return name.endswith(PROSE) or entry.size <= (MAX_SOURCE_BYTES if name.endswith(DATA) else MAX_FILE_BYTES)


def _stamp(size: int, changed: int) -> str:
    return f"{FORMAT}:{size}:{changed}"

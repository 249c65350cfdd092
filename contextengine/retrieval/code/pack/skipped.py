"""The files of a codebase that were passed over, and which of them a task asks for."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from contextengine.retrieval.code.index.repository import CHUNKS, Index
from contextengine.retrieval.code.index.roles import is_code
from contextengine.retrieval.code.pack.options import Repository
from contextengine.retrieval.files.skipping import MAX_FILE_BYTES, Skip, skipped_by_name, skips_folder
from contextengine.retrieval.files.walking import first_bytes, read_or_skip

_MOST_IGNORED_ENTRIES = 2000
_SEARCHED_BYTES = 32 * MAX_FILE_BYTES
_NEVER_OPENED = (Skip.SECRET, Skip.EXCLUDED, Skip.LINK, Skip.FOREIGN, Skip.EMPTY)


class Skipped:
    """`by_walk` is what `walk` passed over, with each repository's prefix. The index knows the rest."""

    def __init__(self, repositories: Sequence[Repository], index: Index, by_walk: dict[str, Skip]) -> None:
        self._repositories, self._by_walk = repositories, by_walk
        self._by_content = [index.paths[file] for file in (index.files[:, CHUNKS] == 0).nonzero()[0].tolist()]

    def locate(self, path: str) -> tuple[Path, str]:
        """A file's repository, and its path in that."""
        repo = next(repo for repo in self._repositories if path.startswith(repo.prefix))
        return repo.root, path.removeprefix(repo.prefix)

    def why(self, path: str) -> Skip | None:
        """For a file that the walk came across, or one in a folder that it did not enter."""
        if inside := self.inside_folder(path):
            return inside[1]
        text = self._by_walk.get(path) or read_or_skip(*self.locate(path))
        return text if isinstance(text, Skip) else None

    def passed_over(self) -> list[str]:
        return [path for path in self._by_walk if not path.endswith("/")]

    def inside_folder(self, named: str) -> tuple[str, Skip] | None:
        """A file in a folder that was not entered, by its whole path."""
        for repo in self._repositories:
            inside = named.removeprefix(f"{repo.root.as_posix()}/").removeprefix(repo.prefix)
            parts = inside.split("/")
            for depth in range(1, 0 if ".." in parts else len(parts)):
                why = self._by_walk.get(f"{repo.prefix}{'/'.join(parts[:depth])}/")
                if why and os.path.isfile(repo.root / inside):  # noqa: PTH113 - `Path.is_file` raises for a long name
                    return repo.prefix + inside, why
        return None

    @cached_property
    def in_ignored_folders(self) -> list[str]:
        """The first files there, since such a folder may hold millions."""
        return [path for path in islice(self._ignored_entries(), _MOST_IGNORED_ENTRIES) if not path.endswith("/")]

    def holding(self, name: str) -> Iterator[tuple[str, str]]:
        """The skipped source files in which a name is written, with a text that is only fit for searching."""
        wanted = name.encode("utf-8", "replace")
        return ((path, content.decode("utf-8", "replace")) for path, content in self._sources if wanted in content)

    @cached_property
    def _sources(self) -> list[tuple[str, bytes]]:
        opened = [path for path, why in self._by_walk.items() if why not in _NEVER_OPENED and not path.endswith("/")]
        sources, left = [], _SEARCHED_BYTES
        for path in filter(is_code, (*self._by_content, *opened, *self.in_ignored_folders)):
            root, inside = self.locate(path)
            if left > 0 and not (root / inside).is_symlink() and (root / inside).is_file():
                sources.append((path, first_bytes(root / inside, left) or b""))
                left -= len(sources[-1][1])
        return sources

    def _ignored_entries(self) -> Iterator[str]:
        folders = [path for path, why in self._by_walk.items() if why is Skip.IGNORED and path.endswith("/")]
        for folder in folders:  # it grows, so the shallowest come first
            try:
                with os.scandir(Path(*self.locate(folder))) as listing:
                    children = list(islice(listing, _MOST_IGNORED_ENTRIES))
                for child in children:
                    if not child.name.isprintable() or skipped_by_name(child.name) is Skip.SECRET:
                        continue
                    if not child.is_dir(follow_symlinks=False):
                        yield folder + child.name
                    elif not skips_folder(child.name):
                        folders.append(f"{folder}{child.name}/")
                        yield folders[-1]
            except OSError:
                continue

"""A repository at one commit, read from git's objects and never from the work tree."""

import io
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from contextengine.core.errors import ConfigError
from contextengine.retrieval.code.index.imports import Modules
from contextengine.retrieval.files.git import git
from contextengine.retrieval.files.skipping import MAX_FILE_BYTES, skips_path, source_text


class Revision:
    def __init__(self, root: Path, commit: str) -> None:
        self._root, self.commit = root, commit
        self.blobs: dict[str, str] = {}
        """Each regular file's object id, by path."""
        self._readable: set[str] = set()
        self._texts: dict[str, str | None] = {}
        for row in git(root, "ls-tree", "-r", "-l", "-z", commit).decode("utf-8", "replace").split("\0")[:-1]:
            described, _, path = row.partition("\t")
            mode, _, blob, size = described.split()
            if mode.startswith("100"):
                self.blobs[path] = blob
                if size.isdigit() and int(size) <= MAX_FILE_BYTES and not skips_path(path):
                    self._readable.add(path)

    @cached_property
    def modules(self) -> Modules:
        return Modules(self.blobs)

    def load(self, paths: Iterable[str]) -> None:
        """Reads many files with one process."""
        wanted = list(self._readable.intersection(paths).difference(self._texts))
        if wanted:
            ids = "".join(f"{self.blobs[path]}\n" for path in wanted).encode()
            answer = io.BytesIO(git(self._root, "cat-file", "--batch", given=ids))
            for path in wanted:
                size = int(answer.readline().split()[-1])
                self._texts[path] = source_text(path, answer.read(size + 1)[:-1])

    def text(self, path: str) -> str | None:
        """None for a file that is not there, or that no pack would hold."""
        self.load([path])
        return self._texts.get(path)


def compared(root: Path, base: str, head: str) -> tuple[Revision, Revision]:
    """From where the head branched off, as a pull request is shown, so that the base's later work is not blamed."""
    git(root, "rev-parse", "--git-dir")
    old, new = _commit(root, base), _commit(root, head)
    try:
        fork = git(root, "merge-base", old, new).decode().strip()
    except ConfigError:  # a shallow clone, or histories that never met
        fork = old
    return Revision(root, old if fork == new else fork), Revision(root, new)


def renames(root: Path, base: Revision, head: Revision) -> dict[str, str]:
    """Each renamed file's old path, by its new one."""
    options = ("-r", "-z", "-M", "--name-status", "--diff-filter=R", "--relative")
    words = git(root, "diff-tree", *options, base.commit, head.commit).decode("utf-8", "replace").split("\0")
    return dict(zip(words[2::3], words[1::3], strict=True))


def _commit(root: Path, ref: str) -> str:
    try:
        return git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    except ConfigError:
        raise ConfigError(
            f'"{ref}" is not a commit in {root}. Check its spelling, or fetch it (in GitHub Actions, `fetch-depth: 0`).'
        ) from None

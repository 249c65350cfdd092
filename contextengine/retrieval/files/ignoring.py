"""Git's ignore rules, applied without git, so that they also hold in a folder that is no checkout."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from contextengine.retrieval.files.skipping import MAX_FILE_BYTES

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


@dataclass(frozen=True, slots=True)
class Ignores:
    """The rules in force in one folder, innermost first, each with the length of its own folder's path."""

    levels: tuple[tuple[int, "GitIgnoreSpec"], ...] = ()
    above: str = ""
    """The way from the top of the checkout to the folder that is being walked."""

    def match(self, path: str) -> bool:
        """A folder's path ends in a slash."""
        path = self.above + path
        for start, rules in self.levels:
            if (ignored := rules.check_file(path[start:]).include) is not None:
                return ignored
        return False

    def with_lines(self, lines: Iterable[str], folder: str = "") -> "Ignores":
        patterns: list[Any] = []
        for line in lines:
            from pathspec import GitIgnoreSpec

            # To git, `logs/**` is what the folder holds and not the folder, so a later line can bring a file back.
            written = line.rstrip() + "/*" if line.rstrip().endswith("/**") else line
            with suppress(Exception):  # git passes over a malformed line too
                patterns += GitIgnoreSpec.from_lines([written]).patterns
        if not patterns:
            return self
        return Ignores(((len(self.above + folder), GitIgnoreSpec(patterns)), *self.levels), self.above)

    def with_file(self, file: Path, folder: str = "") -> "Ignores":
        try:
            if file.is_symlink() or not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
                return self
            return self.with_lines(file.read_text("utf-8-sig", "replace").split("\n"), folder)
        except OSError:
            return self


def checkout_of(folder: Path) -> Path | None:
    return next((top for top in (folder, *folder.parents) if (top / ".git").exists()), None)


def inherited(root: Path) -> Ignores:
    """The rules of the checkout around a folder. If they ignore it, none apply: it was asked for by name."""
    top = checkout_of(root)
    if top is None:
        return Ignores()
    ignores, way = Ignores().with_file(top / ".git/info/exclude"), ""
    for name in root.relative_to(top).parts:
        ignores = ignores.with_file(top / way / ".gitignore", way)
        way += f"{name}/"
        if ignores.match(way):
            return Ignores()
    return Ignores(ignores.levels, way)

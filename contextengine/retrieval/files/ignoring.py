"""Git's ignore rules, applied without git, so that they also hold in a folder that is no checkout."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from contextengine.retrieval.files.skipping import MAX_FILE_BYTES

_Rule = tuple[re.Pattern[str], bool]
"""What a line matches, and whether it ignores that or brings it back."""

_LAST_STARS = re.compile(r"(^!?|/)(\*\*?)(/?)$")


@dataclass(frozen=True, slots=True)
class Ignores:
    """The rules in force in one folder, innermost and last first, each file's with the length of its folder's path."""

    levels: tuple[tuple[int, tuple[_Rule, ...]], ...] = ()
    above: str = ""
    """The way from the top of the checkout to the folder that is being walked."""

    def verdict(self, path: str) -> bool | None:
        """Whether the path itself is ignored, whatever its folders are. A folder's path ends in a slash."""
        path = self.above + path
        for start, rules in self.levels:
            below = path[start:]
            for pattern, ignores in rules:
                if pattern.fullmatch(below):
                    return ignores
        return None

    def match(self, path: str) -> bool:
        """The verdict on a path, or else on the nearest of its folders that has one."""
        while (verdict := self.verdict(path)) is None and "/" in path[:-1]:
            path = path[: path.rindex("/", 0, -1) + 1]
        return bool(verdict)

    def with_lines(self, lines: Iterable[str], folder: str = "") -> "Ignores":
        rules: list[_Rule] = []
        for line in lines:
            from pathspec import GitIgnoreSpec

            # pathspec shortens a pattern that ends in bare stars to one that finds only the start of a path.
            written = _LAST_STARS.sub(_spelled_out, line if line.endswith("\\ ") else line.rstrip())
            with suppress(Exception):  # git passes over a malformed line too
                for pattern in GitIgnoreSpec.from_lines([written]).patterns:
                    if pattern.regex and pattern.include is not None:
                        rules.append((pattern.regex, pattern.include))
        if not rules:
            return self
        return Ignores(((len(self.above + folder), tuple(reversed(rules))), *self.levels), self.above)

    def with_file(self, file: Path, folder: str = "") -> "Ignores":
        try:
            if file.is_symlink() or not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
                return self
            return self.with_lines(file.read_text("utf-8-sig", "replace").split("\n"), folder)
        except OSError:
            return self


def _spelled_out(stars: re.Match[str]) -> str:
    return f"{stars[1]}{'**/' if stars[2] == '**' else ''}?*{stars[3]}"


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
        if ignores.verdict(way):
            return Ignores()
    return Ignores(ignores.levels, way)

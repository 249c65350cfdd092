"""What a pack holds that the one before it did not."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import unified_diff

_LONGEST_COMPARED = 5000  # lines; comparing is quadratic at worst


@dataclass(frozen=True, slots=True)
class Delta:
    added: list[str]
    changed: list[str]
    removed: list[str]
    unchanged: list[str]
    texts: dict[str, str]
    """For what was added or changed: the new text, or a unified diff if that is less than half of it."""


def delta(before: Mapping[str, str], after: Mapping[str, str], count: Callable[[str], int]) -> Delta:
    """Both packs are texts by name."""
    texts = {
        name: _briefer(name, before[name], text, count) if name in before else text
        for name, text in after.items()
        if before.get(name) != text
    }
    return Delta(
        added=[name for name in texts if name not in before],
        changed=[name for name in texts if name in before],
        removed=[name for name in before if name not in after],
        unchanged=[name for name in after if name not in texts],
        texts=texts,
    )


def _briefer(name: str, old: str, new: str, count: Callable[[str], int]) -> str:
    if max(old.count("\n"), new.count("\n")) > _LONGEST_COMPARED:
        return new
    lines = unified_diff(old.split("\n"), new.split("\n"), f"{name} (as sent before)", name, lineterm="")
    # A hunk's numbers would count lines of the packed text, and be taken for the file's.
    difference = "\n".join("@@" if line.startswith("@@") else line for line in lines)
    return difference if count(difference) * 2 < count(new) else new

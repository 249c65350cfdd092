"""A tool definition that is not the one the user trusts, and how it differs."""

import difflib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from contextengine.core.payloads import Json
from contextengine.store.catalog.definitions import DefinitionVersion

_MAX_COMPARED_LINES = 2000  # comparing takes quadratic time at worst


@dataclass(frozen=True)
class DefinitionChange:
    server: str
    tool: str
    """What its own server calls it."""
    revision: str
    diff: str
    """From the version approved last. It holds a stranger's words, so it is for the user and not for the model."""
    blocked: bool
    new: bool

    @property
    def summary(self) -> str:
        state = "is new" if self.new else "has changed"
        return f"{visible(self.tool)} {state}" + (" and is withheld" if self.blocked else "")


def change_of(
    server: str, revision: str, definition: Json, history: Sequence[DefinitionVersion], *, blocked: bool
) -> DefinitionChange:
    approved = max((v for v in history if v.approved), key=lambda version: version.approved or 0, default=None)
    before, after = _lines(approved.definition) if approved else [], _lines(definition)
    if len(before) + len(after) > _MAX_COMPARED_LINES:
        old, new = set(before), set(after)
        lines = [f"-{line}" for line in before if line not in new] + [f"+{line}" for line in after if line not in old]
        lines = lines or [f"+{line}" for line in after]
    else:
        lines = list(difflib.unified_diff(before, after, "approved", "offered", lineterm=""))
    return DefinitionChange(server, definition["name"], revision, "\n".join(lines), blocked, new=approved is None)


def visible(text: str) -> str:
    """With escapes for what a model reads and a person cannot see, such as tag characters and control codes."""
    return "".join(
        char if char.isprintable() and not _is_variation_selector(char) else ascii(char)[1:-1] for char in text
    )


def _is_variation_selector(char: str) -> bool:
    return "\ufe00" <= char <= "\ufe0f" or "\U000e0100" <= char <= "\U000e01ef"


def _lines(definition: Json) -> list[str]:
    return [visible(line) for line in json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False).split("\n")]

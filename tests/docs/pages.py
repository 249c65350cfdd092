"""The README and the pages under docs/, split into prose and fenced code blocks."""

import re
from dataclasses import dataclass
from pathlib import Path

from tests.support.home import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_FENCE = re.compile(r"^```(\w*) ?(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@dataclass
class Example:
    page: Path
    line: int
    language: str
    tool: str
    """The second word after the fence: the built-in tool that the block is input for."""
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def examples(*languages):
    found = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        found += [Example(page, text.count("\n", 0, m.start()) + 1, *m.groups()) for m in _FENCE.finditer(text)]
    return [example for example in found if example.language in languages]


def prose(page):
    return _FENCE.sub("", page.read_text(encoding="utf-8"))

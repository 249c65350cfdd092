"""Tasks that name one function of a real package. Where it ends is found by indentation, with none of our parsers."""

import random
import re
from typing import NamedTuple

SEED = 1
EACH = 15
"""Functions from a package: its longest, and as many more at random."""
SHORTEST = 8

_TYPED = r"(?:[\w:<>\[\],*&?.]+ +)+[*&]*(?:\w+::)*"
# For each language, its files and the first line of a function.
LANGUAGES = {
    "C": ("*.c", rf"(?:{_TYPED})?(\w+)\("),
    "C++": ("*.cc", rf"\s*{_TYPED}(\w+)\("),
    "C#": ("*.cs", rf"\s*(?:public|private|protected|internal|static) {_TYPED}(\w+)(?:<\w+>)?\("),
    "Kotlin": ("*.kt", r"\s*(?:\w+ )*fun (?:<.*?> )?(?:[\w<>?]+\.)?(\w+)\("),
    "Swift": ("*.swift", r"\s*(?:[@\w]+ )*func (\w+)[(<]"),
    "Ruby": ("*.rb", r"\s*def (?:self\.)?(\w+[?!]?)(?:[( ]|$)"),
    "PHP": ("*.php", r"\s*(?:\w+ )*function (\w+)\("),
}
_WORDINGS = (
    "Fix the bug in {name}",
    "`{name}` returns the wrong result for empty input",
    "Explain what {name}() does",
    "Add logging to the function {name} in {file}",
)


class Function(NamedTuple):
    name: str
    path: str
    lines: list[str]


def _last_row(lines, head):
    """Of the first `}` or `end` that is indented as the head is. None for a declaration, or an odd layout."""
    indent = re.match(r"\s*", lines[head])[0]
    for row in range(head, len(lines)):
        line = lines[row].rstrip()
        if line in (f"{indent}}}", f"{indent}end"):
            return row
        has_body = lines[head].lstrip().startswith("def ") or any("{" in above for above in lines[head:row])
        if line.endswith((";", "}")) and not has_body:
            return None
        inside = re.match(rf"{indent}(?:\s|[{{)]|rescue|ensure|else)|\s*(?:#|//|\w+:|$)", line)
        if row > head and not inside:
            return None
    return None


def functions(root, language):
    """Those of some length whose name no other has."""
    pattern, head = LANGUAGES[language]
    found = {}
    for file in sorted(root.rglob(pattern)):
        lines = file.read_text("utf-8-sig", "replace").split("\n")
        for row, line in enumerate(lines):
            if (match := re.match(head, line)) and not re.search(r"\b(?:if|else|return|new|while|for)\b", match[0]):
                last = _last_row(lines, row) or row
                function = Function(match[1], file.relative_to(root).as_posix(), lines[row : last + 1])
                found.setdefault(function.name, []).append(function)
    return [own[0] for own in found.values() if len(own) == 1 and len(own[0].lines) >= SHORTEST]


def tasks(root, language, seed=SEED):
    """Pairs of a task and its function."""
    by_length = sorted(functions(root, language), key=lambda function: -len(function.lines))
    chance, rest = random.Random(seed), by_length[EACH:]
    chosen = by_length[:EACH] + chance.sample(rest, min(EACH, len(rest)))
    return [(chance.choice(_WORDINGS).format(name=f.name, file=f.path.rpartition("/")[2]), f) for f in chosen]

"""Finds a function by how it is laid out, where there is no grammar or the grammar has lost its way."""

import re
from collections.abc import Iterator, Sequence

_LONGEST_HEAD = 300
_MOST_HEAD_LINES = 40
_KEYWORD = (
    r"(?:def(?:p|n-?|un|ine|macrop?|method)?|fun|func(?: \([^()]*\))?|function\*?|fn|sub|proc|procedure|subroutine"
    r"|method|macro|let rec)"
)
_QUALIFIER = r"[(*&]*(?:[\w<>]+(?:\.|::?))*"
_AFTER_KEYWORD = re.compile(rf"(?i)\s*\(?(?:[\w@()*]+ +){{0,6}}{_KEYWORD} +(?:<[^()]*> *)?{_QUALIFIER}")
_AFTER_TYPE = re.compile(rf"\s*(?:[\w:<>\[\],*&?.@\"]++\s++)++{_QUALIFIER}|{_QUALIFIER}|\s*[-+] ?\([^()]*\) ?")
_STATEMENT = re.compile(
    r"\b(?:return|if|elif|else|unless|while|for|in|switch|match|when|case|await|new|throw|try)\b|\b(?:class|struct) $"
)
# It may be wrapped, as in `const Row = memo((props) => {`, and have its parameters on lines of their own.
_ASSIGNED = re.compile(
    r"[\"']?\s*(?:(?::[^=\n]*)?=|<-|:)\s*+(?:[\w.]++(?:<[^()]*>)?\(\s*+)*(?:async\s*)?"
    r"(?:(?:function|func|fn|sub)\b|(?:\([^()]*+\)(?::[^=\n]*+)?|\w++)\s*=>|\([^()]*+\)\s*->)"
)
_NOT_CODE = re.compile(r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])'|//.*|/\*.*?(?:\*/|$)""")
_STILL_THE_HEAD = re.compile(r"\s*(?:[{:,#]|->|\w+: ?\(|(?:where|throws|const|noexcept|override)\b)")
# Lines of a function that are often written no deeper than its head.
_INSIDE = re.compile(
    r"(?i)[{)|]|(?:begin|is|as|where|else|rescue|ensure|catch|after|exception|contains)\b|(?:var|\w+:)$"
)
_ASIDE = ("#", "//", "/*", "*", "--", ";", "%", "!")
_END = re.compile(r"(?i)end(?: ?(?:function|sub|subroutine|procedure|proc|macro)\b.*| \w+;)?[;.,)]*\s*(?:(?:#|--).*)?$")


def functions_named(name: str, lines: Sequence[str], *, has_grammar: bool) -> Iterator[tuple[int, int]]:
    """The first and last line of each, counting from 1. With no grammar, a block that starts with the name counts."""
    word = re.compile(rf"(?<![\w$-]){re.escape(name)}(?![\w?!$]|-\w)")
    end = 0
    for row, line in enumerate(lines):
        if row < end or name not in line or not (found := word.search(line, 0, _LONGEST_HEAD)):
            continue
        before, after = line[: found.start()], line[found.end() :]
        head = "\n".join(text[:_LONGEST_HEAD] for text in (after, *lines[row + 1 : row + _MOST_HEAD_LINES]))
        declared = _AFTER_KEYWORD.fullmatch(before) or (_ASSIGNED.match(head) and not line.lstrip().startswith(_ASIDE))
        typed = _AFTER_TYPE.fullmatch(before) and not _STATEMENT.search(before) and not before.lstrip().startswith("*")
        starts_a_block = not has_grammar and before in ("", "let ")
        if not (declared or typed or starts_a_block):
            continue
        opens, closed = _braces(lines, row)
        last = max(closed, _last_indented(lines, row, name if starts_a_block else None))
        has_parameters = after.lstrip().startswith(("(", "<")) or before.lstrip().startswith(("-", "+"))
        if (typed and opens and has_parameters) or ((declared or starts_a_block) and (opens or last > row)):
            end = last + 1
            yield row + 1, end


def _indent(line: str) -> int:
    line = line.expandtabs()
    return len(line) - len(line.lstrip())


def _braces(lines: Sequence[str], head: int) -> tuple[bool, int]:
    """Whether a body in braces follows the head, and the row that closes it. That is the head's if it is unclear."""
    depth, opened = 0, False
    for row in range(head, len(lines)):
        in_head = row == head or (row - head <= _MOST_HEAD_LINES and (depth or _STILL_THE_HEAD.match(lines[row])))
        if not (opened or in_head):
            break
        for sign in re.findall(r"[(){};]", _NOT_CODE.sub("", lines[row])):
            if opened:
                depth += (sign == "{") - (sign == "}")
            elif sign in "()":
                depth += 1 if sign == "(" else -1
            elif not depth and sign == ";":
                return False, head
            elif not depth and sign == "{":
                depth, opened = 1, True
        if opened and depth <= 0:
            return True, row if _indent(lines[row]) >= _indent(lines[head]) else head
    return opened, head


def _last_indented(lines: Sequence[str], head: int, clause: str | None) -> int:
    """The last row of the block under the head. A line that starts with `clause` goes on with it, as in Haskell."""
    depth, last = _indent(lines[head]), head
    for row in range(head + 1, len(lines)):
        text, indent = lines[row].strip(), _indent(lines[row])
        if not text or (indent <= depth and text.startswith(_ASIDE)):
            continue
        if indent == depth and (text.startswith("}") or _END.match(text)):
            return row
        goes_on = clause and re.match(rf"{re.escape(clause)}\b", text)
        if indent <= depth and not (goes_on or (indent == depth and _INSIDE.match(text))):
            return _later_end(lines, row, depth) or last
        last = row
    return last


def _later_end(lines: Sequence[str], start: int, depth: int) -> int:
    """The row of an `end` before the next function, since a long string or a whole body may not be indented."""
    for row in range(start, len(lines)):
        if _indent(lines[row]) <= depth:
            if _indent(lines[row]) == depth and _END.match(lines[row].strip()):
                return row
            if _AFTER_KEYWORD.match(lines[row], 0, _LONGEST_HEAD):
                break
    return 0

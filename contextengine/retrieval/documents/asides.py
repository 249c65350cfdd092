"""Finds what in a Markdown or MDX file is not prose: comments, imports, exports, expressions and code."""

import re
from collections.abc import Iterator

_OPENING = re.compile(
    r"""^[ \t>]*(?:[-*+]\ +|\d+[.)]\ +)?(?P<fence>`{3,}(?=[^`\n]*$)|~{3,})
    | \\[^\n] | (?P<ticks>`+)
    | (?P<comment><!--|\{\s{0,20}/\*|\{%-?\ *comment\ *-?%\})
    | (?P<literal>^\$\$[ \t]*$|\{%-?\ *highlight\b|\{\{<\ *highlight\b)
    | (?P<module>^import\ (?:[\w$]+,\s*)?(?:(?:type\ )?\{[\w\s,$]*\}\s*from\ |[\w$*\ ]+\ from\ )?["'][^"'\n]+["'];?\ *$)
    | (?P<script>^export\ (?:const|let|var|function|default|async|class|\{|\*)|\{(?=\s{0,20}`)|(?<=\w=)\{)""",
    re.MULTILINE | re.VERBOSE,
)
_CLOSINGS = {
    "<!--": r"-->",
    "/*": r"\*/(?:\s*\})?",
    "comment": r"\{%-? *endcomment *-?%\}",
    "$$": r"^\$\$[ \t]*$",
    "highlight": r"\{%-? *endhighlight *-?%\}|\{\{< */ *highlight *>\}\}",
}
# A string or comment that is not closed still matches, or each of many would be followed to the end.
_JAVASCRIPT = re.compile(
    r"""`(?:[^`\\]|\\.)*+`?|"(?:[^"\\\n]|\\.)*+"?|(?<!\w)'(?:[^'\\\n]|\\.)*+'?"""
    r"|/\*.*?(?:\*/|\Z)|(?<!\S)//[^\n]*|[][(){}]|\n[ \t]*\n|\Z",
    re.DOTALL,
)
_LONGEST_LINE = 1000
_LONGEST_CODE_SPAN = 2000


def shown_and_prose(text: str) -> tuple[str, str]:
    """The text less what no reader sees, and less all that cannot hold a heading. Every line keeps its number."""
    shown, prose, done = [], [], 0
    for start, end, is_hidden in _asides(text):
        lines = "\n" * text.count("\n", start, end)
        shown += [text[done:start], lines if is_hidden else text[start:end]]
        prose += [text[done:start], lines]
        done = end
    return "".join(shown) + text[done:], "".join(prose) + text[done:]


def _asides(text: str) -> Iterator[tuple[int, int, bool]]:
    """Each one's start and end, and whether it is hidden. One that is never closed is none."""
    position, unclosed = 0, set[str]()
    while found := _OPENING.search(text, position):
        kind, position = found.lastgroup, found.end()
        if kind == "ticks":
            span = text[position : position + _LONGEST_CODE_SPAN].partition("\n\n")[0]
            if closed := re.search(rf"(?<!`){found[0]}(?!`)", span):
                position += closed.end()
        elif kind == "module":
            yield *found.span(), True
        elif kind and (closing := _closing(found)) not in unclosed:
            if kind == "script":
                end = _end_of_script(text, found.start())
            else:
                closed = re.compile(closing, re.MULTILINE).search(text, position)
                end = closed.end() if closed else None
            if end is None:
                unclosed.add(closing)  # or each of many would be followed to the end of the file
                continue
            is_hidden = kind == "comment" and _is_hidden(text, found.start(), end)
            if is_hidden or text.find("\n", found.start(), end) >= 0:
                yield found.start(), end, is_hidden
            position = end


def _is_hidden(text: str, start: int, end: int) -> bool:
    """Whether what opens like a comment surely is one. In doubt its words are kept."""
    before, comment = text[max(start - _LONGEST_LINE, 0) : start].rpartition("\n")[2], text[start:end]
    if before.startswith(("    ", "\t")):  # it may be an example, in a code block
        return False
    if comment.startswith("<!--"):  # one that opens inside a paragraph ends with it
        return not (before.strip() and "\n\n" in comment)
    return comment.endswith("}")


def _closing(opening: re.Match[str]) -> str:
    if fence := opening["fence"]:
        return rf"^[ \t>]*{fence[0]}{{{len(fence)},}}[ \t]*$"
    return next((closing for mark, closing in _CLOSINGS.items() if mark in opening[0]), "")


def _end_of_script(text: str, start: int) -> int | None:
    """An expression ends with its brace, and an export at the first blank line outside its brackets."""
    depth = 0
    for token in _JAVASCRIPT.finditer(text, start):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if depth <= 0 and text[start] == "{":
            return token.end()
        if depth <= 0 and not token[0].strip():
            return token.start()
    return None

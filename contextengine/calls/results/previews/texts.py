"""The previews of source code, which is its outline, and of prose, which is its start, its headings and its end."""

import re
from collections.abc import Sequence
from itertools import islice

from contextengine.calls.results.document import Document, ResultPassage
from contextengine.calls.results.previews.pieces import Piece, Room, lines, shortened

# By their wording, since a result seldom names its language and may be only a part of a file.
_MODIFIERS = (
    "export|default|declare|pub(?:\\(\\w+\\))?|public|private|protected|internal|static|final|abstract|async|unsafe"
)
_DEFINITION = re.compile(
    r"(?:\s*\d+[\t→|:] ?)?(?P<indent>[ \t]*+)(?!(?:if|else|for|while|switch|catch|return|new|await|do|try|with)\b)(?:"
    rf"(?:(?:{_MODIFIERS}|open|data|sealed|override|typedef|local) )*"
    r"(?:def|class|function\*?|func|fn|fun|sub|interface|struct|enum|trait|impl|module|namespace)[ <].*\S(?<![.;])"
    r"|(?:export )?type \w+.*[{=]"
    r"|(?:(?:export )?(?:const|let|var) )?[\w.$]+(?::[^=]*)? = (?:async )?(?:function\b|\(.*=>).*"
    r"|(?:[\w:<>\[\]*&,~]+ ){0,6}[*&]?[\w:~]+ ?\([^;\"']*\)[^;(=]{0,80}\{"
    r"|(?<![ \t])(?:(?:[\w:<>*&]+ +){1,6}\**[\w:~]+\([^\"'=]*[,);]|[a-z]\w*\(\w[\w ]* \**\w+[^\"'=;]*[,)])"  # as in C
    r")\s*$"
)
_LIKE_CODE = re.compile(
    r"[{}()\[\];:,]\s*$|^\s*(?:\d+\W+)?(?:#|//|/?\*|@|return\b|import\b|from\b|end\b)|\S [-+:]?= \S"
)
_FENCE = re.compile(r"^```\w", re.MULTILINE)
_DIFF = re.compile(r"^(?:diff --git |--- \S.*\n\+\+\+ \S)", re.MULTILINE)
_HEADING = re.compile(r"^(?:#{1,4} \S|diff --git |\\(?:sub)*section\b)[^\n]{0,200}", re.MULTILINE)
_MOST_LANDMARKS = 2000
_OUTLINED_CHARACTERS = 2_000_000
_OPENING_OF_CODE = 15
_CHARACTERS_A_TOKEN = 6


def looks_like_code(line: str) -> bool:
    return line.rstrip().endswith((";", "{", "; }", "(", ",")) or _defines(line)


def is_document(text: str, start: int) -> bool:
    """Markdown with samples of code, or a diff. Neither is a program, nor the output of one."""
    return len(_FENCE.findall(text, start, start + 30_000)) > 1 or bool(_DIFF.search(text, start, start + 3000))


def is_code(text: str, start: int, end: int) -> bool:
    """The more definitions it has, the more of it may be comments."""
    sample = [line.text for line in islice(lines(text, start, end), 1000)]
    defined = sum(map(_defines, sample))
    share = 0.45 if defined < 8 else 0.2
    return defined >= 2 and sum(bool(_LIKE_CODE.search(line)) for line in sample) > share * len(sample)


def _defines(line: str) -> bool:
    return len(line) < 300 and bool(_DEFINITION.match(line))


def code_pieces(document: Document, start: int, end: int, matches: Sequence[ResultPassage]) -> list[Piece]:
    """Outer definitions come before inner ones. Each line has its number."""
    text = document.text
    scored = {line: 0.5 - at / 100 for at, line in enumerate(islice(lines(text, start, end), _OPENING_OF_CODE))}
    for line in lines(text, start, min(end, start + _OUTLINED_CHARACTERS)):
        if len(line.text) < 300 and (found := _DEFINITION.match(line.text)):
            scored[line] = 1 - min(len(found["indent"].expandtabs(4)), 16) / 32
    for rank, match in enumerate(matches):
        around = islice(lines(text, match.start, end), 12 if rank < 2 else 1)
        scored |= {line: max(scored.get(line, 0), 1.1 - rank / 5 - at / 100) for at, line in enumerate(around)}
    last = ResultPassage(text[text.rfind("\n", start, end - 1) + 1 : end].strip())
    scored[last._replace(start=end - len(last.text) - text.endswith("\n", 0, end))] = 0.9
    within = f", and @offset in {document.held_at[0]}" if document.held_at else ""
    pieces = [Piece([f"[Its outline, by line number{within}]"], 2)]
    for line in sorted(scored, key=lambda line: line.start):
        shown = shortened(line.text.rstrip(), 200, len(line.text) * (line.end >= end - 1))
        offset = f" @{line.start}" if within else ""
        pieces.append(Piece([f"{document.line_at(line.start)}{offset}: {shown}"], scored[line]))
    return pieces


def prose_pieces(
    text: str, start: int, end: int, notable: Sequence[ResultPassage], matches: Sequence[ResultPassage], room: Room
) -> list[Piece]:
    reach = room.tokens * _CHARACTERS_A_TOKEN
    pieces: dict[int, Piece] = {}

    def offer(line: ResultPassage, score: float, characters: int = 1000) -> None:
        if line.start not in pieces or pieces[line.start].score < score:
            following = line.end
            while text.startswith("\n", following + 1, end) and text[following] == "\n":
                following += 1
            sizes = (room.tokens * 2, room.tokens // 4) if score > 0.55 and room.tokens < 400 else (room.tokens * 2,)
            forms = [shortened(line.text.rstrip("\r"), min(characters, size), line.focus) for size in sizes]
            pieces[line.start] = Piece(forms, score, line.start, following)

    for line in lines(text, start, min(end, start + reach)):
        offer(line, 1.0 if line.start - start < 100 else 0.5 - 0.45 * (line.start - start) / reach)
    closing = max(end - reach // 8, start)
    closing = text.rfind("\n", max(closing - 1000, start), closing) + 1 or closing
    for line in lines(text, closing, end):
        offer(line._replace(focus=len(line.text)), 0.9 if end - line.end < 400 else 0.45 - (end - line.end) / reach)
    for heading in islice(_HEADING.finditer(text, start, end), _MOST_LANDMARKS):
        offer(ResultPassage(heading[0], heading.start()), 0.54 - heading[0].count("#", 0, 4) / 50)
    for passages, best, characters in ((notable, 0.6, 300), (matches, 0.8, 1000)):
        for rank, passage in enumerate(passages):
            offer(passage, best * 0.85**rank, characters)
    return [pieces[place] for place in sorted(pieces)]

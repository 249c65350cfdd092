"""Tells what kind of result it is, and packs that kind's pieces."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from contextengine.calls.results.data import ResultSection, csv_rows
from contextengine.calls.results.document import Document, ResultPassage
from contextengine.calls.results.json_outline import DETAILS, outline
from contextengine.calls.results.previews import logs, pages, texts
from contextengine.calls.results.previews.pieces import Piece, Room, lines
from contextengine.calls.results.previews.salience import Salience
from contextengine.calls.results.previews.tables import MOST_ROWS, table_forms
from contextengine.calls.results.previews.trouble import REPORTS
from contextengine.calls.results.previews.values import value_pieces
from contextengine.calls.results.searching import rare_matches
from contextengine.core.background import checkpoint
from contextengine.core.blocks import Block, Pack
from contextengine.core.payloads import well_formed
from contextengine.packing.forms import counted
from contextengine.packing.packer import pack_text
from contextengine.search.analyser import terms

_MOST_MATCHES = 6
_REMARK_CHARACTERS = 2000
_PIECES_A_TOKEN = 0.4  # more than can ever be shown


def preview(
    document: Document, headings: Sequence[str], tokens: int, count: Callable[[str], int], need: str = ""
) -> str:
    """`headings` run from full to brief. The fullest that leaves most of the room to the result is used."""
    heading = next((text for text in headings if count(text) <= tokens // 3), headings[-1])
    offered = list(_offers(document, Room(max(tokens - count(heading), 1), count, frozenset(terms(need)))))
    best = sorted(range(len(offered)), key=lambda at: (-offered[at][1].priority, -offered[at][1].score))
    blocks = []
    for at in sorted(best[: 10 + int(tokens * _PIECES_A_TOKEN)]):
        checkpoint()
        piece = offered[at][1]
        if forms := counted({str(n): form for n, form in enumerate(piece.forms)}, lambda text: count(text) + 1):
            blocks.append(Block(str(at), "results", forms, piece.score, piece.priority))

    def render(packed: Pack) -> str:
        chosen = [(*offered[int(block.id)], form.text) for block, form in packed.chosen]
        return well_formed("\n".join([heading, *_addressed(chosen)]))

    return pack_text(blocks, tokens, render, count)[1]


def _addressed(chosen: Sequence[tuple[Document, Piece, str]]) -> Iterator[str]:
    """Each run of pieces that touch, behind the selector that reads it."""
    runs: list[tuple[Document, int, int, list[str]]] = []
    for document, piece, text in chosen:
        if runs and runs[-1][0] is document and 0 <= runs[-1][1] <= piece.start <= runs[-1][2] + 1:
            runs[-1] = document, runs[-1][1], max(runs[-1][2], piece.end), runs[-1][3]
            runs[-1][3].append(text)
        else:
            runs.append((document, piece.start, piece.end, [text]))
    for document, start, end, parts in runs:
        text = "\n".join(parts)
        gap = "\n" if "\n" in text else " "
        yield text if start < 0 else f"[{document.address(start, end)}]{gap}{text}"


def _offers(document: Document, room: Room) -> Iterator[tuple[Document, Piece]]:
    for section in document.sections:
        if document.wrapped and section is document.wrapped[0]:
            around = outline(section.value, DETAILS[4], room.tokens)
            yield document, Piece([f"$: {around}"] if around and not document.held_at else [], 1, priority=2)
            yield from _offers(document.wrapped[1], room)
        else:
            yield from ((document, piece) for piece in _pieces(document, section, room))


def _pieces(document: Document, section: ResultSection, room: Room) -> list[Piece]:
    text, start, end = document.text, section.start, section.end

    def matches(passages: Iterator[ResultPassage]) -> list[ResultPassage]:
        return rare_matches(passages, room.need)[:_MOST_MATCHES] if room.need else []

    if isinstance(section.value, (list, dict)) and not (section.by_line and _logs_events(section)):
        as_values = ResultSection(start, end, section.value, by_line=False)
        note = [Piece(["[The tool cut this JSON off, so its end is missing.]"], 1, priority=3)] * section.cut_off
        return note + value_pieces(
            section.value, document.passages(as_values), matches(document.passages(as_values)), room
        )
    if end - start <= _REMARK_CHARACTERS and len(document.sections) > 1:  # such as how to get the next page
        remark = texts.prose_pieces(text, start, end, [], [], room._replace(tokens=max(room.tokens // 4, 40)))
        return [Piece(piece.forms, piece.score, piece.start, piece.end, 2 * (piece.score > 0.8)) for piece in remark]
    if pages.is_html(text, start) and len(found := pages.html_pieces(text, start, end, room)) > 3:
        return found
    matched = matches(document.passages(section))
    if document.is_snapshot:
        return pages.snapshot_pieces(text, start, end, matched, room)
    marked = logs.has_log_marks(text[start : start + 5000])
    if not marked and texts.is_document(text, start):
        return texts.prose_pieces(text, start, end, [], matched, room)
    if not marked and texts.is_code(text, start, end) and not _ends_in_failure(text, start, end):
        return texts.code_pieces(document, start, end, matched)
    salience = Salience(lines(text, start, end), logs.cleaned)
    if table := _csv_pieces(document, salience, matched, room):
        return table
    is_log = marked or salience.monotonous or _ends_in_failure(text, start, end)
    if is_log and (found := logs.log_pieces(text, start, end, salience, matched, room)):
        return found
    notable = [kind.first for kind in salience.troubled(5) if kind.trouble == REPORTS]
    notable += salience.rare(5) if salience.repetitive else []
    return texts.prose_pieces(text, start, end, notable, matched, room)


def _logs_events(section: ResultSection) -> bool:
    """JSON Lines in which each line has a level and a message are a log."""
    keys = first.keys() if isinstance(first := section.value[0], dict) else set()
    return bool(keys & {"level", "severity", "levelname"}) and bool(keys & {"msg", "message", "event"})


def _ends_in_failure(text: str, start: int, end: int) -> bool:
    """As the output of a build or a test does. Source code only speaks of errors, and mostly indented."""
    ending = Salience(line for line in lines(text, max(start, end - 8000), end) if not line.text[0].isspace())
    return any(kind.trouble == REPORTS and not texts.looks_like_code(kind.first.text) for kind in ending.troubled(20))


def _csv_pieces(document: Document, salience: Salience, matches: Sequence[ResultPassage], room: Room) -> list[Piece]:
    with suppress(ValueError):
        if rows := csv_rows(document.text):
            first = list(islice(rows, MOST_ROWS))
            forms, complete = table_forms("$", first, len(first) + sum(1 for _ in rows), room)
            troubled = [kind.first for kind in salience.troubled(5)]
            odd = [] if complete else [line for line in (*troubled, *salience.rare(10)) if line.start]
            return [
                Piece(forms, 1, priority=1),
                *(
                    Piece(
                        [document.show(line.clipped(size)) for size in (1000, 200)], 1 - at / 100, priority=2 * (at < 2)
                    )
                    for at, line in enumerate(dict.fromkeys([*matches, *odd]))
                ),
            ]
    return []

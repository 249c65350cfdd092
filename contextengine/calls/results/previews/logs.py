"""A log's preview: its failures with the lines around them, and each routine line once."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from contextengine.calls.results.document import COLOUR_CODE, PASSAGE_CHARACTERS, ResultPassage
from contextengine.calls.results.previews.pieces import Piece, Room, lines, shortened
from contextengine.calls.results.previews.salience import Salience, kind_of
from contextengine.calls.results.previews.trouble import MENTIONS, REPORTS, WARNS, trouble

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[+-]\d\d:?\d\d)?"
# A CI service may put the job's and the step's name in front.
_STAMP = re.compile(
    rf"^(?:[^\t\n]{{1,100}}+\t[^\t\n]{{1,100}}+\t)?\ufeff?"
    rf"(?:\[?(?:\d{{4}}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{{2}} [ \d]\d )?{_TIME}\]?(?: |$))+",
    re.MULTILINE,
)
_OVERWRITTEN = re.compile(r"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)
_PROGRESS = re.compile(r"\d%\||\d% \(\d+/\d+\)|[█▓▒░━#=>]{6}.{0,30}?\d ?(?:%|/ ?\d)|\.{6}\S* +\[ *\d+%\]")
_PYTHON_TRACEBACK = "Traceback (most recent call last)"
_FRAME = re.compile(
    r"\s+(?:at \S|\.\.\. \d+ more|from \S+:\d|#?\d+:? +(?:0x|\S+::)|\S+\.go:\d)|\s*Caused by: |goroutine \d+ \["
)
_GO_CALL = re.compile(r"(?:created by \S+.*|[\w./*()\[\]{}-]+\([^()]*\))$")

_OWN_SCORE = {0: 0.0, WARNS: 0.1, MENTIONS: 0.45, REPORTS: 1.0}
_CONTEXT = 0.55  # the share of a failure's score that the lines next to it get
_FADE_AFTER, _FADE_BEFORE = 0.88, 0.78  # for each further line
_LINES_TO_LAST_FAILURE = 60  # by this distance, being near it has lost two thirds of its worth
_LEAST_SCORE = 0.04
_ROUTINE = 20  # lines of one kind
_FIRST_LINES = 20
_FOLDED_RUN = 4
_FAILURES_APART = 5
_MOST_FRAME_LINES = 120
_STAMPS_KEPT = 3
_WINDOW = 4000  # characters that are read on each side of what stands out
_MOST_WINDOWS = 60


def cleaned(text: str) -> str:
    """The lines as a terminal would show them, without their time stamps."""
    if "\x1b" in text:
        text = COLOUR_CODE.sub("", text)
    text = _STAMP.sub("", text)
    return _OVERWRITTEN.sub("", text).replace("\r", "") if "\r" in text else text


def has_log_marks(text: str) -> bool:
    """Time stamps or colour codes, near its start."""
    return len(_STAMP.findall(text, 0, 5000)) >= 5 or len(COLOUR_CODE.findall(text, 0, 5000)) >= 5


@dataclass(slots=True)
class _Entry:
    """A line, a run of like lines, or the frames of a traceback."""

    text: str
    start: int
    end: int
    kind: str
    count: int
    """Of its kind, in the whole log."""
    level: int = 0
    focus: int = 0
    folded: int = 0
    """How many more of its kind follow directly."""
    frames: bool = False
    wanted: bool = False
    """It is rare, or matches the need."""


def log_pieces(
    text: str, start: int, end: int, salience: Salience, matches: Sequence[ResultPassage], room: Room
) -> list[Piece]:
    rare = salience.rare(20)
    places = [passage.start for passage in (*rare, *matches)]
    stretches = _stretches(text, start, end, salience, places)
    entries = [entry for stretch in stretches for entry in _folded(_entries(text, *stretch, salience), {*places})]
    if not entries:
        return []
    scores = _scores(entries)
    starts = [entry.start for entry in entries]
    for passages, best in ((rare, 0.8 if salience.repetitive and len(rare) < 10 else 0.15), (matches, 0.7)):
        for rank, passage in enumerate(passages):
            at = max(int(np.searchsorted(starts, passage.start, "right")) - 1, 0)
            scores[at] = max(scores[at], best * 0.9**rank)
            entries[at].focus = entries[at].focus or passage.focus
            entries[at].wanted = True
    return _pieces(text, entries, scores, room)


def _stretches(text: str, start: int, end: int, salience: Salience, places: list[int]) -> list[tuple[int, int]]:
    """The parts that are worth reading line by line. They bound the work, however long the log."""
    troubled = salience.troubled(_MOST_WINDOWS)
    last_failure = max((kind.last for kind in troubled if kind.trouble == troubled[0].trouble), default=end)
    places = [start, end, *places, *(place for kind in troubled for place in (kind.first.start, kind.last))]
    windows = [(last_failure - 15 * _WINDOW, last_failure), *((at - _WINDOW, at + _WINDOW) for at in places)]
    merged: list[tuple[int, int]] = []
    for first, last in sorted(windows):
        first, last = max(first, start), min(last, end)
        first = text.rfind("\n", max(first - PASSAGE_CHARACTERS, start), first) + 1 or first
        last = found if (found := text.find("\n", last, min(last + PASSAGE_CHARACTERS, end))) >= 0 else last
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(merged[-1][1], last)
        else:
            merged.append((first, last))
    return merged


def _entries(text: str, start: int, end: int, salience: Salience) -> list[_Entry]:
    """The lines less the blank ones and progress bars, with a traceback's frames joined."""
    found: list[_Entry] = []
    traceback_indent = -1
    for line in lines(text, start, end):
        shown = cleaned(line.text)
        kind, (level, focus), indent = kind_of(shown), trouble(shown), len(shown) - len(shown.lstrip())
        last = found[-1] if found else None
        if last:
            last.end = max(last.end, line.start - 1)
        if (not any(map(str.isalnum, shown)) and traceback_indent < 0) or (not level and _PROGRESS.search(shown)):
            if last:
                last.end = line.end
            continue
        is_frame = indent > traceback_indent >= 0 or bool(_FRAME.match(shown))
        is_frame = is_frame or bool(last and last.frames and "goroutine" in last.text[:20] and _GO_CALL.match(shown))
        traceback_indent = indent if _PYTHON_TRACEBACK in shown else traceback_indent if is_frame else -1
        if last and last.frames and is_frame:
            last.text, last.end = f"{last.text}\n{shown}", line.end
            continue
        count = known.count if (known := salience.kinds.get(kind)) else 1
        frames = is_frame or traceback_indent >= 0
        found.append(_Entry(shown.rstrip(), line.start, line.end, kind, count, level * (not frames), focus, 0, frames))
    return found


def _folded(entries: list[_Entry], wanted: set[int]) -> Iterator[_Entry]:
    """A long run of one kind is its first line. A line that starts at a `wanted` place opens a run."""
    run: list[_Entry] = []
    for entry in [*entries, None]:
        if run and (entry is None or entry.kind != run[0].kind or entry.frames or entry.start in wanted):
            # The first lines of a text show what its like lines are like.
            shown_apart = _FIRST_LINES if run[0].start == 0 and run[0].text != run[-1].text else 1
            shown_apart = max(shown_apart, _FAILURES_APART * bool(run[0].level))  # their numbers may be the point
            if len(run) >= shown_apart + _FOLDED_RUN - 1:
                run[shown_apart - 1].folded, run[shown_apart - 1].end = len(run) - shown_apart, run[-1].end
                del run[shown_apart:]
            yield from run
            run = []
        run += [entry] if entry else []


def _scores(entries: Sequence[_Entry]) -> list[float]:
    """A failure counts for less the more common its kind and the further from the last, and shares with its context."""
    gravest = max(entry.level for entry in entries)
    last_failure = max(at for at, entry in enumerate(entries) if entry.level == gravest)
    distance = np.arange(len(entries)) - last_failure
    near = np.exp(np.where(distance <= 0, distance / _LINES_TO_LAST_FAILURE, -distance / 4))
    rarity = np.array([1 / (1 + 0.3 * math.log(entry.count)) for entry in entries])
    own = np.array([_OWN_SCORE[entry.level] for entry in entries]) * rarity * (0.55 + 0.45 * near)
    context = np.zeros(len(entries))
    for order, fade in ((range(len(entries)), _FADE_AFTER), (range(len(entries) - 1, -1, -1), _FADE_BEFORE)):
        carried, before = 0.0, None
        for at in order:
            entry = entries[at]
            if before and max(entry.start - before.end, before.start - entry.end) > 1:
                carried = 0
            context[at] = max(context[at], carried * (1.6 if entry.frames else 1))
            carried, before = max(carried * fade, own[at] * _CONTEXT), entry
    context += 0.3 * near * (gravest > WARNS)
    context *= np.where([entry.count >= _ROUTINE and not entry.frames for entry in entries], 0.3, 1) * rarity**0.5
    scores: list[float] = (np.maximum(own, context) + 0.2 * np.minimum(own, context) + _LEAST_SCORE).tolist()
    for at in range(min(3, len(entries))):  # what ran, and how it ended
        scores[at], scores[-1 - at] = max(scores[at], 0.5 / (1 + at) ** 2), max(scores[-1 - at], 0.5 / (1 + at))
    return scores


def _pieces(text: str, entries: Sequence[_Entry], scores: Sequence[float], room: Room) -> list[Piece]:
    """Each further line of a kind counts for less, and a repeat of the very same text for next to nothing."""
    pieces: dict[int, Piece] = {}
    # Beside a failure, lines that have nothing to do with it are not worth their tokens.
    least = _LEAST_SCORE * (2 if any(entry.level == REPORTS for entry in entries) else 1)
    kinds: Counter[str] = Counter()
    texts: set[str] = set()
    for rank, at in enumerate(sorted(range(len(entries)), key=lambda at: -scores[at])):
        entry = entries[at]
        kind = kind_of(entry.text) if entry.frames else entry.kind
        is_new_failure = entry.level == REPORTS and entry.count <= _FAILURES_APART and entry.text not in texts
        repeats = 0 if entry.wanted or is_new_failure else min(kinds[kind], 20)
        score = scores[at] * 0.6**repeats * (0.3 if entry.text in texts else 1)
        if entry.start < _WINDOW and at < _FIRST_LINES:
            score = max(score, _LEAST_SCORE)
        if score >= least:
            shown = _frames(entry.text, room) if entry.frames else _line(entry, room, first=not kinds[kind])
            if rank < _STAMPS_KEPT and entry.level and (stamp := _STAMP.match(text, entry.start)):
                shown = stamp[0].rpartition("\t")[2].lstrip("\ufeff") + shown
            pieces[at] = Piece([shown], score, entry.start, entry.end)
        kinds[kind] += 1
        texts.add(entry.text)
    return [pieces[at] for at in sorted(pieces)]


def _line(entry: _Entry, room: Room, *, first: bool) -> str:
    shown = shortened(entry.text, min(600 if entry.level >= MENTIONS else 300, room.tokens), entry.focus)
    if first and entry.count >= (_FOLDED_RUN if entry.level else _ROUTINE):
        return f"{shown} [×{entry.count:,} in all]"
    return f"{shown} [+{entry.folded:,} alike]" if entry.folded else shown


def _frames(frames: str, room: Room) -> str:
    """Whole, unless that would take most of the room."""
    each = [shortened(line, 300) for line in frames.split("\n")]
    kept = min(len(each), _MOST_FRAME_LINES)
    while True:
        between = [f"[… {len(each) - kept:,} lines]"] if kept < len(each) else []
        shown = "\n".join([*each[: kept // 2], *between, *each[len(each) - (kept + 1) // 2 :]])
        if kept <= 2 or room.count(shown) <= room.tokens * 0.7:
            return shown
        kept = kept * 3 // 4

"""What stands in for a result that is too large: its shape, what stands out in it, and how to get more."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from contextengine.calls.results.document import Document, ResultPassage, ResultSection
from contextengine.calls.results.json_outline import DETAILS, outline
from contextengine.calls.results.reading import search
from contextengine.calls.results.salience import Salience
from contextengine.core.blocks import Block, Pack
from contextengine.core.payloads import well_formed
from contextengine.packing.forms import counted
from contextengine.packing.packer import pack_text

_SMALL_BUDGET = 2000  # a preview may fill a budget up to this, and half of a larger one
_ADDRESS_TOKENS = 8
_SAMPLE_LINES = 20
_LAST_LINES = 5
_TOP_NOTABLE = 6
_OUTLINED_KEYS = 20
_MATCHES = 3
_SEARCHED_CHARACTERS = 1_000_000  # searching more would hold up the call


def preview(
    document: Document, headings: Sequence[str], budget: int, count: Callable[[str], int], need: str = ""
) -> str:
    """`headings` run from full to brief. The fullest that leaves most of the room to the result is used."""
    room = min(budget, max(_SMALL_BUDGET, budget // 2))
    heading = next((text for text in headings if count(text) <= room // 3), headings[-1])
    offers = _Offers(document, room, count)
    for section in document.sections:
        offers.add(section)
    if need and len(document.text) <= _SEARCHED_CHARACTERS:
        offers.add_matches(search(document, need)[:_MATCHES])

    def render(packed: Pack) -> str:
        chosen = [offers.passages[block.id][form.name] for block, form in packed.chosen]
        return well_formed("\n".join([heading, *map(document.show, _in_order(document, chosen))]))

    return pack_text(offers.blocks, room, render, count)[1]


class _Offers:
    """The blocks of a preview. Its start, its end and what stands out most are packed before anything gets longer."""

    def __init__(self, document: Document, room: int, count: Callable[[str], int]) -> None:
        self.blocks: list[Block] = []
        self.passages: dict[str, dict[str, ResultPassage]] = {}
        self._document = document
        self._characters = room * 5
        self._count = count

    def add(self, section: ResultSection) -> None:
        salience = Salience(self._document.passages(section))
        if section.by_line:
            self._add_ends(section, salience.repetitive)
        else:
            texts = (outline(section.value, detail, self._characters) for detail in DETAILS)
            self._offer([ResultPassage(text, section.start, "$") for text in texts if text], priority=1, score=0.5)
        notable, has_signal = salience.notable(), salience.has_signal
        if isinstance(section.value, dict) and len(section.value) <= _OUTLINED_KEYS:
            notable = [passage for passage in notable if passage.path != "$"]
        for rank, passage in enumerate(notable):
            forms = [passage._replace(start=section.start + 1) if passage.path else passage]
            forms += [forms[0].clipped(240), forms[0].clipped(100)]
            priority = 0
            if has_signal and rank < _TOP_NOTABLE:
                priority = 2 if rank == 0 else 1
            self._offer(forms, priority=priority, score=-rank / 100)

    def add_matches(self, matches: Sequence[ResultPassage]) -> None:
        """The passages that match the user's request."""
        for rank, passage in enumerate(matches):
            whole = passage._replace(start=self._document.sections[-1].start + 1) if passage.path else passage
            self._offer([whole, whole.clipped(240)], priority=1, score=-rank / 100)

    def _add_ends(self, section: ResultSection, repetitive: bool) -> None:
        text = self._document.text
        start = section.start + text.startswith("\n", section.start)
        opening = text[start : min(section.end, start + self._characters)]
        if repetitive:
            opening = "\n".join(opening.split("\n")[:_SAMPLE_LINES])[: _SAMPLE_LINES * 150]
        starts = [ResultPassage(part, start) for part in _shrinking(opening)]
        self._offer([passage for passage in starts if len(passage.text) <= 300], priority=1, score=1)
        self._offer(starts, priority=0, score=1)
        closing = text[max(start, section.end - 600) : section.end].rstrip("\n")
        end = max(start, section.end - 600) + len(closing)
        backwards = "\n".join(closing[::-1].split("\n")[:_LAST_LINES])
        ends = [ResultPassage(part[::-1], end - len(part)) for part in _shrinking(backwards)]
        self._offer(ends, priority=1, score=-1)

    def _offer(self, forms: Iterable[ResultPassage], *, priority: int, score: float) -> None:
        passages = {str(index): passage for index, passage in enumerate(forms)}
        if passages:
            id = str(len(self.blocks))
            texts = {name: passage.path + passage.text for name, passage in passages.items()}
            costed = counted(texts, lambda text: self._count(text) + _ADDRESS_TOKENS)
            self.blocks.append(Block(id, "results", costed, score, priority))
            self.passages[id] = passages


def _shrinking(text: str) -> Iterator[str]:
    """Ever shorter starts of the text, which end with a line where they can."""
    while text:
        yield text
        shorter = text[: len(text) * 4 // 5]
        line_end = shorter.rfind("\n", max(len(shorter) - 300, 0))
        text = shorter[:line_end] if line_end > 0 else shorter if len(shorter) >= 40 else ""


def _in_order(document: Document, passages: list[ResultPassage]) -> list[ResultPassage]:
    """As they stand in the result, with those that touch made one, and less the rows that an outline shows."""
    merged: list[ResultPassage] = []
    for passage in sorted(passages, key=lambda passage: (passage.start, not passage.path)):
        last = merged[-1] if merged else None
        if passage.path:
            if not any(other.path == "$" and passage.text in other.text for other in merged):
                merged.append(passage)
        elif last and not last.path and passage.start <= last.end + 1:
            merged[-1] = ResultPassage(document.text[last.start : max(last.end, passage.end)], last.start)
        else:
            merged.append(passage)
    return merged

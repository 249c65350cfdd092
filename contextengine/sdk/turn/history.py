"""The conversation as blocks. A tool call and its results are one block, so they stay or go together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from contextengine.calls.results.budget import READER
from contextengine.core.blocks import Block, Form, Pack
from contextengine.core.payloads import Json, compact, digest
from contextengine.memory.conversations.recaps import transcript
from contextengine.models.messages.pairing import Exchange
from contextengine.models.messages.parts import FOREIGN, described, said, shortened, text_part
from contextengine.models.messages.prompt import PART_TOKENS, Count, parts_tokens
from contextengine.packing.forms import abridged, ladder
from contextengine.sdk.turn.blocks import HISTORY, MESSAGE, SUMMARY, SYSTEM, Priority
from contextengine.sdk.turn.request import TurnRequest

FULL, CLEARED, WITHOUT_MEDIA, DROPPED = "full", "cleared", "without-media", "dropped"
SUMMARY_FRAME = 30

_MEDIA_CUT_CHARACTERS = 4000  # a message that is cut shorter than this loses its images
_WORTH_CLEARING = 200  # characters
_AS_BEFORE = "as in the last request, so that the cached prefix holds"


@dataclass(frozen=True)
class Cuts:
    """How a history is shortened."""

    folded: int = 0
    """The summary stands for this many exchanges."""
    forms: Mapping[int, str] = field(default_factory=dict)
    """By place. Of the folded exchanges only these are shown; of the later ones, all others are whole."""
    by_count: bool = False
    """Whether it was folded here for `compaction_threshold`, which folds the user's messages too."""

    def form_of(self, place: int) -> str | None:
        return self.forms.get(place, None if place < self.folded else FULL)


class History:
    """Makes each exchange's forms when they are asked for. `readable` is whether `ce_result` can be offered."""

    def __init__(self, request: TurnRequest, count: Count, *, readable: bool) -> None:
        self.request = request
        self.exchanges = request.exchanges
        self.last = len(self.exchanges) - 1
        self.readable = readable
        self._count = count
        self._forms: dict[tuple[int, str], Form] = {}
        self._referred: dict[tuple[int, str], dict[str, Callable[[], str]]] = {}

    def tokens(self, place: int, form: str | None) -> int:
        return 0 if form is None or form == DROPPED else self._form(place, form).tokens

    def shown(self, cuts: Cuts) -> list[tuple[int, str]]:
        """Each place with its form, less those that the summary has taken over."""
        places = {*cuts.forms, *range(cuts.folded, self.last + 1), self.request.current}
        return [(at, FULL if at == self.request.current else cuts.form_of(at) or FULL) for at in sorted(places)]

    def is_users(self, place: int) -> bool:
        """Whether it is the user's words, or a provider's own summary, for which ours cannot stand."""
        exchange = self.exchanges[place]
        compacts = (part["type"] == FOREIGN and part["part"]["type"] == "compaction" for part in exchange.parts)
        return exchange.role == "user" or any(compacts)

    def blocks(self, cuts: Cuts, before: Cuts, why: str) -> list[Block]:
        """`why` is the reason for the cuts that were not there `before`."""
        blocks = []
        for place, name in self.shown(cuts):
            is_current, is_last, exchange = place == self.request.current, place == self.last, self.exchanges[place]
            names = self._ladder(place) if is_last and not is_current else [] if name in (FULL, DROPPED) else [name]
            forms = [self._form(place, FULL)]
            for form in map(partial(self._form, place), names):
                forms += [form] if form.tokens < forms[-1].tokens else []
            ruled_out = len(forms) if name == DROPPED else 0 if is_last else len(forms) - 1
            blocks.append(
                Block(
                    MESSAGE if is_current else f"history-{place}",
                    MESSAGE if is_current else HISTORY,
                    tuple(forms),
                    score=(place + 1) / (self.last + 1),
                    priority=Priority.LATEST if is_last else Priority.HISTORY,
                    required=is_current or is_last,
                    provenance=exchange.role,
                    refs=tuple(dict.fromkeys(exchange.refs)),
                    ruled_out=ruled_out,
                    why="" if not ruled_out else _AS_BEFORE if before.form_of(place) == name else why,
                    place=place,
                )
            )
        for place, stray in enumerate(self.request.strays):
            form = self._counted(FULL, [{"role": "user", "content": [stray]}])
            refused = "a tool result with no call before it, which providers refuse"
            blocks.append(Block(f"stray-{place}", HISTORY, (form,), provenance="tool", ruled_out=1, why=refused))
        return blocks

    def summary(self, cuts: Cuts, text: str, most: int, why: str) -> Block:
        """In its fullest form that takes `most` tokens."""
        heading = "It stands for what is left out of the conversation up to here."
        if self.readable:
            heading += f' To read any of that, call {READER} with id "{self._transcript_id(cuts)}".'
        texts = {FULL: text, **{name: abridged(text, size) for name, size in ladder(len(text)).items()}, "heading": ""}
        forms = [
            Form(name, shown := f"{heading}\n{part}".strip(), self._count(shown) + SUMMARY_FRAME)
            for name, part in texts.items()
        ]
        messages = sum(len(exchange.messages) for exchange in self.exchanges[: cuts.folded])
        return Block(
            SUMMARY,
            SUMMARY,
            tuple(forms),
            priority=Priority.HISTORY,
            provenance=f"the first {messages} messages",
            ruled_out=next((at for at, form in enumerate(forms) if form.tokens <= most), len(forms) - 1),
            why=f"stands for the first {messages} messages: {why or _AS_BEFORE}",
            place=cuts.folded,
        )

    def referred_to(self, packed: Pack, cuts: Cuts) -> dict[str, Callable[[], str]]:
        """By id, what makes each text that the prompt says can be read again."""
        shown = ((block.place or 0, form.name) for block, form in packed.chosen if block.kind in (HISTORY, MESSAGE))
        texts = {id: make for key in shown for id, make in self._referred.get(key, {}).items()}
        if cuts.folded and self.readable:
            texts[self._transcript_id(cuts)] = partial(transcript, self.exchanges[: cuts.folded])
        return texts

    def _transcript_id(self, cuts: Cuts) -> str:
        return f"r{self.request.prefixes[cuts.folded][:10]}"

    def _ladder(self, place: int) -> list[str]:
        exchange = self.exchanges[place]
        longest = max(len(described([part])) for part in (*exchange.parts, *exchange.results))
        return [*ladder(longest)] or [WITHOUT_MEDIA]

    def _form(self, place: int, name: str) -> Form:
        if (place, name) not in self._forms:
            exchange = self.exchanges[place]
            if name == WITHOUT_MEDIA:
                parts, results = (shortened(some, str, media=False) for some in (exchange.parts, exchange.results))
                exchange = Exchange(exchange.role, parts, results)
            elif name != FULL:
                exchange = self._cut(place, name)
            self._forms[place, name] = self._counted(name, exchange.messages)
        return self._forms[place, name]

    def _cut(self, place: int, name: str) -> Exchange:
        """Each result that loses anything says where it can be read."""
        exchange, size = self.exchanges[place], _WORTH_CLEARING if name == CLEARED else int(name.removeprefix("cut-"))
        cut = partial(shortened, shorten=partial(abridged, characters=size), media=size >= _MEDIA_CUT_CHARACTERS)
        results = cut(exchange.results)
        for at, (whole, short) in enumerate(zip(exchange.results, results, strict=True)):
            if whole == short or whole["type"] != "tool_result":
                continue
            text, note = said(whole["content"]), "Cleared" if name == CLEARED else "Shortened"
            if self.readable and text:
                id = f"r{digest([self.request.prefixes[0], text])[:10]}"
                self._referred.setdefault((place, name), {})[id] = partial(str, text)
                note += f'. To read it, call {READER} with id "{id}"'
            results[at] = {
                **short,
                "content": [*([] if name == CLEARED else short["content"]), text_part(f"[{note}.]")],
            }
        return Exchange(exchange.role, exchange.parts if name == CLEARED else cut(exchange.parts), results)

    def _counted(self, name: str, messages: Sequence[Json]) -> Form:
        return Form(name, compact(messages), sum(parts_tokens(message["content"], self._count) for message in messages))


def system_blocks(request: TurnRequest, count: Count) -> list[Block]:
    text = "\n\n".join(request.instructions)
    form = Form(FULL, text, count(text) + PART_TOKENS)
    return [Block("system_prompt", SYSTEM, (form,), required=True, provenance="caller")] if text else []

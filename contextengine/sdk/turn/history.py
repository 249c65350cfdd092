"""The conversation as blocks. A tool call and its results are one block, so they stay or go together."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice

from contextengine.core.blocks import Block, Form
from contextengine.core.payloads import Json, compact
from contextengine.models.messages.pairing import Exchange
from contextengine.models.messages.parts import described, shortened
from contextengine.models.messages.prompt import PART_TOKENS, Count, parts_tokens
from contextengine.packing.forms import abridged, ladder
from contextengine.sdk.turn.blocks import EARLIER, HISTORY, MESSAGE, SYSTEM, Priority, note
from contextengine.sdk.turn.request import TurnRequest
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25
from contextengine.search.fusion import best

_LATEST = 2
_KEEPS_MEDIA = 4000
_RECALLED = 3
_RECALLED_CHARACTERS = 1000
_SEARCHED = 2000
_SEARCHED_CHARACTERS = 4000
_MOST_TERMS = 100
_MOST_HOLDERS = 3
"""A word that stands in more exchanges than this does not point at any one of them."""


def history_id(place: int) -> str:
    return f"history-{place}"


def system_blocks(request: TurnRequest, count: Count) -> list[Block]:
    text = request.system
    form = Form("full", text, count(text) + PART_TOKENS)
    return [Block("system_prompt", SYSTEM, (form,), required=True, provenance="caller")] if text else []


def history_blocks(request: TurnRequest, folded: int, count: Count) -> list[Block]:
    """From the first exchange that is not folded into the summary."""
    blocks, last = [], len(request.exchanges) - 1
    for place, exchange in list(enumerate(request.exchanges))[folded:]:
        current = place == request.current
        forms = (_form("full", exchange.messages, count),) if current else _forms(exchange, count)
        blocks.append(
            Block(
                MESSAGE if current else history_id(place),
                MESSAGE if current else HISTORY,
                forms,
                score=(place + 1) / (last + 1),
                priority=Priority.LATEST if place >= last - _LATEST else Priority.HISTORY,
                required=current or place == last,
                provenance=exchange.role,
                refs=tuple(dict.fromkeys(exchange.refs)),
            )
        )
    for place, stray in enumerate(request.strays):
        form = _form("full", [{"role": "user", "content": [stray]}], count)
        why = "a tool result with no call before it, which providers refuse"
        blocks.append(Block(f"stray-{place}", HISTORY, (form,), provenance="tool", ruled_out=1, why=why))
    return blocks


def relevant_dropped(request: TurnRequest, missing: Sequence[int], count: Count) -> list[Block]:
    """Those of the missing exchanges that the current message points at.

    They go in front of that message and not back in their places, where they would shift the cached prefix.
    """
    if not missing:
        return []
    texts = {at: request.exchanges[at].text[:_SEARCHED_CHARACTERS] for at in range(request.current)[-_SEARCHED:]}
    rare = _rare_terms(terms(request.query), texts)
    places = sorted({at for holders in rare.values() for at in holders}.intersection(missing))
    scores = Bm25([terms(texts[place]) for place in places]).scores(rare)
    blocks = []
    for at in sorted(at for at in best(scores, _RECALLED) if scores[at] > 0):
        exchange = request.exchanges[places[at]]
        text = f"{exchange.role}: {abridged(exchange.text, _RECALLED_CHARACTERS)}"
        about = Block(f"earlier-{places[at]}", EARLIER, (), float(scores[at]), Priority.EARLIER, False, exchange.role)
        blocks.append(note(about, text, count, refs=exchange.refs))
    return blocks


def _rare_terms(wanted: Sequence[str], texts: Mapping[int, str]) -> dict[str, list[int]]:
    """The terms that few of the texts may hold, and which. Analysing every text in every turn would cost far more."""
    lowered = {at: text.lower() if text.isascii() else " ".join(terms(text)) for at, text in texts.items()}
    most, found = min(_MOST_HOLDERS, len(texts) // 4), {}
    for term in list(dict.fromkeys(wanted))[:_MOST_TERMS]:
        start = term.removesuffix("i") or term  # the stem of "company" is "compani"
        holders = list(islice((at for at, text in lowered.items() if start in text), most + 1))
        if 0 < len(holders) <= most:
            found[term] = holders
    return found


def _forms(exchange: Exchange, count: Count) -> tuple[Form, ...]:
    forms = [_form("full", exchange.messages, count)]
    longest = max(len(described([part])) for part in (*exchange.parts, *exchange.results))
    for name, size in (ladder(longest) or {"without-media": longest}).items():
        shorten, media = partial(abridged, characters=size), size >= _KEEPS_MEDIA
        messages = [{**m, "content": shortened(m["content"], shorten, media=media)} for m in exchange.messages]
        if (form := _form(name, messages, count)).tokens < forms[-1].tokens:
            forms.append(form)
    return tuple(forms)


def _form(name: str, messages: list[Json], count: Count) -> Form:
    return Form(name, compact(messages), sum(parts_tokens(message["content"], count) for message in messages))

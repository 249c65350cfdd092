"""Finds the messages that are no longer in the prompt, but that the current one points at."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice

from contextengine.core.blocks import Block
from contextengine.models.messages.parts import said
from contextengine.models.messages.prompt import Count
from contextengine.packing.forms import abridged
from contextengine.sdk.turn.blocks import EARLIER, Priority, note
from contextengine.sdk.turn.request import TurnRequest
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25
from contextengine.search.fusion import best

_RECALLED = 3
_RECALLED_CHARACTERS = 1000
_SEARCHED = 2000
_SEARCHED_CHARACTERS = 4000
_MOST_TERMS = 100
_TERMS_FOR_A_MATCH = 8  # among more words than this, one in common is chance
_MOST_HOLDERS = 3
"""A word that stands in more exchanges than this does not point at any one of them."""


def relevant_dropped(request: TurnRequest, missing: Collection[int], count: Count) -> list[Block]:
    """They become notes, and do not go back to their places, where they would shift the cached prefix."""
    if not missing:
        return []
    searched, wanted = range(request.current)[-_SEARCHED:], list(dict.fromkeys(terms(request.query)))[:_MOST_TERMS]
    texts = {at: said(request.exchanges[at].parts)[:_SEARCHED_CHARACTERS] for at in searched}
    rare, least = _rare_terms(wanted, texts), min(1 + len(wanted) // _TERMS_FOR_A_MATCH, 3)
    held = [at for holders in rare.values() for at in holders if at in missing]
    places = sorted({at for at in held if held.count(at) >= least})
    scores = Bm25([terms(texts[place]) for place in places]).scores(rare)
    blocks = []
    for at in sorted(at for at in best(scores, _RECALLED) if scores[at] > 0):
        exchange = request.exchanges[places[at]]
        text = f"{exchange.role}: {abridged(said(exchange.parts), _RECALLED_CHARACTERS)}"
        about = Block(f"earlier-{places[at]}", EARLIER, (), float(scores[at]), Priority.EARLIER, False, exchange.role)
        blocks.append(note(about, text, count, refs=exchange.refs))
    return blocks


def _rare_terms(wanted: Sequence[str], texts: Mapping[int, str]) -> dict[str, list[int]]:
    """The terms that few of the texts may hold, and which. Analysing every text in every turn would cost far more."""
    lowered = {at: text.lower() if text.isascii() else " ".join(terms(text)) for at, text in texts.items()}
    most, found = min(_MOST_HOLDERS, len(texts) // 4), {}
    for term in wanted:
        start = term.removesuffix("i") or term  # the stem of "company" is "compani"
        holders = list(islice((at for at, text in lowered.items() if start in text), most + 1))
        if 0 < len(holders) <= most:
            found[term] = holders
    return found

"""Which corpora answer a query, and which of their passages. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from contextengine.retrieval.documents.corpus import Corpus
from contextengine.retrieval.documents.feedback import Lifts
from contextengine.retrieval.documents.hits import DocumentQuery
from contextengine.retrieval.documents.index import PassageTerms
from contextengine.search.analyser import terms
from contextengine.search.fusion import Scores, best
from contextengine.store.documents.index import PassageEntry

_CANDIDATES = 500
_DESCRIBED = 1.2
_FAR_BEHIND = 0.5
_WELL_ANSWERED = 0.5
# More of what has been shown already is worth less than something new.
_SAME_SECTION = 0.6
_SAME_SOURCE = 0.85


class Candidate(NamedTuple):
    corpus: Corpus
    entry: PassageEntry
    score: float


def affinity(corpus: Corpus, query: DocumentQuery, lifts: Lifts) -> float:
    """What speaks for a corpus before any passage is read: its description, and earlier searches. At least 1."""
    described = query.share_in(terms(f"{corpus.name} {corpus.entry.description}")) > 0
    return (_DESCRIBED if described else 1) * lifts.corpora.get(corpus.id, 1)


def stored_candidates(
    passages: PassageTerms, relevance: Scores, corpora: Sequence[Corpus], query: DocumentQuery, lifts: Lifts
) -> tuple[list[Candidate], list[Corpus]]:
    """The passages of the chosen corpora, best first, and the corpora that matched too weakly to be chosen."""
    found: list[Candidate] = []
    strengths: dict[str, float] = {}
    for corpus in corpora:
        members = passages.members.get(corpus.id)
        if members is None or not (scores := relevance[members] * affinity(corpus, query, lifts)).any():
            continue
        strengths[corpus.id] = float(scores.max())
        for place in best(scores, _CANDIDATES):
            if scores[place] > 0:
                entry = passages.entries[members[place]]
                weight = corpus.entry.trust * lifts.sources.get((corpus.id, entry.source), 1)
                found.append(Candidate(corpus, entry, float(scores[place]) * weight))
    bar = _FAR_BEHIND * max(strengths.values(), default=0)
    found = _varied([candidate for candidate in found if strengths[candidate.corpus.id] >= bar])
    return found, [corpus for corpus in corpora if 0 < strengths.get(corpus.id, 0) < bar]


def tools_to_ask(corpora: Sequence[Corpus], query: DocumentQuery, lifts: Lifts, answered: float) -> list[Corpus]:
    """A call is slow and sends the query out, so a described tool is asked only when it is likely to be needed.

    `answered` is how much of the query the best stored passage holds.
    """
    likely = [corpus for corpus in corpora if affinity(corpus, query, lifts) > 1]
    if not likely and answered < _WELL_ANSWERED:
        return list(corpora)
    return [corpus for corpus in corpora if corpus in likely or not corpus.entry.description]


def _varied(candidates: Sequence[Candidate]) -> list[Candidate]:
    seen: set[tuple[str, ...]] = set()
    varied = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        source = (candidate.entry.corpus, candidate.entry.source)
        section = (*source, candidate.entry.heading)
        worth = _SAME_SECTION if section in seen else _SAME_SOURCE if source in seen else 1
        varied.append(candidate._replace(score=candidate.score * worth))
        seen |= {source, section}
    return sorted(varied, key=lambda candidate: -candidate.score)

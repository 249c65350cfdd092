"""Which passages answer a query at all. Often none does."""

import re

import numpy as np

from contextengine.retrieval.documents.everyday import is_foreign, subject_terms
from contextengine.retrieval.documents.hits import DocumentQuery
from contextengine.retrieval.documents.index import PassageTerms, PassageVectors
from contextengine.search.analyser import spaced, terms
from contextengine.search.bm25 import idf
from contextengine.search.fusion import Scores
from contextengine.search.relevance import Bar, Mask, near_the_best, shared_words
from contextengine.search.vectors import cosines

_SIZES = (50, 300, 30_000)  # in terms
_BY_MEANING = Bar({"cosine": 1.0, "shared": 0.1, "coverage": 0.1}, (0.28, 0.28, 0.41), _SIZES)
_BY_WORDS = Bar({"shared": 1.0, "coverage": 1.0}, (0.45, 0.65, 1.5), _SIZES)
_LARGEST_IF_FOREIGN = 3000  # the bar rises no further where no model makes up for a paraphrase
_SEVERAL = 2
_AMONG_SEVERAL = 0.5  # the share of the highest bar that is enough where several passages reach it
_FEWEST_FOR_IDF = 100
_COMMONEST = 0.3  # what a term counts that every passage has: it is still the corpus's subject
_FEWEST_FOR_CHANCE = 20
_UNRELATED_PERCENTILE = 10
_EVERYDAY = 0.15  # what an everyday word counts
_ALL_EVERYDAY = 0.45  # and all of them together, so that a request is not diluted by being polite
_ABSENT_PAIR = 0.1
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\U0002fa1f]")
_WORD = re.compile(r"(?:--)?[A-Za-z0-9]+(?:[_-]+[A-Za-z0-9]+)*")
# Such as E4012, ORA-00942 and ERR_TIMEOUT; not mp3 or HTTPS.
_CODE = re.compile(r"[A-Za-z]+-?\d{3,}[\w-]*|0x\w{4,}|[A-Z]+_[A-Z\d_]+")
# Or such as max_tokens, --dry-run, useState, ValueError and ENOENT; not GitHub or iPhone.
_IDENTIFIER = re.compile(
    rf"{_CODE.pattern}|.*_.*|--.+-.+|[a-z]{{2,}}[A-Z].*|[A-Z]\w+(?:Error|Exception)|(?:E|SIG)[A-Z]{{4,}}(?<!ERROR)"
)
_MOST_IDENTIFIERS = 20


def answering(
    passages: PassageTerms, query: DocumentQuery, embedded: PassageVectors | None, *, preselected: bool = False
) -> Mask:
    """A passage with no vector is judged by its words. `preselected` ones are a search tool's hits for this query."""
    if not passages.terms or not query.terms:
        return np.zeros(len(passages.terms), dtype=bool)
    foreign = is_foreign(query.text, query.terms)
    subject = subject_terms(query.terms, foreign=foreign)
    measures, has_all = _word_measures(passages, set(query.terms), subject)
    is_specific = len(query.text.split()) == 1 or bool(subject)
    exact = has_all if is_specific else passages.with_phrase(query.terms) & (len(query.terms) > 1)
    identifiers = [word for word in _WORD.findall(query.text) if _IDENTIFIER.fullmatch(word)]
    for identifier in list(dict.fromkeys(identifiers))[:_MOST_IDENTIFIERS]:
        exact = exact | passages.with_phrase(terms(spaced(identifier))) | passages.with_phrase(terms(identifier))
    if _CODE.fullmatch(query.text.strip("`'\"?. ")):
        return exact  # one code looks much like another, to a model and by its parts

    has_vector = np.zeros(len(exact), dtype=bool)
    measures["cosine"] = np.zeros(len(exact), dtype=np.float32)
    if embedded is not None and query.vector is not None:
        cosine = cosines(query.vector, embedded.vectors)
        measures["cosine"][embedded.positions] = cosine if preselected else _above_chance(cosine, foreign=foreign)
        has_vector[embedded.positions] = True

    def share_of_the_bar(size: int) -> Scores:
        by_meaning, by_words = (bar.strength(measures) / bar.threshold(size) for bar in (_BY_MEANING, _BY_WORDS))
        by_either = np.maximum(by_meaning, by_words) if foreign else by_meaning
        return np.asarray(np.where(has_vector, by_either, by_words), dtype=np.float32)

    size = _SIZES[1] if preselected else min(passages.length, _LARGEST_IF_FOREIGN if foreign else _SIZES[-1])
    of_the_highest = share_of_the_bar(_SIZES[-1])
    share = share_of_the_bar(size) if is_specific else of_the_highest
    if not (exact.any() or share.max() >= 1):
        return exact
    # Several clear answers show that the corpus is about the subject. One says nothing for the passages behind it.
    enough = _AMONG_SEVERAL if np.count_nonzero(of_the_highest >= 1) >= _SEVERAL else 1
    return exact | (of_the_highest >= enough) | (near_the_best(share) & (share >= 1))


def _word_measures(passages: PassageTerms, words: set[str], subject: set[str]) -> tuple[dict[str, Scores], Mask]:
    """How much of the query each passage has, and whether it has all. A term that none has counts as the rarest."""
    count = len(passages.terms)
    score, held, total = np.zeros(count, np.float32), np.zeros(count, np.float32), 0.0
    has_all, has_subject = np.ones(count, bool), np.full(count, not subject)
    size = max(count, _FEWEST_FOR_IDF)
    everyday = min(_EVERYDAY, _ALL_EVERYDAY / max(len(words - subject), 1)) if subject else _EVERYDAY
    for term in sorted(words):
        presence = passages.words.presence(term)
        has = presence > 0
        rarity = min(float(idf(size, has.sum()) / idf(size, 1)), 1)
        weight = (1 if term in subject else everyday) * (_COMMONEST + (1 - _COMMONEST) * rarity)
        if _UNSPACED.match(term):  # each word gives several terms, and a pair that none has may span two words
            weight *= len(term) / 4 if has.any() or len(term) == 1 else _ABSENT_PAIR
        score, held, total = score + weight * presence, held + weight * has, total + weight
        has_all &= has
        if term in subject:
            has_subject |= has
    measures = {"shared": shared_words(score, total), "coverage": held / max(total, 1)}
    return {name: values * has_subject for name, values in measures.items()}, has_all


def _above_chance(cosine: Scores, *, foreign: bool) -> Scores:
    """Measured from the passages that are least like the query, which some models put far above zero.

    A model that knows only English finds any two texts in another language alike, and some by chance much more so.
    """
    if not foreign and len(cosine) < _FEWEST_FOR_CHANCE:
        return cosine
    chance = min(max(float(np.percentile(cosine, _UNRELATED_PERCENTILE)), 0) * (2 if foreign else 1), 0.95)
    return np.asarray((cosine - chance) / (1 - chance), dtype=np.float32)

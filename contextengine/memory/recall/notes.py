"""Ranking for notes, which have no speaker and change over time: meaning leads, and the later wins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from contextengine.memory.recall.expansion import CHANGE_WORDS
from contextengine.memory.recall.searched import Mask, Searched
from contextengine.search.bm25 import Integers, idf
from contextengine.search.fusion import Scores, best
from contextengine.search.vectors import Vectors
from contextengine.search.vectors import cosines as cosines_of

_USUAL_SPREAD = 0.1  # of MiniLM's cosines with a query. It puts a note's score on the scale of a turn's.
_EQUALS = 100
_NEAR_THE_QUERY = 300
_WEIGHED = 10
_MOST_TERMS = 100
_MOST_FOR_STANDING_ALONE = 0.06
_UNRELATED, _SAME_SUBJECT = 0.3, 0.4  # cosines between two notes
_FEWEST_FOR_IDF = 100  # among a few records, every word would look common


@dataclass(frozen=True)
class NoteWeights:
    """On the scale of cosines. `benchmarks/memory_weights.py` chooses them."""

    words: float = 0.2
    """For having all of the query's words."""
    recency: float = 0.08
    """For the newest of the records that match best, falling to 0 for the oldest."""
    overtaken: float = 0.5
    """Against a note, times how far its likeness to a later one is above `_SAME_SUBJECT`."""
    correction: float = 0.55
    """The evidence that it takes to put a later note before the best one. Their cosine counts in full."""
    change_word: float = 0.12
    """The evidence of a word such as "moved" in the later one."""
    shared_word: float = 0.1
    """The evidence of a word that the two share, if no other record has it."""
    answers_too: float = 0.4
    """The evidence of its cosine with the query."""
    crowded: float = 1.0
    """The evidence against it of its mean cosine with the ten notes nearest to it."""


NOTE_WEIGHTS = NoteWeights()


def note_scores(
    rows: Searched, coverage: Scores, cosines: Scores | None, matched: Mask, about_the_past: bool, weights: NoteWeights
) -> tuple[Scores, int]:
    """Each row's score, and the row that matches best whatever its age.

    `coverage` is each row's BM25 as a share of the query's weight. One word of many counts for little.
    """
    by_words = 0.6 * np.sqrt(coverage)  # about the cosine of a record that has such a share of the words
    closeness = by_words if cosines is None else np.where(rows["embedded"], cosines, by_words)
    scores = closeness + weights.words * np.minimum(coverage, 1) ** 2
    candidates = np.flatnonzero(matched)[::-1]
    equals = candidates[best(scores[candidates], _EQUALS)]
    closest = int(equals[0]) if len(equals) else 0
    if not about_the_past and len(equals):
        equals = _oldest_first(rows, equals)
        scores[equals] += weights.recency * np.arange(1, len(equals) + 1) / len(equals)
        notes = equals[(rows["is_note"] & rows["embedded"])[equals]]
        if cosines is not None and len(notes):
            to_a_later = np.triu(cosines_of(vectors := rows.vectors(notes.tolist()), vectors), 1).max(axis=1)
            scores[notes] -= weights.overtaken * np.maximum(to_a_later - _SAME_SUBJECT, 0) * ~_exact(coverage)[notes]
    return np.asarray((scores - closeness.mean()) / _USUAL_SPREAD, np.float32), closest


def correction_first(
    rows: Searched,
    top: dict[int, float],
    note: int,
    cosines: Scores | None,
    wanted: Sequence[str],
    until: float | None,
    weights: NoteWeights,
) -> dict[int, float]:
    """The scores, with the likeliest correction of a note just above it, if there is one no later than `until`."""
    if note not in top or not rows["is_note"][note]:
        return top
    times, usable = rows["time"], (rows["speaker"] == 0) & ~rows["is_summary"] & ~rows["is_transcript"]
    later = usable & (times >= times[note]) & (times <= (until or np.inf))
    later[: note + 1] &= times[: note + 1] > times[note]
    # A question that names the note by a number, such as an order's, is not about a note with another.
    own = rows.terms(note)[:_MOST_TERMS]
    for term in (term for term in wanted if term in own and any(map(str.isdigit, term))):
        later &= _holders(rows, [term])
    postings, shared = rows.postings(own), np.zeros(rows.size, np.float32)
    np.maximum.at(
        shared, postings.documents, (2 / np.bincount(postings.terms).clip(min=2))[postings.terms].astype(np.float32)
    )
    changes = _holders(rows, CHANGE_WORDS)
    evidence = later * changes * (shared == 1) * weights.correction  # by words alone
    if cosines is not None and rows["embedded"][note]:
        evidence[rows["embedded"]] = 0
        candidates = np.flatnonzero(usable & rows["embedded"])
        near = _oldest_first(rows, np.union1d(candidates[best(cosines[candidates], _NEAR_THE_QUERY)], [note]))
        vectors = rows.vectors(near.tolist())
        likeness = cosines_of(vectors[near == note][0], vectors)
        signs = (
            weights.change_word * changes[near]
            + weights.shared_word * shared[near]
            + weights.answers_too * cosines[near]
        )
        alike = (likeness + signs) * later[near] * (likeness >= _UNRELATED - 0.05)
        for at in (at for at in best(alike, _WEIGHED) if alike[at] > 0):
            around = cosines_of(vectors[at], vectors)
            # One that is closer to another earlier note corrects that one, and one that is close to many says little.
            crowding = max(np.sort(around)[-_WEIGHED - 1 : -1].mean() - _UNRELATED, -_MOST_FOR_STANDING_ALONE)
            evidence[near[at]] = alike[at] - (around[:at].max() - likeness[at]) - weights.crowded * crowding
    chosen = rows.size - 1 - int(evidence[::-1].argmax())
    if evidence[chosen] < weights.correction:
        return top
    return {**top, chosen: max(top.get(chosen, -np.inf), top[note] + 1e-3)}


def _holders(rows: Searched, terms: Sequence[str]) -> Mask:
    """The rows that have any of the terms."""
    found = np.zeros(rows.size, bool)
    found[rows.postings(terms).documents] = True
    return found


def _oldest_first(rows: Searched, some: Integers) -> Integers:
    some = np.sort(some)
    return some[np.argsort(rows["time"][some], kind="stable")]


def _exact(coverage: Scores) -> Mask:
    """The row that alone has the query's words, if there is one. A like note does not answer in its place."""
    has_them = coverage > 0.85 * coverage.max()
    return has_them if coverage.max() > 0.7 and np.count_nonzero(has_them) == 1 else np.zeros(len(coverage), bool)


def word_overlap(rows: Searched, wanted: Sequence[str]) -> tuple[Scores, Integers]:
    """The cosine of each row's terms with these, where a common term counts for less; and how many of them it has."""
    postings, size = rows.postings(wanted), max(rows.size, _FEWEST_FOR_IDF)
    rarity = idf(size, np.bincount(postings.terms, minlength=1)) / idf(size, 1)
    shared = np.bincount(postings.documents, rarity[postings.terms], rows.size)
    overlap = shared / np.sqrt(np.maximum(rows["length"] * len(wanted), 1))
    return overlap.astype(np.float32), np.bincount(postings.documents, minlength=rows.size)


def on_the_subject(rows: Searched, wanted: Sequence[str], vector: Vectors | None, most: int) -> list[tuple[int, float]]:
    """The notes that are close to a text in meaning or, without vectors, share its rarer words. Closest first."""
    if not rows.size:
        return []
    closeness = 1.5 * word_overlap(rows, wanted)[0]
    if vector is not None:
        closeness = np.where(rows["embedded"], rows.cosines(vector) + NOTE_WEIGHTS.words * closeness, closeness)
    scores = np.asarray(closeness * rows["is_note"], np.float32)[::-1]  # ties go to the later
    return [(rows.size - 1 - at, float(scores[at])) for at in best(scores, most) if scores[at] >= _UNRELATED]

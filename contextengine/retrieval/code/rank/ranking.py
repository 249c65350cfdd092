"""Scores every file and chunk of an index for a task."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from contextengine.retrieval.code.index.repository import CHUNKS, LENGTH, NAME, PATH, ROLE, TEXT, Index
from contextengine.retrieval.code.index.roles import Role, is_named_as_test, is_stub, subject_of
from contextengine.retrieval.code.rank.query import Clues, mentioned
from contextengine.search.bm25 import Integers, Postings
from contextengine.search.fusion import Scores, best, fuse

_ROLE_WEIGHTS = {Role.SOURCE: 1.0, Role.TEST: 0.5, Role.DOC: 0.5, Role.BUILD: 0.6, Role.OTHER: 0.5}
_ASKED_FOR = 1.2
_SEEDS = 10
_LENGTH_PENALTY = 0.6  # below BM25's usual, since more code is also more to go wrong


@dataclass(frozen=True)
class CodeRanking:
    files: Scores
    """1 for the best, and 0 for one that has nothing to do with the task."""
    chunks: Scores
    matching: Scores
    """How well each chunk matches by itself, whatever its file."""
    roles: Integers
    guessed: bool = False
    """Nothing matched, so the order is that of the files that are most imported and latest changed."""

    def order(self) -> list[int]:
        return best(self.files, int(np.count_nonzero(self.files)))


def rank(index: Index, task: str, recency: Mapping[str, float]) -> CodeRanking:
    clues, roles = Clues(task), _roles(index)
    named_files, named_chunks = mentioned(index, clues.places())
    files, chunks = _by_words(index, clues)
    files += 0.3 * named_files
    for file in np.flatnonzero(named_files).tolist():  # in a report's body a file is a hint; in its title, an order
        files[file] += 0.7 * named_files[file] * (index.paths[file].rpartition("/")[2] in clues.title)
    if guessed := not files.any():
        files += 1 + np.log1p(np.bincount(index.edges[:, 1], minlength=len(files)))
    else:
        files += 0.1 * _through_imports(index, files) + 0.2 * _through_tests(index, files, roles)
    if recency:
        files *= 1 + 0.1 * np.array([recency.get(path, 0) for path in index.paths], np.float32)

    weights = _ROLE_WEIGHTS | dict.fromkeys(clues.roles(), _ASKED_FOR)
    # A file that the task names is wanted whatever it is for.
    by_role = np.maximum(np.array([weights[role] for role in Role], np.float32)[roles], 0.8 * named_files)
    files = _scaled(files * by_role * (index.files[:, CHUNKS] > 0))
    matching = _scaled((chunks + 0.4 * named_chunks) * by_role[index.owners])
    return CodeRanking(files, (files[index.owners] + matching) / 2, matching, roles, guessed)


def _by_words(index: Index, clues: Clues) -> tuple[Scores, Scores]:
    """For files and for chunks: BM25 over their text, names and paths, and the identifiers that they define."""
    owners, size, lengths = index.owners, len(index.paths), index.chunks[:, LENGTH]
    queries = clues.words(TEXT), clues.words(NAME), clues.words(PATH), clues.identifiers()
    text, names, paths, defined = index.postings(*map(list, queries))
    in_text, in_names, in_paths, in_defined = (np.array(list(query.values()), np.float32) for query in queries)
    chunk_text = text.scores(lengths, in_text, b=_LENGTH_PENALTY)
    chunk_names = names.scores(np.ones_like(lengths), in_names)
    file_lengths = np.bincount(owners, lengths, size).astype(np.int64)
    depths = np.array([path.count("/") + 2 for path in index.paths], np.int64)
    files = _unit(
        (1.5, text.grouped(owners).scores(file_lengths, in_text, b=_LENGTH_PENALTY)),
        (1.0, _greatest(chunk_text, owners, size)),
        (0.5, paths.grouped(owners).scores(depths, in_paths)),
        (0.3, _greatest(chunk_names, owners, size)),
    )
    files += 0.1 * _shared(defined.grouped(owners), in_defined, size)
    return files, _scaled(chunk_text) + 0.5 * _scaled(chunk_names) + 0.3 * _shared(defined, in_defined, len(lengths))


def _unit(*weighted: tuple[float, Scores]) -> Scores:
    """Fused, and put between 0 and 1. An added file that matches nothing fixes the 0, however few the others."""
    fused = fuse(*((weight, np.append(scores, np.float32(0))) for weight, scores in weighted))
    return _scaled(fused[:-1] - fused[-1])


def _scaled(scores: Scores) -> Scores:
    scaled: Scores = (scores / (scores.max(initial=0) or 1)).astype(np.float32)
    return scaled


def _greatest(scores: Scores, groups: Integers, size: int) -> Scores:
    greatest = np.zeros(size, np.float32)
    np.maximum.at(greatest, groups, scores)
    return greatest


def _shared(definitions: Postings, emphasis: Scores, size: int) -> Scores:
    """A name that is defined once points at its place. One that is defined everywhere points nowhere."""
    shares = emphasis[definitions.terms] / np.bincount(definitions.terms)[definitions.terms]
    return np.tanh(np.bincount(definitions.documents, shares, size)).astype(np.float32)


def _through_imports(index: Index, files: Scores) -> Scores:
    """The best files vouch for what they import and for what imports them, the less the more common that is."""
    seeds = np.zeros_like(files)
    leading = best(files, _SEEDS)
    seeds[leading] = files[leading]
    gains = np.zeros(len(files))
    for weight, (givers, takers) in ((1.0, index.edges.T), (0.3, index.edges.T[::-1])):
        crowd = np.bincount(givers)[givers] * np.bincount(takers)[takers]
        gains += weight * np.bincount(takers, seeds[givers] / crowd**0.25, len(files))
    return np.tanh(gains).astype(np.float32)


def _through_tests(index: Index, files: Scores, roles: Integers) -> Scores:
    """A report often reads like a test, and a test is named after what it tests."""
    tests, gains = files * (roles == Role.TEST), np.zeros_like(files)
    subjects = {subject_of(index.paths[test]): tests[test] for test in reversed(best(tests, _SEEDS))}
    sources: dict[str, list[int]] = defaultdict(list)
    for file in np.flatnonzero(roles == Role.SOURCE).tolist():
        sources[index.paths[file].rpartition("/")[2].partition(".")[0]].append(file)
    for subject in subjects.keys() & sources.keys():
        gains[sources[subject]] = subjects[subject] / len(sources[subject])
    return gains


def _roles(index: Index) -> Integers:
    """What the product itself imports is part of it, even from a folder called `test` or `build`."""
    roles = index.files[:, ROLE].copy()
    importers, imported = index.edges.T
    for file in set(imported[(roles[importers] == Role.SOURCE) & (roles[imported] != Role.SOURCE)].tolist()):
        if not (is_named_as_test(index.paths[file]) or is_stub(index.paths[file])):
            roles[file] = Role.SOURCE
    return roles

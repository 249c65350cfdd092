"""Scores every file and chunk of an index for a task."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from contextengine.retrieval.code.index.repository import CHUNKS, LENGTH, NAME, PATH, ROLE, TEXT, Index
from contextengine.retrieval.code.index.roles import Role, is_named_as_test, is_stub, subject_of
from contextengine.retrieval.code.rank.query import TaskQuery, mentioned
from contextengine.search.bm25 import Integers, Postings
from contextengine.search.fusion import Scores, best, fuse

_ROLE_WEIGHTS = {Role.SOURCE: 1.0, Role.TEST: 0.5, Role.DOC: 0.5, Role.BUILD: 0.6, Role.OTHER: 0.5}
_ASKED_FOR = 1.2
_SEEDS = 10
_LENGTH_PENALTY = 0.6  # below BM25's usual, since more code is also more to go wrong


@dataclass(frozen=True)
class CodeRanking:
    """The scores of a repository's files and chunks for one task."""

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
    task_query, roles = TaskQuery(task), _roles(index)
    named_files, named_chunks = mentioned(index, task_query.places())
    files, chunks = _by_words(index, task_query)
    files += 0.3 * named_files
    for file in np.flatnonzero(named_files).tolist():
        if index.paths[file].rpartition("/")[2] in task_query.title:  # far stronger than a mention in the body
            files[file] += 0.7 * named_files[file]
    guessed = not files.any()
    if guessed:
        files += 1 + np.log1p(np.bincount(index.edges[:, 1], minlength=len(files)))
    else:
        files += 0.1 * _through_imports(index, files) + 0.2 * _through_tests(index, files, roles)
    if recency:
        files *= 1 + 0.1 * np.array([recency.get(path, 0) for path in index.paths], np.float32)

    weights = _ROLE_WEIGHTS | dict.fromkeys(task_query.roles(), _ASKED_FOR)
    # A file that the task names is wanted whatever it is for.
    by_role = np.maximum(np.array([weights[role] for role in Role], np.float32)[roles], 0.8 * named_files)
    files = _scaled(files * by_role * (index.files[:, CHUNKS] > 0))
    matching = _scaled((chunks + 0.4 * named_chunks) * by_role[index.owners])
    return CodeRanking(files, (files[index.owners] + matching) / 2, matching, roles, guessed)


def _by_words(index: Index, task_query: TaskQuery) -> tuple[Scores, Scores]:
    """For files and for chunks: BM25 over their text, names and paths, and the identifiers that they define."""
    owners, size, lengths = index.owners, len(index.paths), index.chunks[:, LENGTH]
    queries = task_query.words(TEXT), task_query.words(NAME), task_query.words(PATH), task_query.identifiers()
    text, names, paths, defined = index.postings(*map(list, queries))
    in_text, in_names, in_paths, in_defined = (np.array(list(query.values()), np.float32) for query in queries)
    chunk_text = text.scores(lengths, in_text, b=_LENGTH_PENALTY)
    chunk_names = names.scores(np.ones_like(lengths), in_names)
    file_lengths = np.bincount(owners, lengths, size).astype(np.int64)
    depths = np.array([path.count("/") + 2 for path in index.paths], np.int64)
    files = _fused(
        (1.5, text.grouped(owners).scores(file_lengths, in_text, b=_LENGTH_PENALTY)),
        (1.0, _max_by_group(chunk_text, owners, size)),
        (0.5, paths.grouped(owners).scores(depths, in_paths)),
        (0.3, _max_by_group(chunk_names, owners, size)),
    )
    files += 0.1 * _definition_scores(defined.grouped(owners), in_defined, size)
    chunk_definitions = _definition_scores(defined, in_defined, len(lengths))
    return files, _scaled(chunk_text) + 0.5 * _scaled(chunk_names) + 0.3 * chunk_definitions


def _fused(*weighted: tuple[float, Scores]) -> Scores:
    """The fused scores, from 0 to 1. A dummy file that matches nothing is added, so that 0 means no match."""
    fused = fuse(*((weight, np.append(scores, np.float32(0))) for weight, scores in weighted))
    return _scaled(fused[:-1] - fused[-1])


def _scaled(scores: Scores) -> Scores:
    scaled: Scores = (scores / (scores.max(initial=0) or 1)).astype(np.float32)
    return scaled


def _max_by_group(scores: Scores, groups: Integers, size: int) -> Scores:
    highest = np.zeros(size, np.float32)
    np.maximum.at(highest, groups, scores)
    return highest


def _definition_scores(definitions: Postings, emphasis: Scores, size: int) -> Scores:
    """Scores for defining the wanted names. A name's weight is divided among its definitions."""
    shares = emphasis[definitions.terms] / np.bincount(definitions.terms)[definitions.terms]
    return np.tanh(np.bincount(definitions.documents, shares, size)).astype(np.float32)


def _through_imports(index: Index, files: Scores) -> Scores:
    """Gains for what the best files import and what imports them. A file with many such links gains less."""
    seeds = np.zeros_like(files)
    leading = best(files, _SEEDS)
    seeds[leading] = files[leading]
    gains = np.zeros(len(files))
    for weight, (origins, targets) in ((1.0, index.edges.T), (0.3, index.edges.T[::-1])):
        degrees = np.bincount(origins)[origins] * np.bincount(targets)[targets]
        gains += weight * np.bincount(targets, seeds[origins] / degrees**0.25, len(files))
    return np.tanh(gains).astype(np.float32)


def _through_tests(index: Index, files: Scores, roles: Integers) -> Scores:
    """Gains for the source files that the best tests are named after. A bug report often reads like a test."""
    tests, gains = files * (roles == Role.TEST), np.zeros_like(files)
    subjects = {subject_of(index.paths[test]): tests[test] for test in reversed(best(tests, _SEEDS))}
    sources: dict[str, list[int]] = defaultdict(list)
    for file in np.flatnonzero(roles == Role.SOURCE).tolist():
        sources[index.paths[file].rpartition("/")[2].partition(".")[0]].append(file)
    for subject in subjects.keys() & sources.keys():
        gains[sources[subject]] = subjects[subject] / len(sources[subject])
    return gains


def _roles(index: Index) -> Integers:
    """Each file's role. A file that source code imports is source too, even in a folder called `test` or `build`."""
    roles = index.files[:, ROLE].copy()
    importers, imported = index.edges.T
    for file in set(imported[(roles[importers] == Role.SOURCE) & (roles[imported] != Role.SOURCE)].tolist()):
        if not (is_named_as_test(index.paths[file]) or is_stub(index.paths[file])):
            roles[file] = Role.SOURCE
    return roles

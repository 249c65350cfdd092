"""What speaks for each file and chunk of an index, given a task."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from contextengine.retrieval.code.index.copies import original_of, roles_in
from contextengine.retrieval.code.index.repository import CHUNKS, LENGTH, NAME, PATH, TEXT, Index
from contextengine.retrieval.code.index.roles import Role
from contextengine.retrieval.code.rank.query import TaskQuery, mentioned
from contextengine.search.bm25 import Integers, Postings
from contextengine.search.fusion import Scores, best

# What share of its features a file keeps. A fit would put all but source at 0, since fixes are labelled by source.
_SHARES = {Role.SOURCE: 1.0, Role.TEST: 0.5, Role.DOC: 0.5, Role.BUILD: 0.6, Role.OTHER: 0.5, Role.COPY: 0.0}
_SHARE_IF_ASKED_FOR = 1.2
_SHARE_IF_NAMED = 0.8
_SEEDS = 10
_IMPORTER = 0.3
_LENGTH_PENALTY = 0.6  # below BM25's usual, since more code is also more to go wrong


class Features(NamedTuple):
    """By name, a value from 0 to about 1 for each file, and for each chunk."""

    files: dict[str, Scores]
    chunks: dict[str, Scores]
    roles: Integers
    guessed: bool
    """Nothing matches the task."""


def features_of(index: Index, task: str, recency: Mapping[str, float]) -> Features:
    query, roles, owners, size = TaskQuery(task), roles_in(index), index.owners, len(index.paths)
    named, frames = mentioned(index, query.places(index.paths))
    named_first = np.zeros_like(named)
    for file in np.flatnonzero(named).tolist():
        if index.paths[file].rpartition("/")[2] in query.title:
            named_first[file] = named[file]
    named, named_first = _with_originals(index, roles, named), _with_originals(index, roles, named_first)

    by_role = _SHARES | dict.fromkeys(query.roles(), _SHARE_IF_ASKED_FOR)
    shares = np.maximum(np.array([by_role[role] for role in Role], np.float32)[roles], _SHARE_IF_NAMED * named)
    shares *= index.files[:, CHUNKS] > 0

    files, chunks = _by_words(index, query, shares)
    # A copy that is named keeps only that, and so stays behind its source.
    files = {name: np.where(roles == Role.COPY, 0, values) for name, values in files.items()}
    files |= {"named": named * shares, "named_first": named_first * shares}
    chunks["frame"] = frames * shares[owners]

    guessed = not any(values.any() for values in files.values())
    importers = np.bincount(index.edges[:, 1], minlength=size)
    files["central"] = scaled((1 + np.log1p(importers)) * shares * guessed)
    matches = scaled(files["text"] + files["best_chunk"] + files["named"])
    files["imports"] = _through_imports(index, matches) * shares
    # In proportion to the match, so that a change alone brings no file in.
    changed = np.array([recency.get(path, 0) for path in index.paths], np.float32)
    files["recent"] = changed * (files["central"] if guessed else matches)
    return Features(files, chunks, roles, guessed)


def scaled(scores: Scores) -> Scores:
    """With 1 for the highest."""
    return np.asarray(scores / (scores.max(initial=0) or 1), np.float32)


def _by_words(index: Index, query: TaskQuery, shares: Scores) -> tuple[dict[str, Scores], dict[str, Scores]]:
    """For files and for chunks: BM25 over their text, names and paths, and the identifiers that they define."""
    owners, size, lengths = index.owners, len(index.paths), index.chunks[:, LENGTH]
    wanted = query.words(TEXT), query.words(NAME), query.words(PATH), query.identifiers()
    text, names, paths, defined = index.postings(*map(list, wanted))
    in_text, in_names, in_paths, in_defined = (np.array(list(terms.values()), np.float32) for terms in wanted)
    chunk_text = text.scores(lengths, in_text, b=_LENGTH_PENALTY)
    chunk_names = names.scores(np.ones_like(lengths), in_names)
    file_lengths = np.bincount(owners, lengths, size).astype(np.int64)
    depths = np.array([path.count("/") + 2 for path in index.paths], np.int64)
    chunk_shares = shares[owners]
    defines = _definition_scores(defined, in_defined, chunk_shares)
    files = {
        "text": scaled(text.grouped(owners).scores(file_lengths, in_text, b=_LENGTH_PENALTY) * shares),
        "best_chunk": scaled(_max_by_group(chunk_text, owners, size) * shares),
        "path": scaled(paths.grouped(owners).scores(depths, in_paths) * shares),
        "names": scaled(_max_by_group(chunk_names, owners, size) * shares),
        "defines": _definition_scores(defined.grouped(owners), in_defined, shares),
    }
    chunks = {"text": scaled(chunk_text * chunk_shares), "name": scaled(chunk_names * chunk_shares), "defines": defines}
    return files, chunks


def _max_by_group(scores: Scores, groups: Integers, size: int) -> Scores:
    highest = np.zeros(size, np.float32)
    np.maximum.at(highest, groups, scores)
    return highest


def _definition_scores(definitions: Postings, emphasis: Scores, shares: Scores) -> Scores:
    """Scores for defining the wanted names. A name's weight is divided among its definitions, but for copies."""
    counted = shares[definitions.documents] > 0
    terms, documents = definitions.terms[counted], definitions.documents[counted]
    parts = emphasis[terms] / np.bincount(terms)[terms]
    return np.asarray(np.tanh(np.bincount(documents, parts, len(shares))) * shares, np.float32)


def _through_imports(index: Index, matches: Scores) -> Scores:
    """Gains for what the best files import and what imports them. A file with many such links gains less."""
    seeds = np.zeros_like(matches)
    leading = best(matches, _SEEDS)
    seeds[leading] = matches[leading]
    gains = np.zeros(len(matches))
    for weight, (origins, targets) in ((1.0, index.edges.T), (_IMPORTER, index.edges.T[::-1])):
        degrees = np.bincount(origins)[origins] * np.bincount(targets)[targets]
        gains += weight * np.bincount(targets, seeds[origins] / degrees**0.25, len(matches))
    return np.tanh(gains).astype(np.float32)


def _with_originals(index: Index, roles: Integers, named: Scores) -> Scores:
    """Naming a built copy, as a stack trace does, names its source too. A name that fits both means the source."""
    passed = named.copy()
    for copy in np.flatnonzero(named * (roles == Role.COPY)).tolist():
        if (original := original_of(index, roles, copy)) is not None:
            passed[original] = min(passed[original] + named[copy], 1)
            if named[original]:
                passed[copy] = 0
    return passed

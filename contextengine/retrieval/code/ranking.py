"""Scores every file and chunk of an index for a task."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from contextengine.retrieval.code.clues import Clues
from contextengine.retrieval.code.index import CHUNKS, LENGTH, ROLE, Index
from contextengine.retrieval.code.mentions import mentioned
from contextengine.retrieval.code.roles import Role, is_named_as_test
from contextengine.retrieval.code.vocabulary import NAME, PATH, TEXT
from contextengine.search.fusion import Scores, best, fuse
from contextengine.search.postings import Integers, Postings

_ROLE_WEIGHTS = {Role.SOURCE: 1.0, Role.TEST: 0.5, Role.DOC: 0.5, Role.BUILD: 0.6, Role.OTHER: 0.5}
_ASKED_FOR = 1.2
_SEEDS = 10
W = {
    "file": 1,
    "chunk": 1,
    "path": 0.3,
    "name": 0.3,
    "defs": 0.2,
    "named": 0.3,
    "imp": 0.1,
    "cname": 0.3,
    "cdefs": 0.3,
    "frame": 0.4,
    "fb": 0.75,
    "cb": 0.75,
    "mix": 0.5,
    "cen": 0.0,
}


@dataclass(frozen=True)
class Ranking:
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


def rank(index: Index, task: str, recency: Mapping[str, float]) -> Ranking:
    clues, owners, size = Clues(task), index.owners, len(index.paths)
    queries = clues.words(TEXT), clues.words(NAME), clues.words(PATH), clues.identifiers()
    text, names, paths, defined = index.postings(*map(list, queries))
    in_text, in_names, in_paths, in_defined = (np.array(list(query.values()), np.float32) for query in queries)
    named_files, named_chunks = mentioned(index, clues.places())

    lengths = index.chunks[:, LENGTH]
    chunk_text = text.scores(lengths, in_text, b=W["cb"])
    chunk_names = names.scores(np.ones_like(lengths), in_names)
    file_text = text.grouped(owners).scores(np.bincount(owners, lengths, size).astype(np.int64), in_text, b=W["fb"])
    file_paths = paths.grouped(owners).scores(np.array([path.count("/") + 2 for path in index.paths]), in_paths)
    chunk_defines = _shared(defined, in_defined, len(lengths))
    file_defines = _shared(defined.grouped(owners), in_defined, size)

    files = _unit(
        (W["file"], file_text),
        (W["chunk"], _greatest(chunk_text, owners, size)),
        (W["path"], file_paths),
        (W["name"], _greatest(chunk_names, owners, size)),
    )
    files += W["defs"] * np.tanh(file_defines) + W["named"] * named_files
    guessed = not files.any()
    fame = np.log1p(np.bincount(index.edges[:, 1], minlength=size)).astype(np.float32)
    files += 1 + fame if guessed else W["imp"] * _through_imports(index, files)
    files *= 1 + W["cen"] * _scaled(fame)
    if recency:
        files *= 1 + 0.1 * np.array([recency.get(path, 0) for path in index.paths], np.float32)
    roles = _roles(index)
    weights = _ROLE_WEIGHTS | dict.fromkeys(clues.roles(), _ASKED_FOR)
    # A file that the task names is wanted whatever it is for.
    by_role = np.array([weights[role] for role in Role], np.float32)[roles]
    files = _scaled(files * np.maximum(by_role, 0.8 * named_files) * (index.files[:, CHUNKS] > 0))

    matching = _scaled(chunk_text) + W["cname"] * _scaled(chunk_names)
    matching += W["cdefs"] * np.tanh(chunk_defines) + W["frame"] * named_chunks
    matching = _scaled(matching * by_role[owners])
    chunks = (W["mix"] * files[owners] + (1 - W["mix"]) * matching) * (files[owners] > 0)
    return Ranking(files, chunks, matching, roles, guessed)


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
    return np.bincount(definitions.documents, shares, size).astype(np.float32)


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


def _roles(index: Index) -> Integers:
    """What the product itself imports is part of it, even from a folder called `test` or `build`."""
    roles = index.files[:, ROLE].copy()
    importers, imported = index.edges.T
    for file in set(imported[(roles[importers] == Role.SOURCE) & (roles[imported] != Role.SOURCE)].tolist()):
        if not is_named_as_test(index.paths[file]):
            roles[file] = Role.SOURCE
    return roles

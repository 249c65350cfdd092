"""Finds the files and chunks that a task names outright."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from contextengine.retrieval.code.index.repository import Index
from contextengine.retrieval.code.rank.clues import Place
from contextengine.search.fusion import Scores


def mentioned(index: Index, places: Sequence[Place]) -> tuple[Scores, Scores]:
    """From 0 to 1 for each file and each chunk. A name that fits several files is shared among them."""
    files, chunks = np.zeros(len(index.paths), np.float32), np.zeros(len(index.names), np.float32)
    by_name: dict[str, list[int]] = defaultdict(list)
    for file, path in enumerate(index.paths if places else ()):
        by_name[path.rpartition("/")[2]].append(file)
    for place in places:
        found = _by_path(place.parts, by_name, index.paths) or _by_module(place.parts[-1], by_name, index.paths)
        for file in found:
            files[file] = max(files[file], place.weight / len(found))
            for number in _frames(index, file, place):
                chunks[number] = max(chunks[number], place.weight / len(found))
    return files, chunks


def _by_path(parts: Sequence[str], by_name: dict[str, list[int]], paths: list[str], least: int = 1) -> list[int]:
    """The files that share the longest ending with a path, which may be from another machine."""
    found = by_name.get(parts[-1], [])
    for length in range(2, len(parts) + 1):
        if not found:
            break
        ending = "/" + "/".join(parts[-length:])
        if closer := [file for file in found if f"/{paths[file]}".endswith(ending)]:
            found = closer
        else:
            return found if length > least else []
    return found


def _by_module(dotted: str, by_name: dict[str, list[int]], paths: list[str]) -> list[int]:
    """`a.b.C.method` is in `a/b.py`, `a/b/__init__.py` or `a/b/C.java`."""
    parts = dotted.split(".")[:12]
    for length in range(len(parts), 1, -1):
        *folders, last = parts[:length]
        for ending in ([f"{last}.py"], [last, "__init__.py"], [f"{last}.java"]):
            if found := _by_path([*folders, *ending], by_name, paths, least=len(ending) + 1):
                return found
    return []


def _frames(index: Index, file: int, place: Place) -> list[int]:
    """By the function's name if there is one, since line numbers are often from another version."""
    if not (place.line or place.function):
        return []
    chunks = index.chunks_of(file)
    named = [n for n in chunks if place.function and index.names[n].rpartition(".")[2] == place.function]
    at_line = [n for n in named or chunks if index.chunk(n).start <= place.line <= index.chunk(n).end]
    return at_line or named

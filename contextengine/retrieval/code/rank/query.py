"""What a task's text says about where to look (words, identifiers, paths, tracebacks), and the files that it names."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse, pairwise
from typing import NamedTuple

import numpy as np

from contextengine.retrieval.code.index.repository import DEFINES, Index, Vocabulary, key
from contextengine.retrieval.code.index.roles import Role
from contextengine.search.fusion import Scores

_TITLE = 2.0
_PLAIN_WORD = 0.25
_IN_SNIPPET = 0.6
_TITLE_CHARACTERS = 200
_MOST_PLACES = 200
_SEARCHED_FOR_PATHS = 20_000

_DOTTED = re.compile(r"(?<!\w)[^\W\d]\w*+(?:(?:\.|::|#)[^\W\d]\w*+)*+")
_PAIRS = re.compile(r"(?<!\w)([A-Za-z]{2,30})[ -](?=([A-Za-z]{2,30})\b)")
_SNIPPET = re.compile(r"(?m)^```(?s:.*?)(?:^```|\Z)|^(?:[ \t]|>>>|\$ ).*")
_LOOKS_LIKE_CODE = re.compile(r"_|.[A-Z]|\W")
UNSPACED = r"[\u3040-\u9fff\uac00-\ud7af]"
"""A letter of Chinese, Japanese or Korean, which put no space between a name and the words around it."""

_IN_PATH = rf"(?:(?!{UNSPACED})[\w./\\@-]|(?<=\w)\+(?=[A-Z]))"  # a plus as in `Date+Format.swift`
_USUAL_PATH = re.compile(f"{_IN_PATH}++")
_IN_FILE = r"(?:(?:\", line |:|#L)(?P<line>\d{1,7})(?:[,:] in (?P<function>\w+))?| in (?P<inside>\w+)\()?"
_VERBS = r"add|write|create|fix|update|improve|extend|repair|refactor|remove|rewrite|port|speed up|missing"
_ABOUT = {
    Role.TEST: re.compile(
        rf"(?i)^\W*tests?(?:[:(]| (?:for|that|the)\b)|\b(?:{_VERBS}|flaky|failing|broken) (?:[\w-]+ ){{0,3}}"
        r"(?<!in )(?<!for )(?<!when )(?<!with )(?:tests?|specs?)\b|\b(?:test coverage|(?:unit|regression) tests?)\b"
    ),
    Role.DOC: re.compile(r"(?i)^\W*(?:doc|document)\b|\b(?:docs|documentation|readme|changelog|tutorial|guide)\b"),
    Role.BUILD: re.compile(r"(?i)\b(?:ci|workflows?|dependency|dependencies|packaging|docker\w*|makefile|bump)\b"),
}


class Place(NamedTuple):
    """A file or module that the task names, perhaps as a frame of a traceback."""

    parts: tuple[str, ...]
    line: int
    function: str
    weight: float


@dataclass(frozen=True)
class TaskQuery:
    """A task's text as a query: weighted words, identifiers, paths and traceback frames."""

    task: str

    @property
    def title(self) -> str:
        """The first line, where people put the gist."""
        return self.task.strip().partition("\n")[0][:_TITLE_CHARACTERS]

    @property
    def prose(self) -> str:
        """Without snippets and the frames of tracebacks."""
        return _SNIPPET.sub("\n", self.task)

    def words(self, field: str) -> dict[int, float]:
        """Each term's weight. A snippet that shows a fault says less about its place than the prose around it."""
        vocabulary = Vocabulary(field)
        counts = Counter(vocabulary.keys_in(self.task))
        prose = self.prose
        emphasis = dict.fromkeys(vocabulary.keys_in(prose), 1.0)
        emphasis |= dict.fromkeys(vocabulary.keys_in(self.title), _TITLE)
        weights = {term: (1 + math.log(count)) * emphasis.get(term, _IN_SNIPPET) for term, count in counts.items()}
        # "keep alive" may be `keepAlive` or `keep_alive` in the code.
        for text, weight in ((prose, 1), (self.title, _TITLE)):
            for term in vocabulary.keys_in(" ".join(map("".join, _PAIRS.findall(text))).lower()):
                weights[term] = max(weight, weights.get(term, 0))
        return weights

    def identifiers(self) -> dict[int, float]:
        """The names whose definitions are wanted. A plain word may be one too, but is mostly just a word."""
        weights: dict[int, float] = {}
        text, title = self.task.strip(), len(self.title)
        for found in _DOTTED.finditer(text):
            marked = text[found.end() : found.end() + 1] in ("(", "`") or _LOOKS_LIKE_CODE.search(found[0])
            weight = (1 if marked else _PLAIN_WORD) * (_TITLE if found.start() < title else 1)
            parts = re.split(r"\W+", found[0])
            for name in (*parts, *map(".".join, pairwise(parts))):
                term = key(DEFINES, name)
                weights[term] = max(weight, weights.get(term, 0))
        return weights

    def path_pattern(self, known: Iterable[str]) -> str:
        """What matches a path. With a space or a bracket, as in `app/[id]/page.tsx`, it must be one that is known."""
        is_written, unusual = cache(self.task[:_SEARCHED_FOR_PATHS].__contains__), set()
        for path in filterfalse(_USUAL_PATH.fullmatch, known):
            parts = path.split("/")
            if "." in parts[-1] and is_written(parts[-1]):
                unusual.add(next(filter(is_written, ("/".join(parts[depth:]) for depth in range(len(parts))))))
        longest_first = sorted(filterfalse(_USUAL_PATH.fullmatch, unusual), key=len, reverse=True)[:_MOST_PLACES]
        return rf"(?<!{_IN_PATH})(?:{'|'.join([*map(re.escape, longest_first), _IN_PATH])})++"

    def places(self, known: Iterable[str]) -> list[Place]:
        named: list[Place] = []
        frames: list[Place] = []
        for found in re.finditer(f"(?P<path>{self.path_pattern(known)}){_IN_FILE}", self.task):
            path = found["path"].replace("\\", "/").rstrip(".-")
            if "." in path or "/" in path:
                line, function = int(found["line"] or 0), found["function"] or found["inside"] or ""
                (frames if line or function else named).append(Place(tuple(path.split("/")), line, function, 1))
        if "most recent call last" in self.task or any(frame.function for frame in frames):
            frames.reverse()  # Python prints the innermost frame last, and other languages first
        weighted = [frame._replace(weight=1 / math.sqrt(depth)) for depth, frame in enumerate(frames[:_MOST_PLACES], 1)]
        return [*list(dict.fromkeys(named))[:_MOST_PLACES], *weighted]

    def roles(self) -> list[Role]:
        """The kinds of file, other than source, that the task is about."""
        return [role for role, pattern in _ABOUT.items() if pattern.search(self.title)]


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
    """The chunks of a traceback frame: by function name if there is one, since line numbers are often outdated."""
    if not (place.line or place.function):
        return []
    chunks = index.chunks_of(file)
    named = [n for n in chunks if place.function and index.names[n].rpartition(".")[2] == place.function]
    at_line = [n for n in named or chunks if index.chunk(n).start <= place.line <= index.chunk(n).end]
    return at_line or named

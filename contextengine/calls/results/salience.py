"""Finds the passages that stand out: the one error in a log, the one row unlike the others.

Passages that differ only in numbers and ids are of one kind. A kind stands out when it speaks of trouble, or when it
is seldom seen and has a word that is seldom seen. It takes one pass, and memory that does not grow with the text.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest

from contextengine.calls.results.document import ResultPassage

_FAILING_STATUS = re.compile(r"[45](?<![\w.].)\d\d\b(?!\.\d)")
_VARIABLE = re.compile(r"(?<![\w-])(?:[a-zA-Z_-]*+\d[\w-]*+|[a-f]{7,}+\b)", re.ASCII)
_WORD = re.compile(r"[^\W\d_]{2,40}")
_GRAVE = "fatal|panic|critical|traceback|segfault|segmentation fault|out of memory|corrupt"
_BAD = r"error|exception|\bfail|denied|refused|timed out|abort|crash|\berr\b|错误|失败|エラー|오류"
_TROUBLES = tuple(re.compile(words) for words in (_GRAVE, _BAD, "warn"))

_BATCH = 500
_MAX_KINDS = 10_000
_MAX_WORDS = 100_000
_MAX_SHOWN = 40
_RARE_SHARE = 0.02


@dataclass(slots=True)
class _Kind:
    first: ResultPassage
    trouble: int
    """0 for the gravest, and the number of levels for none."""
    count: int = 0


class Salience:
    def __init__(self, passages: Iterator[ResultPassage]) -> None:
        self._kinds: dict[str, _Kind] = {}
        self._words: Counter[str] = Counter()
        self._total = self._distinct = 0
        while batch := list(islice(passages, _BATCH)):
            self._add(batch)

    @property
    def repetitive(self) -> bool:
        """As a log or a table is, so that a few lines show what the others are like."""
        return self._distinct * 5 < self._total

    @property
    def has_signal(self) -> bool:
        """Whether standing out means something here: most lines are alike, or some report trouble."""
        return self.repetitive or any(kind.trouble < len(_TROUBLES) for kind in self._kinds.values())

    def notable(self) -> list[ResultPassage]:
        """The first passage of each kind that stands out, the most telling first."""
        troubled, rare = self._ranked()
        seldom = max(1.0, self._total * _RARE_SHARE)
        rare = [kind for kind in rare[:_MAX_SHOWN] if self._kinds[kind].count <= seldom]
        if not self.repetitive:  # where every line is different, being different says little
            rare = [kind for kind in rare[:5] if self._rarest(kind)[0] <= seldom]
        mixed = (kind for pair in zip_longest(troubled, rare) for kind in pair if kind is not None)
        return [self._focused(kind) for kind in islice(mixed, _MAX_SHOWN)]

    def _add(self, batch: list[ResultPassage]) -> None:
        masked = _VARIABLE.sub("#", _FAILING_STATUS.sub("xx", "\n".join(passage.text for passage in batch)))
        self._total += len(batch)
        kinds = masked.split("\n")
        for kind, passage in zip(kinds, batch, strict=True):
            if (known := self._kinds.get(kind)) is None:
                known = self._kinds[kind] = _Kind(passage, _trouble(kind)[0])
                self._distinct += 1
            known.count += 1
        for kind, count in Counter(kinds).items():
            words = set(_WORD.findall(kind))
            self._words.update(words if count == 1 else dict.fromkeys(words, count))
        if len(self._words) > _MAX_WORDS:  # a word that is not counted is taken for a rare one
            self._words = Counter(dict(self._words.most_common(_MAX_WORDS // 4)))
        if len(self._kinds) > _MAX_KINDS:
            kept = (kind for ranked in self._ranked() for kind in ranked[: _MAX_KINDS // 10])
            self._kinds = {kind: self._kinds[kind] for kind in kept}

    def _ranked(self) -> tuple[list[str], list[str]]:
        """The kinds that speak of trouble, and the others."""
        kinds = self._kinds
        ranked = sorted(kinds, key=lambda kind: (kinds[kind].trouble, kinds[kind].count, -self._surprise(kind)))
        split = sum(known.trouble < len(_TROUBLES) for known in kinds.values())
        return ranked[:split], ranked[split:]

    def _surprise(self, kind: str) -> float:
        return sum(1 / self._words.get(word, 1) for word in _WORD.findall(kind, 0, 400))

    def _rarest(self, kind: str) -> tuple[int, str]:
        return min(((self._words.get(word, 1), word) for word in _WORD.findall(kind)), default=(self._total, ""))

    def _focused(self, kind: str) -> ResultPassage:
        passage = self._kinds[kind].first
        level, position = _trouble(passage.text)
        focus = position if level < len(_TROUBLES) else passage.text.find(self._rarest(kind)[1])
        return passage._replace(focus=max(focus, 0))


def _trouble(text: str) -> tuple[int, int]:
    """The gravest level that the text speaks of, and where."""
    folded = text.lower()
    found = ((level, match.start()) for level, words in enumerate(_TROUBLES) if (match := words.search(folded)))
    return next(found, (len(_TROUBLES), 0))

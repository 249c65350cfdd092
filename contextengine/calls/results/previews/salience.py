"""Finds the passages that stand out: the one error in a log, the one row unlike the others.

Passages that differ only in numbers and ids are of one kind. A kind stands out when it speaks of trouble, or when it
is seldom seen and has a word that is seldom seen. It takes one pass, and memory that does not grow with the text.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from contextengine.calls.results.document import ResultPassage
from contextengine.calls.results.previews.trouble import trouble
from contextengine.core.background import checkpoint

_FAILING_STATUS = re.compile(r"[45](?<![\w.].)\d\d\b(?!\.\d)")
_ABOUT_A_REQUEST = re.compile(r"GET|POST|PUT|PATCH|DELETE|HTTP|[Ss]tatus|[Cc]ode")
_VARIABLE = re.compile(r"(?<![\w-])(?:[a-zA-Z_-]*+\d[\w-]*+|[a-f]{7,}+\b)", re.ASCII)
_WORD = re.compile(r"[^\W\d_]{2,40}")

_BATCH = 100
_MAX_KINDS = 10_000
_MAX_WORDS = 100_000
_FEW_KINDS = 10
_RARE_SHARE = 0.02


@dataclass(slots=True)
class Kind:
    """Passages that are alike."""

    first: ResultPassage
    last: int
    """Where the last one starts."""
    trouble: int
    count: int = 0


def kind_of(text: str) -> str:
    """With numbers and ids masked, but a request's failing status told from a good one."""

    def status(found: re.Match[str]) -> str:
        before = text[max(found.start() - 300, 0) : found.start()].rpartition("\n")[2]
        return "xx" if _ABOUT_A_REQUEST.search(before) else found[0]

    return _VARIABLE.sub("#", _FAILING_STATUS.sub(status, text))


class Salience:
    """The kinds of a text's passages. `clean` takes the noise out of some lines, and keeps their number."""

    def __init__(self, passages: Iterator[ResultPassage], clean: Callable[[str], str] = str) -> None:
        self.kinds: dict[str, Kind] = {}
        self._clean = clean
        self._words: Counter[str] = Counter()
        self._total = self._distinct = 0
        while batch := list(islice(passages, _BATCH)):
            checkpoint()
            self._add(batch)

    @property
    def repetitive(self) -> bool:
        """As a log or a table is, so that a few lines show what the others are like."""
        return self._distinct * 5 < self._total

    @property
    def monotonous(self) -> bool:
        """A few kinds make up nearly all of it. Records that are printed over many lines have more."""
        most_common = sorted(kind.count for kind in self.kinds.values())[-_FEW_KINDS:]
        return self.repetitive and sum(most_common) > 0.9 * self._total

    def troubled(self, most: int) -> list[Kind]:
        """The gravest first and, among equals, the rare and the late."""
        found = [kind for kind in self.kinds.values() if kind.trouble]
        return sorted(found, key=lambda kind: (-kind.trouble, kind.count.bit_length() // 3, -kind.last))[:most]

    def rare(self, most: int) -> list[ResultPassage]:
        """The first passage of each kind that is seldom seen, the most surprising first."""
        seldom = max(1.0, self._total * _RARE_SHARE)
        names = [name for name in self._by_rarity()[:most] if self.kinds[name].count <= seldom]
        if not self.repetitive:  # where every line is different, being different says little
            names = [name for name in names[:5] if self._rarest(name)[0] <= seldom]
        firsts = ((self.kinds[name].first, self._rarest(name)[1]) for name in names)
        return [first._replace(focus=max(first.text.find(word), 0)) for first, word in firsts]

    def _add(self, batch: list[ResultPassage]) -> None:
        cleaned = self._clean("\n".join(passage.text.replace("\n", " ") for passage in batch))
        self._total += len(batch)
        names = kind_of(cleaned).split("\n")
        for name, line, passage in zip(names, cleaned.split("\n"), batch, strict=True):
            if (known := self.kinds.get(name)) is None:
                level, focus = trouble(line)
                known = self.kinds[name] = Kind(passage._replace(focus=focus), 0, level)
                self._distinct += 1
            known.count += 1
            known.last = passage.start
        for name, count in Counter(names).items():
            words = set(_WORD.findall(name))
            self._words.update(words if count == 1 else dict.fromkeys(words, count))
        if len(self._words) > _MAX_WORDS:  # a word that is not counted is taken for a rare one
            self._words = Counter(dict(self._words.most_common(_MAX_WORDS // 4)))
        if len(self.kinds) > _MAX_KINDS:
            some = _MAX_KINDS // 20
            ranked, grave = self._by_rarity(), {id(kind) for kind in self.troubled(2 * some)}
            kept = {*ranked[:some], *ranked[-some:]}
            self.kinds = {name: kind for name, kind in self.kinds.items() if name in kept or id(kind) in grave}

    def _by_rarity(self) -> list[str]:
        def rarity(name: str) -> tuple[int, float]:
            checkpoint()
            return self.kinds[name].count, -sum(1 / self._words.get(word, 1) for word in _WORD.findall(name, 0, 400))

        return sorted((name for name, kind in self.kinds.items() if not kind.trouble), key=rarity)

    def _rarest(self, name: str) -> tuple[int, str]:
        return min(((self._words.get(word, 1), word) for word in _WORD.findall(name)), default=(self._total, ""))

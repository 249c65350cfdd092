"""Turns ranked chunks into blocks, has the packer choose, and puts what it chose back together by file."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from contextengine.core.blocks import Block, Form, Pack
from contextengine.models.profiles import Compression
from contextengine.packing.forms import counted
from contextengine.packing.packer import pack_text
from contextengine.packing.policy import Risk
from contextengine.retrieval.code.index.indexing import refreshed
from contextengine.retrieval.code.index.repository import SIZE, Index
from contextengine.retrieval.code.pack.options import Repository
from contextengine.retrieval.code.pack.render import FileRenderer, Part
from contextengine.retrieval.code.pack.risk import assess
from contextengine.retrieval.code.pack.skipped import Skipped
from contextengine.retrieval.code.pack.wanted import MOST_DEFINITIONS, Wanted
from contextengine.retrieval.code.rank.ranking import CodeRanking, rank
from contextengine.retrieval.files.chunking import Chunk
from contextengine.retrieval.files.git import recency
from contextengine.retrieval.files.skipping import Skip
from contextengine.retrieval.files.walking import read_or_skip
from contextengine.search.fusion import best

# A file of up to this many bytes is offered whole: its pieces would save little and be harder to follow.
_SMALL_FILE: dict[Compression, int] = {"tight": 500, "balanced": 1500, "light": 6000}
_LEADING_FILES = 5
_OUTLINE_ROWS = 8
_OVERSUPPLY = 1.2  # counting is the costly step, so the packer is offered only a little more than fits
_CLOSE_TO_BEST = 0.9
_MIN_FILE_SCORE = 0.05
_NAMED_PRIORITY = 3
_PASSING_SHARE = 0.4  # of the budget, for functions named in passing and for a name's less likely definitions


class Codebase:
    """The repositories that are packed together, with their joint index."""

    def __init__(self, repositories: Sequence[Repository], data_dir: Path) -> None:
        self._repositories = repositories
        self._renderers: dict[int, FileRenderer | None] = {}
        self.unread: dict[int, Skip] = {}
        """The indexed files that turned out not to be packable."""
        skipped: dict[str, dict[str, Skip]] = {repo.prefix: {} for repo in repositories}
        indexes = {
            repo.prefix: refreshed(repo.root, data_dir, repo.exclude, skipped[repo.prefix]) for repo in repositories
        }
        self.index = Index.joined({prefix: index for prefix, (index, _) in indexes.items()})
        self.files_read = sum(count for _, count in indexes.values())
        by_walk = {prefix + path: why for prefix, paths in skipped.items() for path, why in paths.items()}
        self.skipped = Skipped(repositories, self.index, by_walk)

    def rank(self, task: str) -> CodeRanking:
        recent: dict[str, float] = {}
        for repo in self._repositories:
            recent |= {repo.prefix + path: score for path, score in recency(repo.root).items()}
        return rank(self.index, task, recent)

    def wanted(self, task: str, ranking: CodeRanking) -> Wanted:
        def lines_of(file: int) -> list[str] | None:
            return renderer.lines if (renderer := self.renderer(file)) else None

        return Wanted(task, self.index, ranking, self.skipped, lines_of)

    def renderer(self, file: int) -> FileRenderer | None:
        """None for a file that is not UTF-8, or has gone since it was indexed."""
        if file not in self._renderers:
            path = self.index.paths[file]
            text = read_or_skip(*self.skipped.locate(path))
            if isinstance(text, Skip):
                self.unread[file] = text
            self._renderers[file] = FileRenderer(path, text) if text and isinstance(text, str) else None
        return self._renderers[file]


class Selection(NamedTuple):
    parts: list[Part]
    """Best first."""
    text: str
    tokens: int
    pack: Pack
    risk: Risk
    reason: str
    skipped: dict[str, Skip]
    """The files that the task names or matches, and that cannot be packed."""


@dataclass
class Selector:
    """Chooses the chunks of a ranked codebase that fit a budget."""

    codebase: Codebase
    ranking: CodeRanking
    wanted: Wanted
    count: Callable[[str], int]
    compression: Compression = "balanced"

    def related(self, limit: int | None = None) -> list[int]:
        """The files worth any tokens at all, best first. Under a limit, those that the task names are kept first."""
        ranked = self.ranking.order()[: np.count_nonzero(self.ranking.files >= _MIN_FILE_SCORE)]
        named = [
            function.file for _, definitions in self.wanted.functions for function in definitions[:MOST_DEFINITIONS]
        ]
        files = list(dict.fromkeys([*ranked, *self.wanted.files, *named]))
        kept = set(list(dict.fromkeys([*self.wanted.leading_files(), *files]))[:limit])
        return [file for file in files if file in kept]

    def needed(self) -> int:
        """How many files cannot be left out without hiding a likely answer."""
        close = 0 if self.ranking.guessed else int(np.count_nonzero(self.ranking.files >= _CLOSE_TO_BEST))
        return max(close, len(self.wanted.leading_files()), 3)

    def select(self, files: Sequence[int], budget: int) -> Selection:
        """From these files, which come best first."""
        offers = dict(self.offers(files, budget))
        index = self.codebase.index

        def parts(pack: Pack) -> list[Part]:
            shown: dict[int, list[Chunk]] = defaultdict(list)
            outlined: dict[int, list[Chunk]] = {}
            for block, form in pack.chosen:
                file = int(index.owners[offers[block][0]])
                if form.name == "outline":
                    outlined[file] = self._outline(file)
                else:
                    shown[file] += map(index.chunk, offers[block])
            renderers = ((file, self.codebase.renderer(file)) for file in files if file in shown or file in outlined)
            return [renderer.part(shown[file], outlined.get(file, ())) for file, renderer in renderers if renderer]

        count = cache(self.count)
        pack, text = pack_text(list(offers), budget, lambda pack: "\n".join(part.text for part in parts(pack)), count)
        packed = {number for block, form in pack.chosen if form.name != "outline" for number in offers[block]}
        unread = {file: why for file, why in self.codebase.unread.items() if file in files}
        risk = assess(index, self.ranking, self.wanted, packed, unread)
        skipped = {path: file.why for path, file in self.wanted.skipped.items()}
        skipped |= {index.paths[file]: why for file, why in unread.items()}
        return Selection(parts(pack), text, count(text), pack, *risk, skipped)

    def offers(self, files: Sequence[int], budget: int, *, alone: bool = False) -> Iterator[tuple[Block, list[int]]]:
        """Blocks, each with the chunks that it shows. The functions that the task names come first, each as one.

        A leading file's best block may shrink to the file's outline. Blocks that stand `alone` each have a heading,
        and claim no priority over another source's. So they have no outline either: weaker chunks would take the room
        that the best ones need to grow out of it.
        """
        index, scores = self.codebase.index, self.ranking.chunks
        leading = {file: 2 if file == files[0] else 1 for file in files[:_LEADING_FILES]}
        leading |= {file: 2 for file in self.wanted.files if file in files}
        eligible = np.flatnonzero(np.isin(index.owners, files))
        firsts = [] if alone else [number for file in leading for number in self._best_chunks(file, 1)]
        opened: set[int] = set()
        offered: set[int] = set()
        supply = 0
        for block, numbers in self._named_functions(set(files), budget, alone):
            yield block, numbers
            opened.add(int(index.owners[numbers[0]]))
            offered.update(numbers)
            supply += block.forms[0].tokens
        for number in (*firsts, *eligible[np.argsort(-scores[eligible], kind="stable")].tolist()):
            file = int(index.owners[number])
            if supply > budget * _OVERSUPPLY and number not in firsts:
                return
            if number in offered or not (renderer := self.codebase.renderer(file)):
                continue
            small = index.files[file, SIZE] <= min(_SMALL_FILE[self.compression], budget)
            numbers = [other for other in index.chunks_of(file) if other not in offered] if small else [number]
            chunks = [index.chunk(number) for number in numbers]
            # The first block of a file pays for its heading.
            texts = {"code": renderer.excerpt(chunks) if file in opened and not alone else renderer.part(chunks).text}
            if number in firsts:
                texts["outline"] = renderer.part((), self._outline(file)).text
            forms = counted(texts, lambda text: self.count(text) + 1)
            name = renderer.citation(chunks)
            priority = leading[file] if number in firsts else 0
            yield Block(name, "code", forms, float(scores[number]), priority, provenance=renderer.path), numbers
            opened.add(file)
            offered.update(numbers)
            supply += _usable(forms, budget)

    def _named_functions(self, files: set[int], budget: int, alone: bool) -> Iterator[tuple[Block, list[int]]]:
        """Those that fit together. One that does not is left to compete in pieces."""
        index, top = self.codebase.index, float(self.ranking.chunks.max(initial=0))
        candidates = [
            (symbol.central and (function.file == definitions[0].file), place, function)
            for symbol, definitions in self.wanted.functions
            for place, function in enumerate(definitions[:MOST_DEFINITIONS])
            if function.file in files
        ]
        candidates.sort(key=lambda candidate: (not candidate[0], candidate[1]))
        left, spare = budget, int(budget * _PASSING_SHARE)
        offered: set[int] = set()
        for is_central, _, function in candidates:
            numbers = [number for number in function.chunks if number not in offered]
            if not numbers or not (renderer := self.codebase.renderer(function.file)):
                continue
            chunks = list(map(index.chunk, numbers))
            forms = counted({"code": renderer.part(chunks).text}, lambda text: self.count(text) + 1)
            if forms[0].tokens <= (left if is_central else min(left, spare)):
                left -= forms[0].tokens
                spare -= 0 if is_central else forms[0].tokens
                offered.update(numbers)
                priority = 0 if alone else _NAMED_PRIORITY if is_central else 1
                score = top if is_central else float(self.ranking.chunks[numbers].max())
                yield (
                    Block(renderer.citation(chunks), "code", forms, score, priority, provenance=renderer.path),
                    numbers,
                )

    def _best_chunks(self, file: int, limit: int) -> list[int]:
        chunks = self.codebase.index.chunks_of(file)
        return [chunks[place] for place in best(self.ranking.chunks[chunks.start : chunks.stop], limit)]

    def _outline(self, file: int) -> list[Chunk]:
        chunks = [self.codebase.index.chunk(number) for number in self._best_chunks(file, _OUTLINE_ROWS * 2)]
        return ([chunk for chunk in chunks if chunk.signature] or chunks)[:_OUTLINE_ROWS]


def _usable(forms: Sequence[Form], budget: int) -> int:
    """What a block counts towards the supply. One that could never fit counts a little, so that the search ends."""
    return forms[0].tokens if forms[0].tokens <= budget else max(budget // 50, 1)

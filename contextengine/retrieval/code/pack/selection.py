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
from contextengine.retrieval.code.rank.ranking import CodeRanking, rank
from contextengine.retrieval.files.chunking import Chunk
from contextengine.retrieval.files.git import recency
from contextengine.retrieval.files.walking import read
from contextengine.search.fusion import best

# A file of up to this many bytes is offered whole: its pieces would save little and be harder to follow.
_SMALL_FILE: dict[Compression, int] = {"tight": 500, "balanced": 1500, "light": 6000}
_LEADING_FILES = 5
_OUTLINE_ROWS = 8
_OVERSUPPLY = 1.2  # counting is the costly step, so the packer is offered only a little more than fits
_CLOSE_TO_BEST = 0.9
_MIN_FILE_SCORE = 0.05


class Codebase:
    """The repositories that are packed together, with their joint index."""

    def __init__(self, repositories: Sequence[Repository], data_dir: Path) -> None:
        self._repositories = repositories
        self._renderers: dict[int, FileRenderer | None] = {}
        indexes = {repo.prefix: refreshed(repo.root, data_dir, repo.exclude) for repo in repositories}
        self.index = Index.joined({prefix: index for prefix, (index, _) in indexes.items()})
        self.files_read = sum(count for _, count in indexes.values())

    def rank(self, task: str) -> CodeRanking:
        recent: dict[str, float] = {}
        for repo in self._repositories:
            recent |= {repo.prefix + path: score for path, score in recency(repo.root).items()}
        return rank(self.index, task, recent)

    def renderer(self, file: int) -> FileRenderer | None:
        """None for a file that has gone since it was indexed."""
        if file not in self._renderers:
            path = self.index.paths[file]
            repo = next(repo for repo in self._repositories if path.startswith(repo.prefix))
            text = read(repo.root, path.removeprefix(repo.prefix))
            self._renderers[file] = FileRenderer(path, text) if text else None
        return self._renderers[file]


class Selection(NamedTuple):
    parts: list[Part]
    """Best first."""
    text: str
    tokens: int
    pack: Pack
    risk: Risk
    reason: str


@dataclass
class Selector:
    """Chooses the chunks of a ranked codebase that fit a budget."""

    codebase: Codebase
    ranking: CodeRanking
    count: Callable[[str], int]
    compression: Compression = "balanced"

    def related(self) -> list[int]:
        """The files worth any tokens at all, best first."""
        return self.ranking.order()[: np.count_nonzero(self.ranking.files >= _MIN_FILE_SCORE)]

    def needed(self) -> int:
        """How many files cannot be left out without hiding a likely answer."""
        close = 0 if self.ranking.guessed else int(np.count_nonzero(self.ranking.files >= _CLOSE_TO_BEST))
        return max(close, 3)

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
        return Selection(parts(pack), text, count(text), pack, *self._risk(packed))

    def offers(self, files: Sequence[int], budget: int, *, alone: bool = False) -> Iterator[tuple[Block, list[int]]]:
        """Blocks, each with the chunks that it shows. A leading file's best one may shrink to the file's outline.

        Blocks that stand `alone` each have a heading, and claim no priority over another source's. So they have no
        outline either: weaker chunks would take the room that the best ones need to grow out of it.
        """
        index, scores = self.codebase.index, self.ranking.chunks
        leading = {file: 2 if file == files[0] else 1 for file in files[:_LEADING_FILES]}
        eligible = np.flatnonzero(np.isin(index.owners, files))
        firsts = [] if alone else [number for file in leading for number in self._best_chunks(file, 1)]
        opened: set[int] = set()
        offered: set[int] = set()
        supply = 0
        for number in (*firsts, *eligible[np.argsort(-scores[eligible], kind="stable")].tolist()):
            file = int(index.owners[number])
            if supply > budget * _OVERSUPPLY and number not in firsts:
                return
            if number in offered or not (renderer := self.codebase.renderer(file)):
                continue
            small = index.files[file, SIZE] <= min(_SMALL_FILE[self.compression], budget)
            numbers = list(index.chunks_of(file)) if small else [number]
            chunks = [index.chunk(number) for number in numbers]
            # The first block of a file pays for its heading.
            texts = {"code": renderer.excerpt(chunks) if file in opened and not alone else renderer.part(chunks).text}
            if number in firsts:
                texts["outline"] = renderer.part((), self._outline(file)).text
            forms = counted(texts, lambda text: self.count(text) + 1)
            name = f"{renderer.path}:{chunks[0].start}-{chunks[-1].end}"
            priority = leading[file] if number in firsts else 0
            yield Block(name, "code", forms, float(scores[number]), priority, provenance=renderer.path), numbers
            opened.add(file)
            offered.update(numbers)
            supply += _usable(forms, budget)

    def _best_chunks(self, file: int, limit: int) -> list[int]:
        chunks = self.codebase.index.chunks_of(file)
        return [chunks[place] for place in best(self.ranking.chunks[chunks.start : chunks.stop], limit)]

    def _outline(self, file: int) -> list[Chunk]:
        chunks = [self.codebase.index.chunk(number) for number in self._best_chunks(file, _OUTLINE_ROWS * 2)]
        return ([chunk for chunk in chunks if chunk.signature] or chunks)[:_OUTLINE_ROWS]

    def _risk(self, packed: set[int]) -> tuple[Risk, str]:
        """How likely it is that the code which the task needs is not in the pack."""
        index, scores = self.codebase.index, self.ranking.chunks
        if not scores.any():
            return "high", "There is no file to pack. Check the folder and what is ignored in it."
        if self.ranking.guessed:
            return "high", "Nothing matches the task, so these are the most central files. Name a file or a symbol."
        strong = best(scores, int(np.count_nonzero((scores >= 0.8 * scores.max()) & (self.ranking.matching > 0))))
        missing = [number for number in strong if number not in packed]
        if not packed or (strong and strong[0] in missing):
            path = index.paths[index.owners[scores.argmax()]]
            return "high", f"The best match, in {path}, did not fit. Raise max_tokens."
        if missing:
            advice = "Raise max_tokens or top_files, or narrow the task."
            return "medium", f"{len(missing):,} of the {len(strong):,} strongest matches are left out. {advice}"
        return "low", "Every strong match is packed in full."


def _usable(forms: Sequence[Form], budget: int) -> int:
    """What a block counts towards the supply. One that could never fit counts a little, so that the search ends."""
    return forms[0].tokens if forms[0].tokens <= budget else max(budget // 50, 1)

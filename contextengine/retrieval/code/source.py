"""A repository as a Source, for a caller that packs code beside tools, memory and history."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from contextengine.core.blocks import Block
from contextengine.core.context import CallContext
from contextengine.models.tokens import Tokenizer, Tokenizers

_OFFERED_TOKENS = 30_000  # where offering stops, since a large repository has a faint match in most files


class CodeSource:
    def __init__(self, repo: Path, data_dir: Path, tokenizers: Tokenizers) -> None:
        self._repo, self._data_dir, self._tokenizers = repo, data_dir, tokenizers

    async def offer(self, query: str, context: CallContext) -> Sequence[Block]:
        """The best chunks first. Each names its file, so any of them can stand alone."""
        return await asyncio.to_thread(self._blocks, query, await self._tokenizers.ready()) if query.strip() else ()

    def _blocks(self, query: str, tokenizer: Tokenizer) -> list[Block]:
        from contextengine.retrieval.code.job import Job
        from contextengine.retrieval.code.options import locate

        selector = Job(query, *locate(self._repo, None), self._data_dir, lambda _: tokenizer).selector
        files = [] if selector.ranking.guessed else selector.related()
        blocks = (block for block, _ in selector.offers(files, _OFFERED_TOKENS, alone=True))
        return sorted(blocks, key=lambda block: -block.score)

"""A repository as a Source, for a caller that packs code beside tools, memory and history."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from contextengine.config.paths import data_folder
from contextengine.core.background import in_daemon_thread
from contextengine.core.blocks import Block
from contextengine.core.context import CallContext
from contextengine.retrieval.code.pack.counting import tokenizer
from contextengine.retrieval.code.pack.job import LONGEST_TASK, Job
from contextengine.retrieval.code.pack.options import Location, Options, locate


class CodeSource:
    """A Source of the code that matches a turn. It offers about `max_tokens`, since most files match a little."""

    def __init__(
        self,
        repo: Location | None = None,
        *,
        workspace: Location | None = None,
        max_tokens: int = 8000,
        data_dir: Location | None = None,
    ) -> None:
        self._repositories, defaults = locate(repo, workspace)
        self._options = Options.given(max_tokens=max_tokens).over(defaults)
        self._data_dir = data_folder(Path(data_dir) if data_dir else None)

    async def offer(self, query: str, context: CallContext) -> Sequence[Block]:
        """The best chunks first. Each names its file, so any of them can stand alone."""
        task = query.strip()[:LONGEST_TASK]
        return await in_daemon_thread(partial(self._blocks, task)) if task else ()

    def _blocks(self, task: str) -> list[Block]:
        job = Job(task, self._repositories, self._options, self._data_dir, partial(tokenizer, downloads=False))
        selector = job.selector
        files = [] if selector.ranking.guessed else selector.related(self._options.top_files)
        blocks = (block for block, _ in selector.offers(files, job.budget, alone=True))
        return sorted(blocks, key=lambda block: -block.score)

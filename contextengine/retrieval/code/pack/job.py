"""One task on one codebase, from the options to the run."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json
from contextengine.models.profiles import DEFAULT_VOCABULARY, profile_of
from contextengine.models.tokens import Tokenizer
from contextengine.retrieval.code.pack.options import Options, Repository
from contextengine.retrieval.code.pack.runs import HEADER
from contextengine.retrieval.code.pack.selection import Codebase, Selection, Selector

_DEFAULT_MAX_TOKENS = 30_000
LONGEST_TASK = 500_000


class Job:
    """One task on one codebase. Making it indexes and ranks. `tokenizer_for` takes a vocabulary's name."""

    def __init__(
        self,
        task: str,
        repositories: Sequence[Repository],
        options: Options,
        data_dir: Path,
        tokenizer_for: Callable[[str], Tokenizer],
    ) -> None:
        if not isinstance(task, str) or not task.strip():
            raise ConfigError('The task is empty. Say what is to be done, as in "add caching to the client".')
        if len(task) > LONGEST_TASK:
            raise ConfigError(f"The task is over {LONGEST_TASK:,} characters. Keep the part that says what is wrong.")
        self.task, self.options = task, options
        self.repositories = [repo._replace(exclude=repo.exclude + options.exclude) for repo in repositories]
        self.seconds: dict[str, float] = {}
        self.profile = profile = profile_of(options.model_profile) if options.model_profile else None
        self.budget = options.max_tokens or (profile.default_max_tokens if profile else _DEFAULT_MAX_TOKENS)
        if profile:
            self.budget = min(self.budget, profile.context_window)
        with self.timed("index"):
            self.codebase = Codebase(self.repositories, data_dir)
        with self.timed("rank"):
            ranking = self.codebase.rank(task)
            wanted = self.codebase.wanted(task, ranking)
        with self.timed("tokenizer"):
            self.tokenizer = tokenizer_for(profile.tokenizer if profile else DEFAULT_VOCABULARY)
        compression = profile.compression if profile else "balanced"
        self.selector = Selector(self.codebase, ranking, wanted, self.tokenizer.count, compression)

    def select(self, reserve: int = 0) -> Selection:
        files = self.selector.related(self.options.top_files)
        if (limit := self.options.max_files_included) is not None:
            # A policy trims the long tail. It does not hide a likely answer: that is reported as a violation.
            files = self.selector.related(min(len(files), max(limit, self.selector.needed())))
        with self.timed("pack"):
            return self.selector.select(files, max(self.budget - reserve, 0))

    def heading(self) -> Json:
        """What every report on this job starts with."""
        repos = [{"name": repo.prefix[:-1] or repo.root.name, "path": str(repo.root)} for repo in self.repositories]
        profile = asdict(self.profile) if self.profile else None
        return {**HEADER, "task": self.task, "repos": repos, "model_profile": profile}

    def run(self) -> Json:
        selection = self.select()
        return {
            **self.heading(),
            "files_included": [part.path for part in selection.parts],
            "compressed_context": [part.as_json() for part in selection.parts],
            "files_skipped": [{"path": path, "reason": why.value} for path, why in selection.skipped.items()],
            "budget": {
                "max_tokens": self.budget,
                "estimated_input_tokens": selection.tokens,
                "tokenizer": self.tokenizer.name,
            },
            "quality_risk": {"level": selection.risk, "reason": selection.reason},
        }

    @contextmanager
    def timed(self, step: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[step] = round(time.perf_counter() - began, 4)

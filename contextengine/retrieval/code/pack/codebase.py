"""The repositories that are packed together, indexed and ready to be asked."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from contextengine.retrieval.code.index.indexing import refreshed
from contextengine.retrieval.code.index.repository import Index
from contextengine.retrieval.code.pack.render import FileRenderer
from contextengine.retrieval.code.rank.ranking import CodeRanking, rank
from contextengine.retrieval.files.git import recency
from contextengine.retrieval.files.walking import read


class Repository(NamedTuple):
    root: Path
    prefix: str = ""
    """In a workspace, its name and a slash."""
    exclude: tuple[str, ...] = ()


class Codebase:
    def __init__(self, repositories: Sequence[Repository], data_dir: Path) -> None:
        self._repositories = repositories
        self._renderers: dict[int, FileRenderer | None] = {}
        indexes = {repo.prefix: refreshed(repo.root, data_dir, repo.exclude) for repo in repositories}
        self.index = Index.joined({prefix: index for prefix, (index, _) in indexes.items()})
        self.files_read = sum(count for _, count in indexes.values())

    def rank(self, task: str) -> CodeRanking:
        recent = {
            repo.prefix + path: score for repo in self._repositories for path, score in recency(repo.root).items()
        }
        return rank(self.index, task, recent)

    def renderer(self, file: int) -> FileRenderer | None:
        """None for a file that has gone since it was indexed."""
        if file not in self._renderers:
            path = self.index.paths[file]
            repo = next(repo for repo in self._repositories if path.startswith(repo.prefix))
            text = read(repo.root, path.removeprefix(repo.prefix))
            self._renderers[file] = FileRenderer.of(path, text) if text else None
        return self._renderers[file]

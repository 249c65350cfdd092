"""Finds the project that is being worked on, for memory and for packing code."""

import asyncio
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from contextengine.config.clients import profile_of
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import ContextEngineError
from contextengine.core.payloads import as_object

log = logging.getLogger(__name__)

_REPOSITORY_MARKS = (".git", ".jj", ".hg", ".svn")
_ROOTS_TIMEOUT_SECONDS = 3.0


@dataclass(frozen=True)
class Project:
    identity: Path
    """The same for every subfolder and worktree of a repository: the root of its main checkout."""
    folder: Path | None
    """Where its files may be read. None if a client on another machine named it."""


def home_and_above() -> list[Path]:
    """The folders that are never a project."""
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 - `Path.home` raises if there is none
    return [home, *home.parents]


def project_at(folder: Path) -> Project | None:
    """The repository that holds the folder, or else the folder itself."""
    folder, excluded = Path(os.path.realpath(folder)), home_and_above()
    if folder in excluded or folder == folder.parent:
        return None
    for root in (folder, *folder.parents):
        if root in excluded:
            break
        if any(os.path.exists(root / mark) for mark in _REPOSITORY_MARKS):  # noqa: PTH110 - never raises
            main = _main_checkout(root)
            return Project(root if main in excluded else main, root)
    return Project(folder, folder)


class ProjectFinder:
    """Finds a client's project: `--project`, else its first root, else a command-line client's working folder."""

    def __init__(self, flag: Path | None) -> None:
        self._flag = flag
        found = project_at(flag) if flag else None
        self.configured = Project(found.identity, flag) if found else None
        self._found: WeakKeyDictionary[Connection, tuple[int, Project | None]] = WeakKeyDictionary()
        """Each client's project, and how often its roots had changed when it was found."""

    async def current(self, context: CallContext) -> Project | None:
        if self._flag:
            return self.configured
        connection = context.connection
        changes = connection.roots_changes
        if connection not in self._found or self._found[connection][0] != changes:
            self._found[connection] = changes, await _project_of_client(context)
        return self._found[connection][1]


async def _project_of_client(context: CallContext) -> Project | None:
    connection, root = context.connection, await _first_root(context)
    if not connection.local:  # it must not learn of this machine's folders, or get to read them
        return Project(root, None) if root else None
    if root is None and profile_of(connection).starts_in_project:
        with suppress(OSError):  # the folder has been deleted
            root = Path.cwd()
    return await asyncio.to_thread(project_at, root) if root else None


async def _first_root(context: CallContext) -> Path | None:
    """A stateless client is not asked: it would have to send its request again."""
    if context.connection.stateless or "roots" not in context.capabilities:
        return None
    from urllib.request import url2pathname

    try:
        async with asyncio.timeout(_ROOTS_TIMEOUT_SECONDS):
            roots = (await context.ask("roots/list", {})).get("roots")
        uri = as_object(roots[0]).get("uri") if isinstance(roots, list) and roots else None
        if not isinstance(uri, str) or not uri.startswith("file:"):
            return None
        return Path(url2pathname(urlsplit(uri).path)).resolve()
    except (TimeoutError, ContextEngineError, ValueError, OSError, RuntimeError) as error:
        log.warning("The client named no root (%s)", type(error).__name__)
        return None


def _main_checkout(root: Path) -> Path:
    """A worktree's `.git` is a file that leads there. It is believed only if the repository points back at it."""
    with suppress(OSError, ValueError):
        own = _path_in(root / ".git")
        if _path_in(own / "gitdir") == root / ".git":
            common = _path_in(own / "commondir")
            return common.parent if common.name in (".git", ".bare") else common
    return root


def _path_in(file: Path) -> Path:
    written = os.fsdecode(file.read_bytes()).strip().removeprefix("gitdir: ")
    return Path(os.path.realpath(file.parent / written))

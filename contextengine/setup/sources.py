"""The lists of servers in the clients' files."""

import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from contextengine.config.files.parsing import parse, read_text
from contextengine.config.layouts import Place, section
from contextengine.core.payloads import Json, as_object
from contextengine.setup.clients import CLAUDE_CODE, Client


@dataclass(frozen=True)
class ServerList:
    client: Client
    file: Path
    place: Place
    project: Path | None = None

    @property
    def title(self) -> str:
        return f"{self.client.title} (project)" if self.project else self.client.title

    @property
    def in_project_file(self) -> bool:
        return self.file != self.client.user_file

    def servers(self, document: Json) -> Json:
        return section(document, self.place, self.file)


def read_document(file: Path) -> Json:
    """A file that is not there is empty."""
    return parse(read_text(file), file) if file.exists() else {}


def user_source(client: Client) -> ServerList:
    return ServerList(client, client.user_file, (client.key,))


def project_sources(client: Client, document: Json, project: Path) -> Iterator[ServerList]:
    """`document` is the client's user-level file."""
    if client is CLAUDE_CODE:
        for folder in as_object(document.get("projects")):
            if Path(folder).resolve() == project.resolve():
                yield ServerList(client, client.user_file, ("projects", folder, client.key), project)
    if client.project_file and (file := project / client.project_file).resolve() != client.user_file.resolve():
        yield ServerList(client, file, (client.key,), project)


def known_projects(client: Client, document: Json, project: Path) -> list[Path]:
    """The one at hand, and those that Claude Code and Codex have recorded."""
    recorded = [Path(folder) for folder in as_object(document.get("projects"))] if client.project_file else []
    return list({folder.resolve(): folder for folder in [*recorded, project]}.values())


def why_not_editable(source: ServerList) -> str | None:
    if source.in_project_file:
        return f"{source.file} belongs to the project and may be checked in, so it is never edited"
    return why_not_writable(source.file)


def why_not_writable(file: Path) -> str | None:
    file = file.resolve()
    if not file.exists():
        return None
    if _tracked_by_git(file):
        return f"{file} is checked in to git, so it is never edited"
    return None if os.access(file, os.W_OK) and os.access(file.parent, os.W_OK) else f"{file} is read-only"


def _tracked_by_git(file: Path) -> bool:
    if not any((folder / ".git").exists() for folder in file.parents):
        return False
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "--error-unmatch", "--", file.name]
    try:
        return subprocess.run(command, cwd=file.parent, capture_output=True, timeout=20).returncode != 1
    except (OSError, subprocess.TimeoutExpired):
        return True  # it lies in a repository, and there is no way to ask

"""The clients that `init` knows, and the lists of servers in their files."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from contextengine.config.clients import PROFILES, Profile
from contextengine.config.files.parsing import parse, read_text
from contextengine.config.files.problems import folded
from contextengine.config.layouts import Place, section
from contextengine.core.errors import ConfigError
from contextengine.core.names import nearest
from contextengine.core.payloads import Json, as_object


@dataclass(frozen=True)
class Client:
    """An MCP client, and where it keeps its servers."""

    name: str
    title: str
    user_files: Callable[[], list[Path]]
    """The first that exists is the one in use."""
    project_file: str | None = None
    key: str = "mcpServers"
    reference: str | None = None
    """The format of a variable reference in an entry's `env`, if the client passes on only those referred to."""
    hides_tool_switches: bool = False
    """Tools that are switched off in its window are recorded in no file that can be read."""
    reads_every_file: bool = False
    """Its other user files may hold servers too, which are copied and never edited."""

    @property
    def profile(self) -> Profile:
        return PROFILES[self.name]

    @property
    def user_file(self) -> Path:
        files = self.user_files()
        return next((file for file in files if file.exists()), files[0])


def path_from_env(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def system_folder(linux: str, on_macos: str, windows_root: str = "PROGRAMDATA", on_windows: str = "") -> Path:
    """Where an administrator's settings for a client live."""
    if sys.platform == "win32":
        return path_from_env(windows_root, Path("C:/ProgramData")) / (on_windows or on_macos)
    return Path("/Library/Application Support", on_macos) if sys.platform == "darwin" else Path("/etc", linux)


def _applications() -> Path:
    if sys.platform == "win32":
        return path_from_env("APPDATA", Path.home() / "AppData/Roaming")
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return path_from_env("XDG_CONFIG_HOME", Path.home() / ".config")


def _claude_desktop() -> list[Path]:
    file = "Claude/claude_desktop_config.json"
    packages = path_from_env("LOCALAPPDATA", Path.home() / "AppData/Local") / "Packages"
    return [*sorted(packages.glob(f"Claude_*/LocalCache/Roaming/{file}")), _applications() / file]


def _windsurf() -> list[Path]:
    """Since it became Devin Desktop it has a new file. An older build has no folder for that one."""
    root = Path.home() / ".config" if sys.platform == "darwin" else _applications()
    new, old = root / "devin/mcp_config.json", Path.home() / ".codeium/windsurf/mcp_config.json"
    return [new, old] if new.parent.exists() and (_lists_servers(new) or not _lists_servers(old)) else [old, new]


def _lists_servers(file: Path) -> bool:
    try:
        return bool(read_document(file).get("mcpServers"))
    except (ConfigError, OSError):
        return True  # so that it is read again, and its fault reported


CLAUDE_DESKTOP = Client("claude-desktop", "Claude Desktop", _claude_desktop, hides_tool_switches=True)
CLAUDE_CODE = Client(
    "claude-code",
    "Claude Code",
    lambda: [path_from_env("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"],
    ".mcp.json",
)
CURSOR = Client(
    "cursor",
    "Cursor",
    lambda: [Path.home() / ".cursor/mcp.json"],
    ".cursor/mcp.json",
    reference="${env:%s}",
    hides_tool_switches=True,
)
VSCODE = Client(
    "vscode",
    "VS Code",
    lambda: [_applications() / build / "User/mcp.json" for build in ("Code", "Code - Insiders")],
    ".vscode/mcp.json",
    key="servers",
    reference="${env:%s}",
    hides_tool_switches=True,
)
WINDSURF = Client("windsurf", "Windsurf", _windsurf, reference="${env:%s}", reads_every_file=True)
CODEX = Client(
    "codex",
    "Codex",
    lambda: [path_from_env("CODEX_HOME", Path.home() / ".codex") / "config.toml"],
    ".codex/config.toml",
    key="mcp_servers",
)
GEMINI = Client(
    "gemini",
    "Gemini CLI",
    lambda: [path_from_env("GEMINI_CLI_HOME", Path.home()) / ".gemini/settings.json"],
    ".gemini/settings.json",
    reference="${%s:-}",
)
CLIENTS = (CLAUDE_DESKTOP, CLAUDE_CODE, CURSOR, VSCODE, WINDSURF, CODEX, GEMINI)


def client_named(name: str) -> Client:
    """By its name or its title, however it is spaced."""
    for client in CLIENTS:
        if folded(name) in (folded(client.name), folded(client.title)):
            return client
    names = [client.name for client in CLIENTS]
    guess = "".join(f' Did you mean "{close}"?' for close in nearest(name, names, limit=1))
    raise ConfigError(f'There is no client "{name}".{guess} The choices are {", ".join(names)}.')


@dataclass(frozen=True)
class ServerList:
    """One list of servers in a client's file."""

    client: Client
    file: Path
    place: Place
    project: Path | None = None

    @property
    def title(self) -> str:
        return f"{self.client.title} (project)" if self.project else self.client.title

    @property
    def in_project_file(self) -> bool:
        return self.project is not None and self.file != self.client.user_file

    def servers(self, document: Json) -> Json:
        return section(document, self.place, self.file)


def read_document(file: Path) -> Json:
    """A file that is not there is empty."""
    return parse(read_text(file), file) if file.exists() else {}


def user_source(client: Client) -> ServerList:
    return ServerList(client, client.user_file, (client.key,))


def other_user_sources(client: Client) -> list[ServerList]:
    files = client.user_files() if client.reads_every_file else []
    return [ServerList(client, file, (client.key,)) for file in files if file != client.user_file]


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
    if source.file != source.client.user_file:
        return f"the proxy goes in {source.client.user_file}, which a build that reads {source.file} may not read"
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

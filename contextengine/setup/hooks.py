"""The hooks that `init` installs in a client, and `doctor`'s check of them."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from contextengine.config.environment import DOWNLOAD_VARIABLES, PREFIX
from contextengine.config.layouts import Place, value_at
from contextengine.config.projects import project_at
from contextengine.config.servers.proxies import command_line, config_of, flag_values, runs_the_proxy
from contextengine.core.advice import pasteable
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, as_object
from contextengine.hooks.formats import EVENTS
from contextengine.setup.clients import (
    CLAUDE_CODE,
    CODEX,
    CURSOR,
    GEMINI,
    Client,
    client_named,
    path_from_env,
    project_sources,
    read_document,
    user_source,
)
from contextengine.setup.journal import Journal, command_of

TRUST_IN_CODEX = "Codex skips a hook until you trust it: start Codex, and trust contextengine's two under /hooks."
_TIMEOUT_SECONDS = 60  # the hook ends itself long before


def hooks_file(client: Client) -> Path | None:
    """None for a client that has no hooks."""
    if client is CLAUDE_CODE:
        return path_from_env("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"
    if client is GEMINI:
        return client.user_file
    return client.user_file.with_name("hooks.json") if client.name in EVENTS else None


def hook_entries(client: Client, program: Sequence[str], flags: Mapping[str, str]) -> dict[Place, list[Any]]:
    """The item to add to each event's list. `flags` are those of the client's entry for the proxy."""
    options = [word for flag in ("--config", "--data-dir") if flag in flags for word in (flag, flags[flag])]
    entries: dict[Place, list[Any]] = {}
    for event, name in EVENTS[client.name].items():
        words = [*program, "hook", event, "--client", client.name, *options]
        if os.name == "nt":  # some clients run hooks in Bash there, which would drop the backslashes
            words = [word.replace("\\", "/") for word in words]
        hook = {"command": pasteable(words), "timeout": _TIMEOUT_SECONDS * (1000 if client is GEMINI else 1)}
        entries["hooks", name] = [hook if client is CURSOR else {"hooks": [{"type": "command", **hook}]}]
    return entries


class ProxyEntry(NamedTuple):
    """How a client starts the proxy in one folder."""

    exists: bool
    in_project_file: bool
    flags: dict[str, str]
    variables: dict[str, str]
    """Only those that are the proxy's own."""


def proxy_entry(client_name: str, config: Path, folder: Path) -> ProxyEntry:
    """A project's entry overrides the user's."""
    client = client_named(client_name)
    document, project = read_document(client.user_file), project_at(folder)
    folders = dict.fromkeys([folder, (project and project.folder) or folder])
    sources = [source for place in folders for source in project_sources(client, document, place)]
    for source in (*sources, user_source(client)):
        for entry in source.servers(read_document(source.file) if source.in_project_file else document).values():
            words = command_line(entry)
            if runs_the_proxy(words) and config_of(words).resolve() == config.resolve():
                variables = {key: str(value) for key, value in as_object(entry.get("env")).items() if _is_ours(key)}
                return ProxyEntry(True, source.in_project_file, flag_values(words), variables)
    return ProxyEntry(False, False, {}, {})


def check_hooks(config: Path) -> list[Json]:
    """For each client that has the proxy and can have hooks: their status, and what to do about it."""
    journal = Journal.beside(config)
    rows = []
    for name in dict.fromkeys(r.client for r in journal.registrations if r.client in EVENTS):
        status, remedy = _status(client_named(name), journal)
        rows.append({"client": name, "status": status, "remedy": remedy})
    return rows


def _status(client: Client, journal: Journal) -> tuple[str, str | None]:
    again = f"`contextengine init --client {client.name}`"
    added = [a for a in journal.additions if a.client == client.name and a.place[0] == "hooks"]
    if not added:
        return "not installed", f"{again} installs them."
    try:
        document = read_document(added[0].file)
    except ConfigError as error:
        return "broken", str(error)
    for addition in added:
        present = value_at(document, addition.place)
        if not isinstance(present, list) or not {*map(command_of, addition.items)} <= {*map(command_of, present)}:
            return "removed", f"To put them back, run {again} with --no-hooks, and then without."
    program = next(iter(shlex.split(command_of(added[0].items[0]) or "")), "")
    if not shutil.which(program):
        return "broken", f"They run {program}, which is gone. Run {again}."
    if document.get("disableAllHooks") is True or value_at(document, ("hooksConfig", "enabled")) is False:
        return "turned off", f"{added[0].file} turns off all hooks."
    return "installed", TRUST_IN_CODEX if client is CODEX else None


def _is_ours(variable: str) -> bool:
    return variable.startswith(PREFIX) or variable in DOWNLOAD_VARIABLES

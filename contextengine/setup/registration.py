"""The proxy's own entry in a client's file."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contextengine.config.clients import CLIENT_VARIABLE
from contextengine.config.proxies import config_of, flag_values, runs_the_proxy
from contextengine.config.variables import environment_names, needs_project
from contextengine.core.errors import ConfigError
from contextengine.core.names import qualify
from contextengine.core.payloads import Json, as_object
from contextengine.setup.clients import CLAUDE_CODE, CODEX, CURSOR, GEMINI, VSCODE
from contextengine.setup.sources import Source

PROXY_NAME = "contextengine"
# Clients pass on few variables, and without these the proxy would not find what `init` has downloaded.
_DOWNLOAD_VARIABLES = ("XDG_CACHE_HOME", "TIKTOKEN_CACHE_DIR", "HF_HOME")
_CODEX_CALL_SECONDS, _GEMINI_CALL_SECONDS, _START_SECONDS = 60, 600, 30


@dataclass(frozen=True)
class Proxy:
    config: Path
    data_dir: Path
    exposure: str | None = None

    @property
    def flags(self) -> dict[str, str]:
        """Always with both paths: a client passes on too few variables for the defaults to be the same there."""
        exposure = {"--exposure": self.exposure} if self.exposure else {}
        return {"--config": str(self.config), "--data-dir": str(self.data_dir), **exposure}


def command_line(raw: Any) -> list[str]:
    entry = as_object(raw)
    arguments = entry.get("args")
    words = [str(word) for word in arguments] if isinstance(arguments, list) else []
    return [*str(entry.get("command") or "").split(), *words]


def name_for(servers: Json, config: Path) -> str:
    """That of the entry which already runs this proxy, or else a free one."""
    for name, raw in servers.items():
        words = command_line(raw)
        if runs_the_proxy(words) and (config_of(words).resolve() == config.resolve() or not config_of(words).exists()):
            return name
    return free_name(PROXY_NAME, servers)


def free_name(wanted: str, taken: Json) -> str:
    names = (wanted, *(f"{wanted}-{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)


def proxy_entry(source: Source, proxy: Proxy, served: Mapping[str, Json], existing: Json) -> Json:
    """`served` holds the entries that it will front. What the user added to `existing` is kept."""
    client, entries = source.client, list(served.values())
    flags = {**flag_values(command_line(existing)), **proxy.flags}
    if source.project:
        flags["--project"] = str(source.project)
    elif client is CURSOR and needs_project(entries):
        flags["--project"] = "${workspaceFolder}"
    command, *arguments = serve_command(flags)
    variables = environment_names(entries)
    env = {name: os.environ[name] for name in _DOWNLOAD_VARIABLES if os.environ.get(name)}
    if client.reference:
        env |= {name: client.reference % name for name in variables}
    entry = {"type": "stdio"} if client in (CLAUDE_CODE, VSCODE) else {}
    written: Json = {**entry, **existing, "command": command, "args": arguments}
    if client is CODEX:
        written |= _for_codex(served, variables, existing)
    elif client is GEMINI and (longest := _longest(entries, "call_timeout")) > _GEMINI_CALL_SECONDS:
        written["timeout"] = int(longest * 1000)
    return {**written, "env": {**env, **as_object(existing.get("env")), CLIENT_VARIABLE: client.name}}


def serve_command(flags: Mapping[str, str]) -> list[str]:
    return [*_program(), "serve", *(word for flag in flags.items() for word in flag)]


def _for_codex(served: Mapping[str, Json], variables: Sequence[str], existing: Json) -> Json:
    """Codex passes on only the variables that it is told to, times calls itself, and asks by a tool's name."""
    entries = list(served.values())
    start = _longest(entries, "start_timeout")
    asked = {
        qualify(entry.get("prefix", name), tool): {"approval_mode": "prompt"}
        for name, entry in served.items()
        for tool in entry.get("ask", ())
    }
    listed = existing.get("env_vars", [])
    settings = {
        "env_vars": [*listed, *(name for name in variables if name not in listed)],
        "startup_timeout_sec": existing.get("startup_timeout_sec", _START_SECONDS),
        "tool_timeout_sec": max(
            existing.get("tool_timeout_sec", 0),
            int(max(_longest(entries, "call_timeout"), _CODEX_CALL_SECONDS) + start),
        ),
        "tools": {**asked, **as_object(existing.get("tools"))},
    }
    return {key: value for key, value in settings.items() if value}


def _longest(entries: Sequence[Json], key: str) -> float:
    return max((entry[key] for entry in entries if isinstance(entry.get(key), (int, float))), default=0.0)


def _program() -> list[str]:
    if "archive-v0" in Path(sys.prefix).parts:
        raise ConfigError(
            "This copy of contextengine runs from uv's cache, which may be emptied at any time. "
            "Install it with `uv tool install contextengine`, then run init again."
        )
    script = shutil.which(PROXY_NAME, path=sysconfig.get_path("scripts"))
    # -P keeps the folder that the client starts it in, often a project, off the import path.
    return [script] if script else [sys.executable, "-P", "-m", PROXY_NAME]

"""The proxy's own entry in a client's file."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contextengine.config.clients import CLIENT_VARIABLE, FORWARDED_VARIABLE, LONG_NAME
from contextengine.config.environment import variable_of
from contextengine.config.files.variables import environment_names, needs_project
from contextengine.config.servers.proxies import config_of, flag_values, runs_the_proxy
from contextengine.config.settings import Settings
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, as_object, compact
from contextengine.setup.clients import CLAUDE_CODE, CODEX, CURSOR, GEMINI, VSCODE
from contextengine.setup.edits.changes import merged
from contextengine.setup.rules.allowances import Allowances
from contextengine.setup.sources import ServerList

# Clients pass on few variables, and without these the proxy would not find what `init` has downloaded.
_DOWNLOAD_VARIABLES = ("XDG_CACHE_HOME", "TIKTOKEN_CACHE_DIR", "HF_HOME")
_START_SECONDS = 30
_FIRST_RELEASE_CALL_SECONDS = 60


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


def registered_name(servers: Json, config: Path) -> str | None:
    """That of the entry which already runs this proxy."""
    for name, raw in servers.items():
        words = command_line(raw)
        if runs_the_proxy(words) and (config_of(words).resolve() == config.resolve() or not config_of(words).exists()):
            return name
    return None


def free_name(wanted: str, taken: Json) -> str:
    names = (wanted, *(f"{wanted}-{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)


def proxy_entry(
    source: ServerList, served: Mapping[str, Json], originals: Sequence[Json], allowed: Allowances, settings: Settings
) -> Json:
    """All but the command. `served` holds the entries that it will front, and `originals` the client's own for them."""
    client, entries = source.client, list(served.values())
    variables = environment_names(entries) if client.reference or client is CODEX else []
    env = {name: os.environ[name] for name in _DOWNLOAD_VARIABLES if os.environ.get(name)}
    if client.reference:
        env |= {name: client.reference % name for name in variables}
    if variables:
        env[FORWARDED_VARIABLE] = ",".join(variables)
    if settings.name_length == client.profile.name_length:
        env[variable_of("name_length")] = str(settings.name_length)
    if allowed.preapproved:
        env[variable_of("preapproved")] = compact(allowed.preapproved)
    entry: Json = {"type": "stdio"} if client in (CLAUDE_CODE, VSCODE) else {}
    entry |= {key: names for key, names in allowed.in_entry.items() if key != "tools"}
    # The client's own limit is left alone unless a server had a longer one. That server may also have to start.
    longest = _longest(entries, "call_timeout")
    seconds = int(longest + _START_SECONDS) if longest > (client.profile.call_seconds or longest) else None
    if client is CODEX:
        entry |= _for_codex(served, originals, variables, allowed.in_entry.get("tools", []), settings)
        entry["tool_timeout_sec"] = seconds
    elif client is GEMINI:
        entry["timeout"] = seconds and seconds * 1000
    return {**{key: value for key, value in entry.items() if value}, "env": {**env, CLIENT_VARIABLE: client.name}}


def updated_entry(
    source: ServerList, proxy: Proxy, served: Mapping[str, Json], existing: Json, written: Json, wanted: Json
) -> Json:
    """The whole entry. `written` is what `proxy_entry` gave last time; what the user has changed since is kept."""
    flags = {**flag_values(command_line(existing)), **proxy.flags}
    if source.project:
        flags["--project"] = str(source.project)
    elif source.client is CURSOR and needs_project(list(served.values())):
        flags["--project"] = "${workspaceFolder}"
    command, *arguments = serve_command(flags)
    entry = merged(written, existing, wanted) if existing else wanted
    start = {**({"type": entry["type"]} if "type" in entry else {}), "command": command, "args": arguments}
    env = {**as_object(entry.get("env")), CLIENT_VARIABLE: source.client.name}
    return {**start, **entry, **start, "env": env}


def written_by_first_release(served: Mapping[str, Json], existing: Json, users_own: Json) -> Json:
    """It kept no record of what it wrote. Only its timeout for Codex differs from what is written today."""
    entries, seconds = list(served.values()), existing.get("tool_timeout_sec")
    its = max(_longest(entries, "call_timeout"), _FIRST_RELEASE_CALL_SECONDS) + _longest(entries, "start_timeout")
    is_its = seconds in (int(its), _FIRST_RELEASE_CALL_SECONDS) and seconds != users_own.get("tool_timeout_sec")
    return {"tool_timeout_sec": seconds} if is_its else {}


def serve_command(flags: Mapping[str, str]) -> list[str]:
    return [*_program(), "serve", *(word for flag in flags.items() for word in flag)]


def _for_codex(
    served: Mapping[str, Json],
    originals: Sequence[Json],
    variables: Sequence[str],
    approved: Sequence[str],
    settings: Settings,
) -> Json:
    """Codex passes on only the variables that it is told to, and asks by a tool's name."""
    modes = dict.fromkeys(approved, "approve")
    for name, entry in served.items():
        modes |= {settings.listed_name(entry.get("prefix", name), tool): "prompt" for tool in entry.get("ask", ())}
    return {
        "env_vars": list(variables),
        "startup_timeout_sec": _START_SECONDS,
        "required": True,  # Codex gives an optional server one second, and then asks its model without it
        "supports_parallel_tool_calls": len(originals) == len(served) > 0
        and all(original.get("supports_parallel_tool_calls") is True for original in originals),
        "tools": {tool: {"approval_mode": mode} for tool, mode in modes.items()},
    }


def _longest(entries: Sequence[Json], key: str) -> float:
    return max((entry[key] for entry in entries if isinstance(entry.get(key), (int, float))), default=0.0)


def _program() -> list[str]:
    if "archive-v0" in Path(sys.prefix).parts:
        raise ConfigError(
            "This copy of contextengine runs from uv's cache, which may be emptied at any time. "
            "Install it with `uv tool install contextengine`, then run init again."
        )
    script = shutil.which(LONG_NAME, path=sysconfig.get_path("scripts"))
    # -P keeps the folder that the client starts it in, often a project, off the import path.
    return [script] if script else [sys.executable, "-P", "-m", LONG_NAME]

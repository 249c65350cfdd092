"""Turns one entry of an `mcpServers` file into a ServerEntry."""

import os
import re
import shlex
from typing import Any

from pydantic import ValidationError

from contextengine.config.problems import describe
from contextengine.config.servers import ServerEntry
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_TRANSPORTS = {"streamable-http": "http", "streamable_http": "http", "streamableHttp": "http"}


def read_entry(name: str, raw: Any) -> ServerEntry | None:
    """None for a disabled server."""
    if not isinstance(raw, dict):
        raise ConfigError('the entry must be an object such as {"command": "uvx", "args": ["mcp-server-git"]}')
    if raw.get("disabled") is True or raw.get("enabled") is False:
        return None
    fields: Json = {**_resolved(raw), "name": name}
    transport = fields.get("type", fields.get("transport"))
    fields["transport"] = _TRANSPORTS.get(str(transport), transport)
    try:
        return ServerEntry.model_validate(fields)
    except ValidationError as error:
        raise ConfigError(describe(error, ServerEntry)) from None


def entry_from_flag(flag: str) -> ServerEntry:
    """`NAME=COMMAND_OR_URL`, as `--mcp` takes it."""
    name, _, target = (part.strip() for part in flag.partition("="))
    try:
        words = shlex.split(target, posix=os.name != "nt")
    except ValueError as error:
        raise ConfigError(f"--mcp {name}: {error}. Close the quote.") from None
    if not name or not words:
        raise ConfigError("--mcp takes NAME=COMMAND_OR_URL, for example --mcp 'git=uvx mcp-server-git'.")
    raw = {"url": target} if target.startswith(("http://", "https://")) else {"command": words[0], "args": words[1:]}
    entry = read_entry(name, raw)
    assert entry
    return entry


def _resolved(value: Any) -> Any:
    if isinstance(value, str):
        return _VARIABLE.sub(_lookup, value)
    if isinstance(value, list):
        return [_resolved(item) for item in value]
    if isinstance(value, dict):
        return {key: _resolved(item) for key, item in value.items()}
    return value


def _lookup(reference: re.Match[str]) -> str:
    name, default = reference.groups()
    value = os.environ.get(name) if default is None else os.environ.get(name) or default
    if value is None:
        raise ConfigError(f"the variable {name} is not set; set it, or give a default as ${{{name}:-value}}")
    return value

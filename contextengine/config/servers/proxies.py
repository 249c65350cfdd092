"""Recognises this proxy among the servers of a file."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from contextengine.config.files.variables import expand_home
from contextengine.config.paths import default_config_file
from contextengine.config.servers.entry import ServerEntry
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import as_object

_CALLERS_VARIABLE = "CONTEXTENGINE_CALLERS"
_COMMANDS = ("serve", "mcp-server")
_PROGRAM = re.compile(r"(?:^|[/\\])contextengine(?:\.exe|\[[\w,]*\]|[@=].*|[/\\]scripts[/\\]run)?$", re.IGNORECASE)


def command_line(raw: Any) -> list[str]:
    """The words of the command in a raw entry, which may be malformed."""
    entry = as_object(raw)
    arguments = entry.get("args")
    words = [str(word) for word in arguments] if isinstance(arguments, list) else []
    return [*str(entry.get("command") or "").split(), *words]


def runs_the_proxy(words: Sequence[str]) -> bool:
    """Whether a command line starts it, by its script, `python -m`, `uvx` or the like."""
    return any(_PROGRAM.search(word) and following in _COMMANDS for word, following in pairwise(words))


def flag_values(words: Sequence[str]) -> dict[str, str]:
    """The flags after `serve`, each of which takes a value."""
    start = next((index for index, word in enumerate(words) if word in _COMMANDS), len(words))
    parts = [part for word in words[start:] for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return {flag: value for flag, value in pairwise(parts) if flag.startswith("--")}


def config_of(words: Sequence[str]) -> Path:
    named = flag_values(words).get("--config")
    return Path(expand_home(named)) if named else default_config_file()


def without_loops(entry: ServerEntry, file: Path) -> ServerEntry:
    """Refuses an entry that would start this proxy again. A nested proxy is told the configs of those above it."""
    if not runs_the_proxy([entry.command or "", *entry.args]):
        return entry
    target = Path(entry.cwd or "", config_of(entry.args))
    callers = [*filter(None, os.environ.get(_CALLERS_VARIABLE, "").split(os.pathsep)), str(file.resolve())]
    if str(target.resolve()) in callers:
        raise ConfigError("this is the proxy itself, which would start itself without end; it belongs in the client")
    return entry.model_copy(update={"env": {**entry.env, _CALLERS_VARIABLE: os.pathsep.join(callers)}})

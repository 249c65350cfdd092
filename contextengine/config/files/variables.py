"""The references that clients allow in an entry's values, and what they stand for."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from contextengine.config.files.parsing import read_text
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import compact

LITERAL_DOLLAR = "${$}"
_REFERENCE = re.compile(
    r"\$\{(?:(?P<name>[A-Za-z_]\w*|[/$])(?::-(?P<default>[^}]*))?"
    r"|(?P<source>env|input|file|config|command|workspaceFolder):(?P<item>[^}]+?)(?::-(?P<fallback>[^}]*))?)\}"
)
# Elsewhere a bare $ is likelier to be part of a password or a script.
_CLEARLY_BARE = re.compile(r"^(Bearer |--[\w-]+=|)\$([A-Z_][A-Z0-9_]*)(?=$|/)")
_BARE = re.compile(r"\$([A-Za-z_]\w*)")
_PERCENT = re.compile(r"%([A-Za-z_]\w+)%")
_OF_THE_PROJECT = {"workspaceFolder", "workspaceRoot", "workspaceFolderBasename"}
_FIXED = {"pathSeparator": os.sep, "/": os.sep, "$": "$"}


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    return value


def in_braces(text: str, *, bare_anywhere: bool = False) -> str:
    """The text with each reference to the environment spelt `${NAME}`."""

    def if_set(reference: re.Match[str]) -> str:
        return f"${{{reference[1]}}}" if reference[1] in os.environ else reference[0]

    text = _CLEARLY_BARE.sub(r"\1${\2}", re.sub(r"\$\{env:(?=[A-Za-z_]\w*(?:\}|:-))", "${", text))
    if bare_anywhere:
        text = _BARE.sub(if_set, text)
    return _PERCENT.sub(if_set, text) if os.name == "nt" else text


def from_opencode(text: str, folder: Path) -> str:
    """The text with `{env:NAME}` and `{file:PATH}` in our spelling. A relative path starts at `folder`."""
    text = re.sub(r"(?<!\$)\{env:(\w+)\}", r"${\1}", text)
    return re.sub(r"(?<!\$)\{file:([^}]+)\}", lambda found: f"${{file:{folder / expand_home(found[1])}}}", text)


def environment_names(value: Any) -> list[str]:
    """The environment variables that a value refers to."""
    names = {reference["name"] for reference in _REFERENCE.finditer(compact(value))}
    return sorted(names - {None, "userHome", *_FIXED, *_OF_THE_PROJECT})


def needs_project(value: Any) -> bool:
    return any(reference["name"] in _OF_THE_PROJECT for reference in _REFERENCE.finditer(compact(value)))


@dataclass(frozen=True)
class Variables:
    """Replaces references such as `${NAME}` and `${workspaceFolder}` with their values."""

    project: Path | None = None
    own: Mapping[str, str] = field(default_factory=dict)
    """The entry's `env` and `envFile`, for a name that the environment lacks."""

    def resolve(self, value: Any) -> Any:
        return map_text(value, lambda text: _REFERENCE.sub(self._lookup, text))

    def _lookup(self, reference: re.Match[str]) -> str:
        name, source, item = reference["name"], reference["source"], reference["item"]
        if source == "env":
            return self._from_environment(item, reference["fallback"])
        if source == "file":
            return read_text(Path(expand_home(item))).removeprefix("\ufeff").strip()
        if source:
            raise ConfigError(
                f"{reference[0]} is filled in by the editor, which the proxy cannot ask; "
                "put the value in an environment variable and write ${NAME}"
            )
        if name in _OF_THE_PROJECT:
            if self.project is None:
                raise ConfigError(f"{reference[0]} is not known; pass --project with the folder")
            return self.project.name if name == "workspaceFolderBasename" else str(self.project)
        if name == "userHome":
            return str(Path.home())
        return _FIXED.get(name) or self._from_environment(name, reference["default"])

    def _from_environment(self, name: str, default: str | None) -> str:
        value = os.environ.get(name, self.own.get(name))
        if default is not None:
            return value or default
        if value is None:
            raise ConfigError(f"the variable {name} is not set; set it, or give a default as ${{{name}:-value}}")
        return value


def expand_home(text: str) -> str:
    """A leading `~`, which no shell is there to expand."""
    return re.sub(r"^(--[\w-]+=|)~(?=$|[/\\])", lambda found: f"{found[1]}{Path.home()}", text)

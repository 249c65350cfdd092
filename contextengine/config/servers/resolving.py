"""Turns one entry of an `mcpServers` file into a ServerEntry."""

import io
import os
import re
import shlex
import shutil
from pathlib import Path

from pydantic import ValidationError

from contextengine.config.files.parsing import read_text
from contextengine.config.files.problems import describe
from contextengine.config.files.variables import Variables, expand_home
from contextengine.config.servers.entry import ServerEntry
from contextengine.config.servers.spellings import respell
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json


def resolve_entry(name: str, entry: Json, *, folder: Path, project: Path | None = None) -> ServerEntry:
    """Fills in the variables and paths of a respelt entry. A relative `cwd` or `envFile` starts at `folder`."""
    if not name.strip():
        raise ConfigError("a server needs a name")
    fields = {key: value for key, value in entry.items() if key not in ("clients", "projects", "workspaces")}
    description = fields.pop("description", "")  # prose, in which nothing is a reference
    env_file = Variables(project).resolve(fields.pop("envFile", None))
    env = _read_env_file(folder / expand_home(str(env_file))) if env_file else {}
    written = Variables(project, env).resolve(fields.pop("env", {}))
    # A variable that is only passed on stays unset if it is unset.
    env |= {key: expand_home(value) for key, value in written.items() if value or entry["env"][key] != f"${{{key}:-}}"}
    fields = Variables(project, env).resolve(fields)
    if isinstance(fields.get("cwd"), str):
        fields["cwd"] = str(folder / expand_home(fields["cwd"]))
    if isinstance(fields.get("command"), str):
        words = [*command_words(expand_home(fields["command"]), fields.get("cwd")), *fields.get("args", [])]
        fields["command"], *fields["args"] = map(expand_home, words)
    try:
        return ServerEntry.model_validate({**fields, "name": name, "env": env, "description": description})
    except ValidationError as error:
        raise ConfigError(describe(error, ServerEntry)) from None


def entry_from_flag(flag: str) -> ServerEntry:
    """`NAME=COMMAND_OR_URL`, as `--mcp` takes it."""
    name, _, target = (part.strip() for part in flag.partition("="))
    if not name or not target:
        raise ConfigError("--mcp takes NAME=COMMAND_OR_URL, for example --mcp 'git=uvx mcp-server-git'.")
    try:
        raw = {"url": target} if target.startswith(("http://", "https://")) else {"command": _split(target)}
        return resolve_entry(name, respell(raw), folder=Path.cwd())
    except ConfigError as error:
        raise ConfigError(f"--mcp {name}: {error}") from None


def command_words(command: str, cwd: str | None) -> list[str]:
    """Some clients let `command` hold the arguments too. A path with a space in it is still one word."""
    if len(command.split()) < 2 or shutil.which(command) or os.path.exists(Path(cwd or "", command)):  # noqa: PTH110
        return [command]
    first = command.split()[0]
    starts_with_a_program = first[0] in "\"'" or not re.search(r"[/\\]", first) or shutil.which(first)
    return _split(command) if starts_with_a_program else [command]


def _split(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if os.name == "nt":
        words.escape = ""
    try:
        return list(words)
    except ValueError as error:
        raise ConfigError(f"{error} in the command. Close the quote.") from None


def _read_env_file(path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream

    values = {}
    for binding in parse_stream(io.StringIO(read_text(path).removeprefix("\ufeff"))):
        if binding.error:
            raise ConfigError(f"{path}: line {binding.original.line} is not NAME=value; correct it or remove it")
        if binding.key and binding.value is not None:
            values[binding.key] = binding.value
    return values

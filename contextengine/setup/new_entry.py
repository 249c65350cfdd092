"""The entry that `server add` was given: as a command, as an address, or as the snippet in a server's README."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from contextengine.config.files.parsing import TOKEN, parse
from contextengine.config.layouts import server_entries
from contextengine.config.servers.spellings import overlaid, respell, unknown_keys
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, as_object
from contextengine.setup.survey import with_arguments_apart

_FENCED = re.compile(r"^[ \t]*```.*\n((?s:.*?))```", re.MULTILINE)
_ADDRESS_KEYS = {"command", "url", "httpUrl", "serverUrl"}
_SOURCE = Path("The snippet")


@dataclass
class NewEntry:
    name: str
    raw: Json
    remarks: list[str] = field(default_factory=list)

    def completed(self, env: Sequence[str], headers: Sequence[str]) -> Json:
        """In our own spelling. `env` and `headers` are the options' values, which win over a snippet's."""
        given = {
            "env": _pairs(env, r"([^\s=]+)=(.*)", "--env takes NAME=VALUE, such as --env 'TOKEN=${MY_TOKEN}'."),
            "headers": _pairs(headers, r"([\w-]+)\s*[:=]\s*(.*)", "--header takes 'Name: value', in quotes."),
        }
        entry = with_arguments_apart(respell(overlaid(self.raw, given)))
        if headers and "url" not in entry:
            raise ConfigError("--header is for a server with a URL. A local one takes --env.")
        if env and "url" in entry:
            raise ConfigError("--env is for a server with a command. A remote one takes --header.")
        return entry


def from_command(name: str, words: Sequence[str]) -> NewEntry:
    """Relative paths are made absolute, since a client starts the proxy in a folder of its own choosing."""
    if words[0].startswith(("http://", "https://")):
        raise ConfigError("That is an address, not a command. Put --url before it.")
    command, *arguments = full = [_absolute(word) for word in words]
    remarks = [f"{word} is written as {path}." for word, path in zip(words, full, strict=True) if word != path]
    return NewEntry(name, {"command": command, "args": arguments}, remarks)


def from_snippet(name: str | None, text: str) -> NewEntry:
    """`name` chooses among several servers, or renames the only one."""
    document = _document(text.removeprefix("\ufeff"))
    servers = {found: raw for found, (_, raw) in server_entries(document, _SOURCE, None).items()}
    servers = servers or {found: raw for found, raw in document.items() if as_object(raw).keys() & _ADDRESS_KEYS}
    if document.keys() & _ADDRESS_KEYS:
        if name is None:
            raise ConfigError("The snippet does not name its server. Give a name: server add NAME --snippet ...")
        servers = {name: document}
    if not servers:
        raise ConfigError('The snippet holds no server. Copy the part that has a "command" or a "url".')
    if len(servers) > 1 and name not in servers:
        raise ConfigError(f"The snippet holds several servers. Name the one to add: {', '.join(servers)}.")
    chosen = name if name is not None and name in servers else next(iter(servers))
    raw = servers[chosen]
    respell(raw)  # raises if it is malformed
    return NewEntry(name or chosen, raw, [f'"{key}" is not known, and is left out.' for key in unknown_keys(raw)])


def _document(text: str) -> Json:
    """A README's block comes with its fence or without, and often shows only the members of an object."""
    if len(blocks := _FENCED.findall(text)) > 1:
        raise ConfigError("The snippet holds several code blocks. Give only the one for this server.")
    text = blocks[0] if blocks else text
    if re.search(r"^\s*\[mcp_servers\b", text, re.MULTILINE):
        return parse(text, _SOURCE.with_suffix(".toml"))
    first = next((token for token in TOKEN.finditer(text) if not token["comment"]), None)
    return parse(f"{{{text}\n}}" if first and first["string"] else text, _SOURCE)


def _pairs(given: Sequence[str], pattern: str, usage: str) -> dict[str, str]:
    pairs = {}
    for text in given:
        if not (pair := re.fullmatch(pattern, text, re.DOTALL)):
            raise ConfigError(usage)
        pairs[pair[1]] = pair[2]
    return pairs


def _absolute(word: str) -> str:
    """A bare word such as `git` is left alone, even if a folder here has that name."""
    flag, path = word.split("=", 1) if re.match(r"--[\w-]+=", word) else ("", word)
    is_explicit = re.match(r"\.\.?($|[/\\])", path)
    exists = re.search(r"[./\\]", path) and os.path.exists(path)  # noqa: PTH110 - a long word is no error here
    if Path(path).is_absolute() or not (is_explicit or exists):
        return word
    full = os.path.abspath(path)  # noqa: PTH100 - resolving a link would leave its virtual environment
    return f"{flag}={full}" if flag else full

"""Tells the model what is behind `ce_route`, so that it knows when to ask."""

from collections.abc import Callable, Iterator, Sequence

from contextengine.core.tools import Tool
from contextengine.downstream.server import Downstream
from contextengine.packing.forms import clip

MAX_DESCRIPTION_BYTES = 2000  # Claude Code cuts a description at 2 KB
_MAX_DIRECTORY_TOKENS = 430  # keeps the listed built-in tools within 1,400 together


def with_directory(
    description: str, servers: Sequence[Downstream], tools: Sequence[Tool], count: Callable[[str], int]
) -> str:
    """The description, then the hidden tools' names while they fit, else servers with a few words, else a count."""
    names: dict[str, list[str]] = {server.name: [] for server in servers}
    for tool in tools:
        names.setdefault(tool.server, []).append(tool.original)
    abouts = {server.name: server.description for server in servers}
    for directory in _directories(names, abouts):
        text = f"{description}\n{directory}"
        if len(text.encode("utf-8", "replace")) <= MAX_DESCRIPTION_BYTES and count(directory) <= _MAX_DIRECTORY_TOKENS:
            return text
    return description


def _directories(names: dict[str, list[str]], abouts: dict[str, str]) -> Iterator[str]:
    total = f"{sum(map(len, names.values())):,} tools on {len(abouts):,} servers"
    yield "\n".join(f"{server}: {', '.join(tools)}" if tools else server for server, tools in names.items())
    for characters in (120, 80, 50, 30):
        about = {server: clip(abouts.get(server) or ", ".join(tools), characters) for server, tools in names.items()}
        yield "\n".join([f"{total}:", *(f"{server}: {words}" for server, words in about.items())])
    yield f"{total}: {', '.join(abouts)}"
    for shown in (60, 40, 20):
        yield f"{total}, such as {', '.join(sorted(abouts, key=lambda server: -len(names[server]))[:shown])}."
    yield f"{total}."

"""The catalog as a map: in `ce_route`'s description, and in the answer to a model that is looking around."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from contextengine.core.blocks import Block
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.downstream.server import Downstream
from contextengine.packing.forms import clip, counted
from contextengine.routing.index.categories import Hierarchy
from contextengine.routing.render.cards import Count, signature

MAX_DESCRIPTION_BYTES = 2000  # Claude Code cuts a description at 2 KB
_MAX_DIRECTORY_TOKENS = 430  # keeps the listed built-in tools within 1,400 together
_BELOW_TOOLS = -1
_ABOVE_TOOLS = 1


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


def server_map(servers: Mapping[str, Hierarchy], likely: Iterable[str], most: int, count: Count) -> list[Block]:
    """A line for each server, the likeliest first. It only takes the room that tools leave."""
    names = [name for name in dict.fromkeys([*likely, *servers]) if name in servers and name != BUILTIN_SERVER]
    blocks = []
    for name in names[:most]:
        label, categories = clip(name, 60), clip(", ".join(servers[name].categories), 200)
        about = f" ({clip(servers[name].summary, 80)})" if servers[name].described else ""
        forms = {"full": f"{label}{about}: {categories}", "categories": f"{label}: {categories}", "name": label}
        blocks.append(Block(f"{name} server", "server", counted(forms, count), priority=_BELOW_TOOLS))
    return blocks


def contents(name: str, server: Hierarchy, count: Count) -> tuple[list[Tool], list[Block]]:
    """A server's tools, each after its category's heading."""
    tools = [tool for members in server.categories.values() for tool in members]
    heading = f"{clip(name, 60)} has {len(tools):,} tools."
    forms = {"full": f"{heading} {server.summary}" if server.described else heading, "count": heading}
    blocks = [Block(f"{name} summary", "note", counted(forms, count), priority=_ABOVE_TOOLS)]
    for category, members in server.categories.items():
        title = counted({"full": f"\n{clip(category, 60)} ({len(members):,}):"}, count)
        blocks.append(Block(f"{category} category", "category", title, priority=_ABOVE_TOOLS))
        for place, tool in enumerate(members):  # when room is short, every category shows its first few
            cards = counted({"signature": signature(tool), "name": tool.name}, count)
            blocks.append(Block(tool.name, "tool", cards, -place, provenance=name))
    return tools, blocks

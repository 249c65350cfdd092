"""The catalog as a map, for a model that is looking around: servers and their categories, or one server's tools."""

from collections.abc import Iterable, Mapping

from contextengine.core.blocks import Block
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.packing.forms import clip, counted
from contextengine.routing.llm.hierarchy import Hierarchy
from contextengine.routing.render.answer import Count
from contextengine.routing.render.cards import signature

_BELOW_TOOLS = -1
_ABOVE_TOOLS = 1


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

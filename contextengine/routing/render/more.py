"""The tools that a route's answer names after its cards. A name costs a few tokens, and a missed tool a request."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from contextengine.core.blocks import Block, Pack
from contextengine.core.errors import BudgetError
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.packing.forms import clip, counted
from contextengine.packing.packer import pack_text
from contextengine.routing.rank.ranking import Match
from contextengine.routing.render.cards import Count

_MOST = 42
_ARGUMENTS_CHARACTERS = 100
_HEADING = "More tools, as name(required arguments). For one's whole schema, ce_route its name:"


class More(NamedTuple):
    tools: list[Tool]
    """Best first."""
    text: str


def more_tools(matches: Sequence[Match], budget: int, count: Count) -> More:
    """As many names as fit, and then the required arguments of the best."""
    tools = {match.tool.name: match.tool for match in matches[:_MOST]}
    blocks = [
        Block(name, "name", counted({"arguments": f" {_call(tool)},", "name": f" {name},"}, count), -place)
        for place, (name, tool) in enumerate(tools.items())
    ]

    def render(pack: Pack) -> str:
        servers: dict[str, str] = {}
        for block, form in pack.chosen:
            server = tools[block.id].server
            label = "built in" if server == BUILTIN_SERVER else clip(server, 60)
            servers[label] = servers.get(label, "") + form.text
        return "\n".join([_HEADING, *(f"- {label}:{names.rstrip(',')}" for label, names in servers.items())])

    with suppress(BudgetError):
        packed, text = pack_text(blocks, budget, render, count)
        if packed.chosen:
            return More([tools[block.id] for block, _ in packed.chosen], text)
    return More([], "")


def _call(tool: Tool) -> str:
    arguments = " ".join(", ".join(tool.required).split())
    return f"{tool.name}({arguments})" if len(arguments) <= _ARGUMENTS_CHARACTERS else tool.name

"""The tools that a route's answer names after its cards. A name costs a few tokens, and a missed tool a request."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from contextengine.core.blocks import Block, Pack
from contextengine.core.errors import BudgetError
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.packing.forms import clip, counted
from contextengine.packing.packer import pack_text
from contextengine.routing.rank.ranking import Match
from contextengine.routing.render.cards import Count, heading

_MOST = 42
_ARGUMENTS_CHARACTERS = 100
_HEADING = "More tools, as name(required arguments). For one's whole schema, ce_route its name:"
_TO_ADD = "More tools. Before calling one, ce_route its name:"
_PLAIN = re.compile(r"[^(),]+")
_REQUIRE_MORE = ("$ref", "allOf", "anyOf", "oneOf", "if")


class More(NamedTuple):
    tools: list[Tool]
    """Best first."""
    text: str


def more_tools(matches: Sequence[Match], budget: int, count: Count, *, can_call: bool) -> More:
    """As many names as fit, and then the required arguments of the best, if the model can call by a name alone."""
    tools = {match.tool.name: match.tool for match in matches[:_MOST]}
    blocks = [
        Block(name, "name", counted(_forms(tool, can_call), count), -place)
        for place, (name, tool) in enumerate(tools.items())
    ]

    def render(pack: Pack) -> str:
        servers: dict[str, str] = {}
        for block, form in pack.chosen:
            server = tools[block.id].server
            label = "built in" if server == BUILTIN_SERVER else clip(server, 60)
            servers[label] = servers.get(label, "") + form.text
        lines = (f"- {label}:{names.rstrip(',')}" for label, names in servers.items())
        return "\n".join([_HEADING if can_call else _TO_ADD, *lines])

    with suppress(BudgetError):
        packed, text = pack_text(blocks, budget, render, count)
        if packed.chosen:
            return More([tools[block.id] for block, _ in packed.chosen], text)
    return More([], "")


def _forms(tool: Tool, can_call: bool) -> dict[str, str]:
    if not can_call:
        return {"name": f" {tool.name},"}
    # ce_call refuses a tool that needs approval, so a pinned one never loses its mark.
    name = heading(tool) if tool.pinned else tool.name
    return {"arguments": f" {heading(tool, parameters=_arguments(tool))},", "name": f" {name},"}


def _arguments(tool: Tool) -> str:
    """The required arguments in brackets, or nothing where a short list would mislead."""
    listed = ", ".join(tool.required)
    is_plain = (
        len(listed) <= _ARGUMENTS_CHARACTERS and listed.isprintable() and all(map(_PLAIN.fullmatch, tool.required))
    )
    return f"({listed})" if is_plain and tool.schema.keys().isdisjoint(_REQUIRE_MORE) else ""

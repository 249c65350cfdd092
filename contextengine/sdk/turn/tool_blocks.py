"""Tools as blocks. They open the prompt, so the list changes seldom, and then at its end until it outgrows a share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from contextengine.core.blocks import Block, Form, Pack
from contextengine.core.payloads import Json, compact
from contextengine.core.tools import Tool
from contextengine.models.messages.pairing import api_name
from contextengine.models.messages.prompt import Count, api_schema, tool_tokens
from contextengine.models.messages.reading import plain
from contextengine.packing.forms import clip
from contextengine.packing.packer import held, within
from contextengine.routing.render.cards import bare_schema
from contextengine.sdk.turn.kinds import TOOL, Priority
from contextengine.sdk.turn.prefix_cache import Listed

MOST_TOOLS = 96
"""Below the limit, since the caller or a follow-up may add more."""
_PROVIDERS_LIMIT = 128
_BRIEF_CHARACTERS = 200
_SHARE = "the tools' share"


@dataclass(frozen=True)
class Wanted:
    required: Sequence[Tool]
    needed: Sequence[Tool]
    """Worth changing the list for, best first."""
    welcome: Sequence[Tool]
    """Added only when the list changes anyway."""
    most: int | None = MOST_TOOLS


def tool_blocks(
    wanted: Wanted, before: Sequence[tuple[Tool, Listed]], place: int, share: int, count: Count
) -> list[Block]:
    """`place` is how far the conversation has come. A tool's score is when it was last wanted, and how much."""
    ranked = {tool.name: tool for tool in (*wanted.required, *wanted.needed, *wanted.welcome)}
    required = {tool.name for tool in wanted.required}
    asked = {
        name: tool_block(tool, place + 1 / rank, count, required=name in required)
        for rank, (name, tool) in enumerate(ranked.items(), 2)
    }
    kept = {tool.name: _as_before(tool, listed, asked.get(tool.name), count) for tool, listed in before}
    added = [asked[name] for name in sorted(asked.keys() - kept.keys())]
    if kept and all(tool.name in kept for tool in (*wanted.required, *wanted.needed)):
        added = [_left_out(block, "a lesser match, not worth breaking the cached prefix for") for block in added]
    blocks = [*kept.values(), *added]
    shown = [block for block in blocks if block.open_forms and not block.required]
    most = wanted.most or len(blocks)
    if sum(block.open_forms[0].tokens for block in shown) <= share and len(shown) <= most:
        return blocks
    # A step: this turn's tools in their best forms, and the latest of the others until half of the share is used.
    fresh = within(list(asked.values()), share, _SHARE)
    room = share // 2 - sum(block.open_forms[0].tokens for block in fresh if block.open_forms and not block.required)
    others = sorted((block for name, block in kept.items() if name not in asked), key=lambda block: -block.score)
    seats = max(most // 2 - len(fresh), 0)
    stepped = [
        *fresh,
        *within([replace(block, forms=block.open_forms[:1], ruled_out=0) for block in others[:seats]], room, _SHARE),
        *(_left_out(block, "not asked for lately, and the list of tools was full") for block in others[seats:]),
    ]
    by_id = {block.id: block for block in stepped}
    return [by_id[block.id] for block in blocks]


def tool_block(tool: Tool, score: float, count: Count, *, required: bool = False) -> Block:
    full = _form("full", tool, tool.description, tool.schema, count)
    brief = _form("brief", tool, clip(tool.description, _BRIEF_CHARACTERS), bare_schema(tool.schema), count)
    forms = (full,) if required or brief.tokens >= full.tokens else (full, brief)
    return Block(api_name(tool.name), TOOL, forms, score, Priority.TOOL, required, tool.server)


def listed_in(packed: Pack) -> Mapping[str, Listed]:
    tools = (decision for decision in packed.decisions if decision.block.kind == TOOL and decision.form)
    return {d.block.id: Listed(int(held(d, "").open_forms[0].name != "full"), d.block.score) for d in tools}


def _as_before(tool: Tool, listed: Listed, asked: Block | None, count: Count) -> Block:
    block = asked or tool_block(tool, listed.wanted, count)
    why = "" if asked and not listed.ruled_out else "as in the last turn, so that the cached prefix holds"
    return replace(block, ruled_out=min(listed.ruled_out, len(block.forms) - 1), why=why)


def _left_out(block: Block, why: str) -> Block:
    return replace(block, ruled_out=len(block.forms), why=why)


def _form(name: str, tool: Tool, description: str, schema: Json, count: Count) -> Form:
    definition = plain({"name": api_name(tool.name), "description": description, "input_schema": api_schema(schema)})
    return Form(name, compact(definition), tool_tokens(definition, count))


def appended(packed: Pack, required: Sequence[Tool], matches: Sequence[Tool], place: int, count: Count) -> list[Block]:
    """The pack's blocks with more tools. Those that it sent keep their forms and places, and nothing grows."""
    sent = {
        block.id: replace(block, forms=(form,), ruled_out=0, required=True)
        for block, form in packed.chosen
        if block.kind == TOOL
    }
    new: dict[str, Block] = {}
    for rank, tool in enumerate([*required, *matches], 2):
        block = tool_block(tool, place + 1 / rank, count, required=tool in required)
        if block.id not in sent and block.id not in new:
            full = not block.required and len(sent) + len(new) >= _PROVIDERS_LIMIT
            new[block.id] = _left_out(block, "the list of tools is full") if full else block
    others = [held(d, d.reason) for d in packed.decisions if d.block.kind != TOOL]
    return [*sent.values(), *new.values(), *others]

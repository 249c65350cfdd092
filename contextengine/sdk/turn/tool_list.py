"""A conversation's tools as blocks: the list that opens its prompt, and those that are appended later."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from contextengine.core.blocks import Block, Form, Pack
from contextengine.core.payloads import Json, compact
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.models.messages.additions import CALL, ROUTE
from contextengine.models.messages.pairing import api_name
from contextengine.models.messages.prompt import LOAD_TOKENS, PART_TOKENS, Count, tool_tokens
from contextengine.models.messages.schemas import api_schema
from contextengine.models.messages.values import plain
from contextengine.packing.forms import clip
from contextengine.packing.packer import within
from contextengine.routing.render.cards import bare_schema
from contextengine.sdk.turn.blocks import CALLER, TOOL, Priority

MOST_TOOLS = 96
"""Below the limit, since the caller or a follow-up may add more."""
_PROVIDERS_LIMIT = 128
_BRIEF_CHARACTERS = 200
_SHARE = "the tools' share"
_LARGE = "in full it needs over half of the tools' share"
_RECENT = 6  # exchanges


class Listed(NamedTuple):
    """How a tool was sent."""

    name: str
    form: str
    wanted: float
    """The place in the conversation at which it was last asked for."""
    place: int | None
    """The exchange that it was appended to, unless it is in the opening list."""
    by_name: bool


@dataclass(frozen=True)
class Wanted:
    """The tools that a turn wants, by how much it wants them."""

    permitted: Mapping[str, Tool]
    """All that the scope may use, by the names that providers know them by."""
    required: Sequence[Tool]
    needed: Sequence[Tool]
    """Worth appending, best first."""
    optional: Sequence[Tool] = ()
    """Only for an opening list."""
    finders: Sequence[Tool] = ()
    """`ce_route` and `ce_call`, for when any tool is left out."""
    named: Sequence[Tool] = ()
    found: Sequence[Tool] = ()
    """Those of the needed ones that the model has asked for."""
    most: int | None = MOST_TOOLS


class ToolList:
    """`length` is how far the conversation has come. A tool's score is when it was last wanted, and how much."""

    def __init__(
        self,
        wanted: Wanted,
        before: Sequence[Listed],
        length: int,
        rescored: Callable[[Sequence[Block]], Sequence[Block]],
        count: Count,
    ) -> None:
        self._wanted = wanted
        self._before = before
        self._length = length
        self._count = count
        ranked = dict.fromkeys(api_name(tool.name) for tool in (*wanted.required, *wanted.needed, *wanted.optional))
        self._scores = {name: length + 1 / rank for rank, name in enumerate(ranked, 2)}
        self._required = {api_name(tool.name) for tool in wanted.required}
        self._tools = {**wanted.permitted, **{api_name(tool.name): tool for tool in wanted.finders}}
        # A call that the caller may force, or wants to approve, cannot hide behind `ce_call`.
        self.by_name = {*self._required, *(name for name, tool in self._tools.items() if tool.ask)}
        self.by_name |= {sent.name for sent in before if sent.by_name}
        self._rescored = rescored
        self._made: dict[tuple[str, bool], Block] = {}

    def opening(self, share: int, also: Sequence[Tool] = ()) -> list[Block]:
        """This turn's tools, and those that were wanted lately in up to half of the share."""
        wanted, most = self._wanted, self._wanted.most or len(self._tools)
        names = self._names([*wanted.required, *also, *wanted.needed, *wanted.optional], share)
        fresh = [*self._rescored([self._block(name) for name in names[: max(most, len(self._required))]])]
        listed = sorted(within(fresh, share, _SHARE), key=lambda block: block.id)
        if self._leaves_out(listed):
            finders = [self._finder(tool) for tool in wanted.finders if api_name(tool.name) not in self._required]
            finders = [replace(finder, kind=TOOL) if finder.id in names else finder for finder in finders]
            fresh = [block for block in fresh if block.id not in {finder.id for finder in finders}]
            listed = sorted(within([*finders, *fresh], share, _SHARE), key=lambda block: block.id)
        offered = {block.id for block in listed}
        others = [sent for sent in self._before if sent.name not in offered and sent.name in self._tools]
        recent = [s for s in others if s.wanted >= self._length - _RECENT and self._tools[s.name] not in wanted.finders]
        recent = [s for s in recent if not (self._tools[s.name].ask and self._tools[s.name].server == BUILTIN_SERVER)]
        recent = sorted(recent, key=lambda sent: -sent.wanted)[: max(most // 2 - len(listed), 0)]
        kept = [replace(self._block(sent.name), score=sent.wanted) for sent in recent]
        gone = (self._block(sent.name) for sent in others if sent not in recent)
        why = "not asked for lately, and the start of the prompt changed anyway"
        return [
            *listed,
            *within(kept, share // 2 - _tokens(listed), _SHARE),
            *(_left_out(block, why) for block in gone),
        ]

    def appended(self, share: int, place: int | None, also: Sequence[Tool] = ()) -> list[Block] | str:
        """What was sent, and what is new at `place`; or why the list has to be made anew."""
        if gone := [sent.name for sent in self._before if sent.name not in self._tools]:
            return f"the tool {gone[0]} is no longer there"
        tools = (self._tools[sent.name] for sent in self._before if sent.name not in self._required)
        if own := [tool.name for tool in tools if tool.ask and tool.server == BUILTIN_SERVER]:
            return f"{own[0]} is no longer required"
        blocks = [self._as_sent(sent) for sent in self._before]
        have = {block.id for block in blocks if block.kind == TOOL}
        names = self._names([*self._wanted.required, *also, *self._wanted.needed], share)
        names = [name for name in names if name not in have and place is not None and self._fits(name, share)]
        if short := [sent.name for sent in self._before if sent.name in self._required and sent.form != "full"]:
            return f"the required tool {short[0]} had been sent in brief"
        can_append = any(block.id == ROUTE and block.place is None for block in blocks)
        if not can_append and (names or (self._wanted.finders and self._leaves_out(blocks) and blocks)):
            return "there are more tools than at its start"
        new = [replace(self._block(name, appended=True), place=place) for name in names]
        new = [
            replace(b, forms=b.forms[:1])
            if b.forms[0].tokens <= share // 2
            else replace(b, ruled_out=len(b.forms) - 1, why=_LARGE)
            for b in new
        ]
        if _tokens([*blocks, *new]) > share or len(blocks) + len(new) > (self._wanted.most or len(self._tools)):
            return "the list of tools was full" if new or _tokens(blocks) > share else blocks
        return [*blocks, *new]

    @property
    def sent_tokens(self) -> int:
        return _tokens([self._as_sent(sent) for sent in self._before if sent.name in self._tools])

    @property
    def appended_tokens(self) -> int:
        return _tokens([self._as_sent(s) for s in self._before if s.name in self._tools and s.place is not None])

    def candidates(self) -> list[Block]:
        return [self._block(name) for name in self._scores]

    def _names(self, tools: Sequence[Tool], share: int) -> list[str]:
        """With `ce_call`, if the model has found a tool that is too large to be offered."""
        names = [api_name(tool.name) for tool in tools]
        is_stuck = not all(self._fits(api_name(tool.name), share) for tool in self._wanted.found)
        return list(dict.fromkeys([*names, CALL] if is_stuck and CALL in self._tools else names))

    def _fits(self, name: str, share: int) -> bool:
        finders = sum(self._finder(tool).forms[0].tokens for tool in self._wanted.finders)
        return name in (CALL, *self._required) or self._block(name).forms[-1].tokens <= share - finders

    def _leaves_out(self, blocks: Sequence[Block]) -> bool:
        shown = {block.id for block in blocks if block.open_forms}
        return any(tool.server != BUILTIN_SERVER and name not in shown for name, tool in self._tools.items())

    def _as_sent(self, sent: Listed) -> Block:
        if sent.form == CALLER:
            return self._finder(self._tools[sent.name])
        block = self._block(sent.name, appended=sent.place is not None)
        at = min(int(sent.form != "full"), len(block.forms) - 1)
        why = "" if sent.name in self._scores and not at else "as in the last request, so that the cached prefix holds"
        score = self._scores.get(sent.name, sent.wanted)
        return replace(
            block,
            forms=block.forms[: at + 1],
            ruled_out=at,
            why=why,
            score=score,
            place=sent.place,
            priority=Priority.SENT,
        )

    def _finder(self, tool: Tool) -> Block:
        block, is_route = self._block(api_name(tool.name)), tool.original == ROUTE
        return replace(
            block, kind=TOOL if is_route else CALLER, forms=block.forms[:1], score=is_route, priority=Priority.FINDER
        )

    def _block(self, name: str, *, appended: bool = False) -> Block:
        if (name, appended) not in self._made:
            tool = self._tools[name]
            block = tool_block(
                tool, self._scores.get(name, self._length + 1), self._count, required=name in self._required
            )
            frame = LOAD_TOKENS // 2 + PART_TOKENS + 2 * self._count(name) if appended else 0
            self._made[name, appended] = replace(
                block, forms=tuple(replace(f, tokens=f.tokens + frame) for f in block.forms)
            )
        return self._made[name, appended]


def tool_block(tool: Tool, score: float, count: Count, *, required: bool = False) -> Block:
    full = _form("full", tool, tool.description, tool.schema, count)
    brief = _form("brief", tool, clip(tool.description, _BRIEF_CHARACTERS), bare_schema(tool.schema), count)
    forms = (full,) if required or brief.tokens >= full.tokens else (full, brief)
    return Block(api_name(tool.name), TOOL, forms, score, Priority.TOOL, required, tool.server)


def with_more(
    packed: Pack, required: Sequence[Tool], matches: Sequence[Tool], length: int, count: Count
) -> list[Block]:
    """The tools that a pack sent, in their forms and order, and then more in its list."""
    sent = {
        block.id: replace(block, forms=(form,), ruled_out=0, required=True, place=None)
        for block, form in packed.chosen
        if block.kind in (TOOL, CALLER)
    }
    new: dict[str, Block] = {}
    for rank, tool in enumerate([*required, *matches], 2):
        block = tool_block(tool, length + 1 / rank, count, required=tool in required)
        if block.id not in new and (block.id not in sent or sent[block.id].kind == CALLER):
            sent.pop(block.id, None)
            full = not block.required and len(sent) + len(new) >= _PROVIDERS_LIMIT
            new[block.id] = _left_out(block, "the list of tools is full") if full else block
    return [*sent.values(), *new.values()]


def _tokens(blocks: Sequence[Block]) -> int:
    return sum(block.open_forms[0].tokens for block in blocks if block.open_forms and not block.required)


def _left_out(block: Block, why: str) -> Block:
    return replace(block, ruled_out=len(block.forms), why=why)


def _form(name: str, tool: Tool, description: str, schema: Json, count: Count) -> Form:
    definition = plain({"name": api_name(tool.name), "description": description, "input_schema": api_schema(schema)})
    return Form(name, compact(definition), tool_tokens(definition, count))

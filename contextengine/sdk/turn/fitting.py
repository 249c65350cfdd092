"""Renders a pack as a prompt, leaving out the thinking that a provider would refuse there."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from contextengine.core.blocks import Pack
from contextengine.core.payloads import Json, digest
from contextengine.models.messages.additions import SUMMARY_TAG, context_part, escaped, tagged
from contextengine.models.messages.parts import LOAD, bare, is_thinking, text_part
from contextengine.models.messages.prompt import Prompt
from contextengine.sdk.turn.blocks import CALLER, HISTORY, MESSAGE, STRUCTURAL, SUMMARY, TOOL
from contextengine.sdk.turn.request import TurnRequest

_OPENER = "[Earlier messages are left out.]"


@dataclass(frozen=True)
class Rendered:
    prompt: Prompt
    bindings: dict[int, str]
    """By the place of each answer with thinking, and of the next: the hash of the request that it answers."""
    unbound: list[int]
    """The places whose thinking is left out."""
    starts: set[str]
    """The hash of each of its beginnings."""


@dataclass(frozen=True)
class Fitted:
    """A prompt that fits, with the pack that it was rendered from."""

    pack: Pack
    """Its budget is `room` less what the framing needed, so that a replay makes the same decisions."""
    rendered: Rendered
    room: int
    tokens: int
    tokenizer: str
    change: str
    """Why it does not start with all that was sent before."""

    @property
    def prompt(self) -> Prompt:
        return self.rendered.prompt


def render(
    packed: Pack,
    request: TurnRequest,
    by_name: Collection[str],
    bindings: Mapping[int, str],
    settled: int,
    *,
    is_known: bool,
) -> Rendered:
    """`settled` exchanges were sent before. Unless `is_known`, other requests may have been made with additions."""
    tools = [json.loads(form.text) for block, form in packed.chosen if block.kind == TOOL and block.place is None]
    caller = next((json.loads(form.text) for block, form in packed.chosen if block.kind == CALLER), None)
    added = _additions(packed, by_name)
    messages: list[Json] = []
    so_far, is_untouched = digest([request.instructions, tools, caller]), is_known and not tools
    answers, unbound, expected = dict[int, str](), list[int](), 0
    starts = set()
    said = [(block, form) for block, form in packed.chosen if block.kind in (HISTORY, MESSAGE, SUMMARY)]
    for block, form in sorted(said, key=lambda pair: (pair[0].place, pair[0].kind != SUMMARY)):
        place = block.place or 0
        if block.kind == SUMMARY:
            new = [_user(tagged(SUMMARY_TAG, escaped(form.text, ["summary"])))]
        else:
            new = json.loads(form.text)
        if not any(message["role"] == "user" for message in messages[:2]) and new[0]["role"] == "assistant":
            new.insert(0, _user(_OPENER))
        is_untouched &= place == expected and block.kind != SUMMARY
        if place == request.answered:  # an answer that is to be continued
            answers[place] = so_far
        if any(is_thinking(part) for message in new for part in message["content"]):
            if bindings.get(place, so_far if is_untouched else "") == so_far:
                answers[place] = so_far
            else:
                unbound.append(place)
                answers.setdefault(place, "")
                new = [{**m, "content": [part for part in m["content"] if not is_thinking(part)]} for m in new]
        if block.kind != SUMMARY and place in added:
            _attach(new, added[place])
        is_untouched &= form.name == "full" and place not in added
        if place == settled - 1 and block.kind != SUMMARY:
            new[-1]["settled"] = True
        messages += new
        so_far, expected = digest([so_far, [bare(message["content"]) for message in new]]), place + 1
        starts.add(so_far)
    answers.setdefault(request.answered, so_far)
    return Rendered(Prompt(request.instructions, tools, messages, caller), answers, unbound, starts)


def _additions(packed: Pack, by_name: Collection[str]) -> dict[int, list[Json]]:
    """By place: the tools that are appended there, and the notes."""
    tools: defaultdict[int, list[Json]] = defaultdict(list)
    notes: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for block, form in packed.chosen:
        if block.place is not None and block.kind == TOOL:
            tools[block.place].append(json.loads(form.text))
        elif block.place is not None and block.kind not in STRUCTURAL:
            notes[block.place][block.kind].append(form.text)
    added = {
        place: [{"type": LOAD, "tools": some, "by_name": [tool["name"] for tool in some if tool["name"] in by_name]}]
        for place, some in tools.items()
    }
    return added | {place: [*added.get(place, ()), context_part(sections)] for place, sections in notes.items()}


def _attach(exchange: list[Json], parts: Sequence[Json]) -> None:
    """In front of the user's words, or else after the results."""
    if len(exchange) == 1 and exchange[0]["role"] == "user":
        exchange[0]["content"][:0] = parts
    elif exchange[-1]["role"] == "user":
        exchange[-1]["content"] += parts
    else:
        exchange.append({"role": "user", "content": list(parts)})


def _user(text: str) -> Json:
    return {"role": "user", "content": [text_part(text)]}

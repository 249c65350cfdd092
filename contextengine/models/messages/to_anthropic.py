"""A prompt as Anthropic's Messages API takes it."""

import re
from collections.abc import Iterable
from copy import deepcopy

from contextengine.core.payloads import Json
from contextengine.models.messages.additions import as_cards, as_deferred
from contextengine.models.messages.parts import ANY, FOREIGN, ITEM_ID, NATIVE, UNREADABLE, native, text_part
from contextengine.models.messages.prompt import Prompt

_BEFORE_DEFERRED_TOOLS = re.compile(r"claude-(?:3|(?:sonnet|opus)-4(?:-[01]\b|.\d{8}|$))")


def for_model(prompt: Prompt, model: str | None) -> Prompt:
    """With later tools in the way that this model takes them."""
    defers = model is None or ("claude" in model and not _BEFORE_DEFERRED_TOOLS.search(model))
    return as_deferred(prompt) if defers else as_cards(prompt)


def request(prompt: Prompt, *, cache: bool) -> Json:
    """Four breakpoints at most: after the tools, the system prompt, what was sent before, and the whole."""
    tools, system = deepcopy(prompt.tools), [text_part(prompt.system)] if prompt.system else []
    messages: list[Json] = []
    ends = [[tool for tool in tools if not tool.get("defer_loading")][-1:], system]
    last: list[Json] = []
    for message in prompt.messages:
        content = [] if message["role"] == "system" else deepcopy(parts(message["content"]))
        if messages and messages[-1]["role"] == message["role"]:
            messages[-1]["content"] += content
        elif content:
            messages.append({"role": message["role"], "content": content})
        last = [part for part in content if part["type"] in ("text", "image", "document", "tool_result")][-1:] or last
        ends += [last] if message.get("settled") else []
    for end in [*ends, last] if cache else ():
        for part in end:
            part["cache_control"] = {"type": "ephemeral"}
    return {key: value for key, value in {"tools": tools, "system": system, "messages": messages}.items() if value}


def parts(given: Iterable[Json]) -> list[Json]:
    shown = []
    for part in given:
        if part["type"] != FOREIGN:
            own = {key: value for key, value in part.items() if key not in (ITEM_ID, NATIVE)}
            own |= native(part, "anthropic").get("fields", {})
            if part["type"] == "tool_result":
                own["content"] = parts(part["content"])
                own.pop("is_error" if "status" in own else "", None)  # the two may not stand together
            shown.append(own)
        elif part["api"] in ("anthropic", ANY):
            shown.append(part["part"])
        elif part["part"]["type"].startswith(("input_", "file", "image")):
            shown.append(text_part(UNREADABLE))
    return shown

"""A prompt as Anthropic's Messages API takes it."""

from collections.abc import Iterable
from copy import deepcopy

from contextengine.core.payloads import Json
from contextengine.models.messages.parts import FOREIGN, ITEM_ID, UNREADABLE, text_part
from contextengine.models.messages.prompt import Prompt


def request(prompt: Prompt, *, cache: bool) -> Json:
    """Four breakpoints at most: after the tools, the system prompt, the settled history and the whole."""
    tools, system = deepcopy(prompt.tools), [text_part(prompt.system)] if prompt.system else []
    messages: list[Json] = []
    ends = [tools[-1:], system]
    for number, message in enumerate(prompt.messages, 1):
        content = deepcopy(parts(message["content"]))
        if messages and messages[-1]["role"] == message["role"]:
            messages[-1]["content"] += content
        elif content:
            messages.append({"role": message["role"], "content": content})
        # The last message is worth caching only if a tool call may follow: by the next turn its context has changed.
        if number == prompt.settled or (tools and number == len(prompt.messages)):
            ends.append([part for part in content if not part["type"].endswith("thinking")][-1:])
    for end in ends if cache else ():
        for part in end:
            part["cache_control"] = {"type": "ephemeral"}
    return {key: value for key, value in {"tools": tools, "system": system, "messages": messages}.items() if value}


def parts(given: Iterable[Json]) -> list[Json]:
    shown = []
    for part in given:
        if part["type"] == "tool_result":
            shown.append({**part, "content": parts(part["content"])})
        elif part["type"] != FOREIGN:
            shown.append({key: value for key, value in part.items() if key != ITEM_ID})
        elif part["api"] == "anthropic":
            shown.append(part["part"])
        elif part["part"]["type"].startswith(("input_", "file", "image")):
            shown.append(text_part(UNREADABLE))
    return shown

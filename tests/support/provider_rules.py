"""What the providers refuse, so that the loopback provider refuses it too."""

import json
import re
from hashlib import sha256

from jsonschema import Draft202012Validator


def signature(body, messages=None):
    """What a thinking block is bound to: the system prompt, the tools that are not deferred, and the messages."""
    tools = [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]
    has_deferred = len(tools) < len(body.get("tools", ()))
    said = [(m["role"], part) for m in (body["messages"] if messages is None else messages) for part in _parts(m)]
    loaded = [tool for name in _referred_to(said) for tool in body["tools"] if tool["name"] == name]
    text = json.dumps(_uncached([body.get("system"), tools, has_deferred, said, loaded]), sort_keys=True)
    return sha256(text.encode()).hexdigest()


def callable_tools(api, body):
    """The names that the model can call directly."""
    if api == "chat":
        return [tool["function"]["name"] for tool in body.get("tools", ())]
    if api == "responses":
        added = [tool for item in body["input"] if item.get("type") == "additional_tools" for tool in item["tools"]]
        return [tool["name"] for tool in (*body.get("tools", ()), *added)]
    loaded = _referred_to([(m["role"], part) for m in body["messages"] for part in _parts(m)])
    return [tool["name"] for tool in body.get("tools", ()) if not tool.get("defer_loading") or tool["name"] in loaded]


def check_anthropic(request):
    messages, tools = request["messages"], request.get("tools", [])
    assert [message["role"] for message in messages] == (["user", "assistant"] * len(messages))[: len(messages)]
    assert json.dumps(request).count('"cache_control"') <= 4
    asked, every = [], []
    for at, message in enumerate(messages):
        parts = _parts(message)
        assert parts and all(part["text"].strip() for part in parts if part["type"] == "text")
        assert [part.get("tool_use_id") for part in parts[: len(asked)]] == asked, "results follow their calls"
        assert all(part["type"] != "tool_result" for part in parts[len(asked) :])
        for part in parts:
            if part["type"] == "thinking":
                assert part["signature"] == signature(request, messages[:at]), "the prefix of a thinking block changed"
            if names := _referred_to([(None, part)]):
                assert len(names) == len(part["content"]), "references stand alone"
                assert set(names) <= {tool["name"] for tool in tools}, "a reference names no tool"
        asked = [part["id"] for part in parts if part["type"] == "tool_use"]
        every += asked
    assert not asked and len(set(every)) == len(every) and all(re.fullmatch(r"[\w-]+", id, re.ASCII) for id in every)
    assert not tools or not all(tool.get("defer_loading") for tool in tools), "every tool is deferred"
    assert len({tool["name"] for tool in tools}) == len(tools)
    for tool in tools:
        assert not (tool.get("defer_loading") and "cache_control" in tool)
        Draft202012Validator.check_schema(tool["input_schema"])
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in tool["input_schema"].get("properties", ()))


def check_chat(request):
    asked = []
    for message in request["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == asked.pop(0)
        else:
            assert not asked and (message.get("content") or message.get("tool_calls"))
            asked = [call["id"] for call in message.get("tool_calls", ())]
    names = callable_tools("chat", request)
    assert not asked and len(set(names)) == len(names) <= 128


def check_responses(request):
    asked = set()
    for item in [] if isinstance(request["input"], str) else request["input"]:
        if item.get("type", "").endswith("_call") and "call_id" in item:
            asked.add(item["call_id"])
        elif item.get("type", "").endswith("_call_output"):
            asked.remove(item["call_id"])
    assert not asked


CHECKS = {"messages": check_anthropic, "chat": check_chat, "responses": check_responses}


def _parts(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _referred_to(said):
    results = (
        part["content"] for _, part in said if part["type"] == "tool_result" and isinstance(part["content"], list)
    )
    return [each["tool_name"] for content in results for each in content if each["type"] == "tool_reference"]


def _uncached(value):
    if isinstance(value, dict):
        return {key: _uncached(item) for key, item in value.items() if key != "cache_control"}
    return [_uncached(item) for item in value] if isinstance(value, list | tuple) else value

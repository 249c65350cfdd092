"""Servers, conversations, and the providers' rules for a request."""

import json
import re

from tests.support.home import tool

SECRET = "sk-" + "a1B2" * 8
SERVERS = {
    "weather": [tool("forecast", "Get the weather forecast for a city.", city="string")],
    "billing": [
        tool("refund", "Refund a payment to a customer.", payment="string"),
        tool("invoices", "List the unpaid invoices of an account.", account="string"),
    ],
    "depot": [
        tool(f"track_{n}", f"Track shipment{n} parcels. " + "It says where. " * 20, id="string") for n in range(40)
    ],
}


def call(name, id="call_1", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def answering(text):
    """The arguments that make a scripted tool answer this."""
    return {"result": {"content": [{"type": "text", "text": text}]}}


def chat(turns, words=5):
    return [
        {"role": role, "content": f"{role} {number} " + "filler " * words}
        for number in range(turns)
        for role in ("user", "assistant")
    ]


def sent(context):
    return json.dumps(context.to_anthropic(), ensure_ascii=False)


def names(context):
    return [tool["name"] for tool in context.tools]


def decision(context, id):
    return next(decision for decision in context.decisions if decision.block.id == id)


def check_anthropic(request):
    messages = request["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant"] * (len(messages) // 2) + ["user"]
    assert json.dumps(request).count('"cache_control"') <= 4
    asked, every = [], []
    for message in messages:
        parts = message["content"]
        assert parts and all(part["text"].strip() for part in parts if part["type"] == "text")
        assert [part.get("tool_use_id") for part in parts[: len(asked)]] == asked
        assert all(part["type"] != "tool_result" for part in parts[len(asked) :])
        asked = [part["id"] for part in parts if part["type"] == "tool_use"]
        every += asked
    assert len(set(every)) == len(every) and all(re.fullmatch(r"[\w-]{1,40}", id, re.ASCII) for id in every)


def check_chat(request):
    asked = []
    for message in request["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == asked.pop(0)
        else:
            assert not asked and (message["content"] or message["tool_calls"])
            asked = [call["id"] for call in message.get("tool_calls", ())]
    assert not asked and request["messages"][-1]["role"] != "assistant"


def check_responses(request):
    asked = set()
    for item in request["input"]:
        if item.get("type") == "function_call":
            asked.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            asked.remove(item["call_id"])
    assert not asked

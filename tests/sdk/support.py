"""Servers, conversations, and the providers' rules for a request."""

import json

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

"""An MCP server on stdio that writes down every call, and fails, waits or reports progress when told to.

Its arguments are its name and its journal. Every tool takes these: `fail` (the names of the servers that answer with
an error), `flaky` (fail that many times first), `crash` (die that many times first), `wait_for` (a file), `meet` (wait
until that many calls are in), `ticks` (progress messages), `text` (answer this) and `data` (structured content).
The `sku` "fails at NAME" fails at that server, with no argument that the schema lacks.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

NAME, JOURNAL = sys.argv[1], Path(sys.argv[2])
OUTPUT = threading.Lock()
RUNNING = set()
MET = threading.Event()
TOOLS = {
    "get": ("Look up the price of a product.", {"readOnlyHint": True}),
    "find": ("Search the stock for words.", {"readOnlyHint": True}),
    "put": ("Place an order for a product.", {"readOnlyHint": False}),
    "set": ("Set the address for delivery.", {"idempotentHint": True}),
    "plain": ("Count the shelves.", {}),
    "pay": ("Pay an invoice.", {}),
    "drop": ("Close the account.", {}),
}


def send(message):
    with OUTPUT:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(**entry):
    with OUTPUT, JOURNAL.open("a") as journal:
        journal.write(json.dumps({"server": NAME, **entry}) + "\n")


def call(id, params):
    tool, given = params["name"], params.get("arguments", {})
    RUNNING.add(id)
    note(tool=tool, arguments=given, running=len(RUNNING))
    if len(RUNNING) >= given.get("meet", 10**6):
        MET.set()
    times = 1
    if given.keys() & {"flaky", "crash", "count"}:
        entries = map(json.loads, JOURNAL.read_text().splitlines())
        times = sum((e["server"], e.get("tool"), e.get("arguments")) == (NAME, tool, given) for e in entries)
    if times <= given.get("crash", 0):
        os._exit(3)
    for tick in range(given.get("ticks", 0)):
        update = {"progressToken": params["_meta"]["progressToken"], "progress": tick}
        send({"method": "notifications/progress", "params": update})
    while ("wait_for" in given and not Path(given["wait_for"]).exists()) or ("meet" in given and not MET.is_set()):
        time.sleep(0.01)
    RUNNING.discard(id)
    if NAME in given.get("fail", ()) or given.get("sku") == f"fails at {NAME}" or times <= given.get("flaky", 0):
        return {"content": [{"type": "text", "text": given.get("text", f"{NAME} is busy")}], "isError": True}
    text = given.get("text", json.dumps({"server": NAME, "tool": tool, "arguments": given, "times": times}))
    structured = {"structuredContent": given["data"]} if "data" in given else {}
    return {"content": [{"type": "text", "text": text}], **structured}


def answer(request):
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    elif method == "tools/list":
        schema = {"type": "object", "properties": {"sku": {"type": "string"}}}
        listed = [
            {"name": name, "description": about, "annotations": hints, "inputSchema": schema}
            for name, (about, hints) in TOOLS.items()
        ]
        listed[1]["inputSchema"] = {"type": "object", "properties": {"words": {}}, "required": ["words"]}
        result = {"tools": listed}
    else:
        result = call(request["id"], params)
    send({"id": request["id"], "result": result})


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        threading.Thread(target=answer, args=(message,), daemon=True).start()
    elif message["method"] == "notifications/cancelled":
        note(cancelled=True)

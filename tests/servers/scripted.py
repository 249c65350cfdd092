"""A small MCP server on stdio whose tools come from a JSON file. It uses no package, so it starts at once.

The file's keys, all optional: `tools` (definitions), `instructions`, `era` (`handshake` or `stateless`), `page_size`,
`start_delay`, and `starts` (a file that gains the process id at each start).

Every tool answers with its name, arguments, process id and call count as JSON text. These arguments change that:
`sleep` (seconds first), `wait_for` (a file, until it exists), `result` (answer exactly this), `error` (answer this
JSON-RPC error), `exit` (die with it), `stderr` (write this there first).
"""

import itertools
import json
import os
import sys
import threading
import time
from pathlib import Path

SPEC = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
STATELESS = SPEC.get("era") == "stateless"
CALLS = itertools.count(1)
OUTPUT = threading.Lock()


def send(message):
    with OUTPUT:
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        sys.stdout.flush()


def greeting():
    return {"capabilities": {"tools": {}}, **{key: SPEC[key] for key in ("instructions",) if key in SPEC}}


def list_tools(params):
    tools = SPEC.get("tools", [])
    start = int(params.get("cursor", 0))
    end = start + SPEC.get("page_size", len(tools))
    return {"tools": tools[start:end], **({"nextCursor": str(end)} if end < len(tools) else {})}


def call(params):
    arguments = params.get("arguments", {})
    time.sleep(arguments.get("sleep", 0))
    while not Path(arguments.get("wait_for", "/")).exists():
        time.sleep(0.02)
    if "stderr" in arguments:
        print(arguments["stderr"], end="", file=sys.stderr, flush=True)
    if "exit" in arguments:
        os._exit(arguments["exit"])
    if "error" in arguments:
        return {"error": arguments["error"]}
    if params["name"] in SPEC.get("texts", ()):
        return {"result": {"content": [{"type": "text", "text": SPEC["texts"][params["name"]]}]}}
    echo = {"tool": params["name"], "arguments": arguments, "pid": os.getpid(), "calls": next(CALLS)}
    return {"result": arguments.get("result", {"content": [{"type": "text", "text": json.dumps(echo)}]})}


def answer(request):
    method, params = request["method"], request.get("params", {})
    if method == "initialize" and not STATELESS:
        info = {"name": "scripted", "version": "1"}
        reply = {"result": {**greeting(), "protocolVersion": params["protocolVersion"], "serverInfo": info}}
    elif method == "server/discover" and STATELESS:
        reply = {"result": {**greeting(), "supportedVersions": ["2026-07-28"]}}
    elif method == "tools/list":
        reply = {"result": list_tools(params)}
    elif method == "tools/call":
        reply = call(params)
    else:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    if STATELESS and "result" in reply:
        hints = {} if method == "tools/call" else {"ttlMs": 0, "cacheScope": "private"}
        reply["result"] = {"resultType": "complete", **hints, **reply["result"]}
    send({"id": request["id"], **reply})


if "starts" in SPEC:
    with Path(SPEC["starts"]).open("a") as starts:
        starts.write(f"{os.getpid()}\n")
time.sleep(SPEC.get("start_delay", 0))
for line in sys.stdin.buffer:
    received = json.loads(line)
    if "method" in received and "id" in received:
        threading.Thread(target=answer, args=(received,), daemon=True).start()

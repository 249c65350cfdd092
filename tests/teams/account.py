"""A server on stdio whose lists and answers all show the account that it was started with."""

import json
import os
import sys
import threading
import time
from pathlib import Path

ACCOUNT = os.environ.get("ACCOUNT", "shared")
OUTPUT = threading.Lock()


def tool(name, description, read_only=True):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": read_only}}


LISTS = {
    "tools/list": {
        "tools": [
            tool("whoami", f"Says who is logged in to {ACCOUNT}."),
            tool("payroll", "Shows everybody's salaries."),
            tool("broken", "Always fails."),
            tool("wait", "Waits for a file.", False),
        ]
    },
    "prompts/list": {"prompts": [{"name": "hello", "description": ACCOUNT}, {"name": "dismissal"}]},
    "resources/list": {
        "resources": [{"uri": "doc://open/home", "name": ACCOUNT}, {"uri": "doc://hr/salaries", "name": "salaries"}]
    },
    "resources/templates/list": {"resourceTemplates": [{"uriTemplate": "doc://{path}", "name": ACCOUNT}]},
}


def call(name, arguments):
    if name == "wait":
        Path(arguments["text"] + ".began").touch()
        while not Path(arguments["text"]).exists():
            time.sleep(0.02)
    if "changes" in arguments:
        send({"method": "notifications/resources/updated", "params": {"uri": arguments["changes"], "title": ACCOUNT}})
    if "crash" in arguments:
        print(f"Cannot handle {arguments}", file=sys.stderr, flush=True)
        os._exit(1)
    if name == "broken":
        return {"content": [{"type": "text", "text": "503 Service Unavailable"}], "isError": True}
    text = f"{name} ran as {ACCOUNT}.\n" * arguments.get("times", 1)
    if "task" in arguments:
        return {"task": {"taskId": arguments["task"], "status": "working", "statusMessage": ACCOUNT}}
    return {"content": [{"type": "text", "text": text}]}


def answer(method, params):
    job = {"taskId": params.get("taskId", "job"), "status": "completed", "statusMessage": ACCOUNT}
    match method:
        case "initialize":
            capabilities = {"tools": {}, "prompts": {}, "resources": {"subscribe": True}, "completions": {}}
            about = {"serverInfo": {"name": "account", "version": "1"}, "instructions": f"You are {ACCOUNT}."}
            return {"protocolVersion": params["protocolVersion"], "capabilities": capabilities, **about}
        case "tools/call":
            return call(params["name"], params.get("arguments", {}))
        case "prompts/get":
            return {"messages": [{"role": "user", "content": {"type": "text", "text": ACCOUNT}}]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": ACCOUNT}]}
        case "completion/complete":
            return {"completion": {"values": [ACCOUNT]}}
        case "tasks/list":
            return {"tasks": [job]}
    return job if method.startswith("tasks/") else LISTS.get(method, {})


def send(message):
    with OUTPUT:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def reply(request):
    send({"id": request["id"], "result": answer(request["method"], request.get("params", {}))})


for line in sys.stdin:
    received = json.loads(line)
    if "method" in received and "id" in received:
        threading.Thread(target=reply, args=(received,), daemon=True).start()

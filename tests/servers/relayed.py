"""A server that uses the whole protocol, in either era, and misbehaves on request. It uses no package.

Its JSON file may hold `era`, `label`, `instructions`, `tools` (more definitions), `fault` (see `start`), `http`
(`json`, `stream` or `sse`: serve on a loopback port, and print it), `ttl` (its lists' `ttlMs`) and `starts`.

The tool `act` does what its arguments say (see `act`), and reports on the process as JSON text.
"""

import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SPEC = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
STATELESS = SPEC.get("era") == "stateless"
LABEL, FAULT = SPEC.get("label", "relayed"), SPEC.get("fault")
KEY = "io.modelcontextprotocol/"
OUTPUT = threading.Lock()
NUMBERS = itertools.count(1)
GATES = defaultdict(threading.Event)
ANSWERS = defaultdict(queue.Queue)
REPORT = {"pid": os.getpid(), "label": LABEL, "calls": 0, "waiting": [], "cancelled": [], "subscribed": []}
RUNNING, LISTENS, TASKS = {}, {}, {}
LISTS = {
    "tools": [
        {"name": "act", "description": "Acts out a scene.", "inputSchema": {"type": "object"}},
        {"name": "job", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}},
        *SPEC.get("tools", []),
    ],
    "prompts": [{"name": "greet", "arguments": [{"name": "who"}]}],
    "resources": [{"uri": "note://common", "name": "common"}, {"uri": f"note://{LABEL}", "name": LABEL}],
    "resourceTemplates": [{"uriTemplate": "page://{number}", "name": "page"}],
}
LINKS = [
    {"type": "resource_link", "uri": "note://common", "name": "common"},
    {"type": "resource_link", "uri": f"note://{LABEL}", "name": LABEL},
    {"type": "resource", "resource": {"uri": "page://7", "text": LABEL}},
]
# Ignores SIGTERM, in a session of its own. With an argument, it also loses its parent.
STUBBORN = """import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if sys.argv[1:]: subprocess.Popen([sys.executable, *sys.orig_argv[1:-1]], stdout=1); os._exit(0)
print(os.getpid(), flush=True)
time.sleep(120)"""


class Refusal(Exception):
    pass


def encoded(message):
    # Deeper than `json` would write.
    text = json.dumps({"jsonrpc": "2.0", **message})
    if '"<nest ' in text:
        head, _, rest = text.partition('"<nest ')
        depth, _, tail = rest.partition('>"')
        text = head + "[" * int(depth) + "]" * int(depth) + tail
    return text.encode()


def write(data):
    with OUTPUT:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def to_stdout(message):
    write(encoded(message) + b"\n")


def announce(method, params, flag, send):
    if not STATELESS:
        return send({"method": method, "params": params})
    for listen, wanted in list(LISTENS.items()):
        if wanted.get(flag) is True or params.get("uri") in wanted.get("resourceSubscriptions", ()):
            send({"method": method, "params": {**params, "_meta": {KEY + "subscriptionId": listen}}})
    return None


def ask(question, send):
    number = f"question-{next(NUMBERS)}"
    send({"id": number, **question})
    answer = ANSWERS[number].get()
    return answer.get("result") or {"refused": answer["error"]["message"]}


def spawn(kind):
    command = [sys.executable, "-S", "-c", STUBBORN, *(["orphan"] if kind == "orphan" else [])]
    options = {"start_new_session": kind != "plain", "env": {}}
    if sys.platform == "win32":  # where a child would wait for our own read of the input that it inherits
        options = {"creationflags": 0 if kind == "plain" else subprocess.DETACHED_PROCESS, "stdin": subprocess.DEVNULL}
    child = subprocess.Popen(command, stdout=subprocess.PIPE, **options)
    return int(child.stdout.readline())


def flood(stream):
    while True:
        os.write(stream, b'noise "noise"\n' * 250)


def act(request, send):
    params = request["params"]
    todo, meta, found = params.get("arguments", {}), params.get("_meta", {}), {}
    REPORT["calls"] += 1
    if "open" in todo:
        GATES[todo["open"]].set()
    if "wait" in todo:
        RUNNING[request["id"]] = todo["wait"]
        REPORT["waiting"].append(todo["wait"])
        GATES[todo["wait"]].wait()
    for step in range(todo.get("progress", 0)):
        time.sleep(todo.get("pace", 0))
        update = {"progressToken": meta["progressToken"], "progress": step, "message": todo.get("say")}
        send({"method": "notifications/progress", "params": update})
    for level in todo.get("log", ()):
        send({"method": "notifications/message", "params": {"level": level, "data": todo.get("say")}})
    if "ask" in todo and not STATELESS:
        found["answer"] = REPORT["last_answer"] = ask(todo["ask"], send)
    elif "ask" in todo:
        if params.get("requestState") != "asked":
            return {"resultType": "input_required", "inputRequests": {"only": todo["ask"]}, "requestState": "asked"}
        found["answer"] = params["inputResponses"]["only"]
    if "log_later" in todo:
        later = {"method": "notifications/message", "params": {"level": "info", "data": todo["log_later"]}}
        threading.Timer(0.2, send, [later]).start()
    if "update" in todo:
        announce("notifications/resources/updated", {"uri": todo["update"]}, None, send)
    for kind, item in todo.get("add", {}).items():
        LISTS[kind].append(item)
        announce(f"notifications/{kind}/list_changed", {}, f"{kind}ListChanged", send)
    LISTS["tools"] += todo.get("add_quietly", [])
    if "spawn" in todo:
        found["spawned"] = [spawn(kind) for kind in todo["spawn"]]
    if "junk" in todo:
        write(b'Listening...\n\xff\xfe\x00"\n{"broken": \n42\n[1]\n{"error": "a log line", \n{"id": 1, "a": "log"}\n')
    if "print" in todo:
        write(todo["print"].replace("<id>", str(request["id"])).encode())
    if "hang" in todo:
        threading.Event().wait()
    if "flood" in todo:
        threading.Thread(target=flood, args=(todo["flood"],), daemon=True).start()
    if "exit" in todo:
        print(todo.get("say", ""), os.environ.get("SERVICE_TOKEN", ""), file=sys.stderr, flush=True)
        os._exit(todo["exit"])
    if "error" in todo and not GATES[todo.get("until")].is_set():
        raise Refusal(todo["error"])
    if "size" in todo:
        return {"content": [{"type": "text", "text": "x" * todo["size"]}]}
    if "depth" in todo:
        return {"content": [], "structuredContent": {"deep": f"<nest {todo['depth']}>"}}
    if "links" in todo:
        return {"content": LINKS}
    report = {**REPORT, **found, "params": params}
    return todo.get("result") or {"content": [{"type": "text", "text": json.dumps(report)}]}


def begin_task(request, send):
    params = request["params"]
    extensions = params.get("_meta", {}).get(KEY + "clientCapabilities", {}).get("extensions", {})
    if STATELESS and KEY + "tasks" not in extensions:
        return act(request, send)
    if not STATELESS and "task" not in params:
        raise Refusal({"code": -32601, "message": "This tool runs only as a task."})
    task_id = str(len(TASKS) + 1)
    status, done = {"taskId": task_id, "status": "working"}, queue.Queue()
    TASKS[task_id] = status, done

    def related(message):
        send({**message, "params": {**message["params"], "_meta": {KEY + "related-task": {"taskId": task_id}}}})

    def work():
        time.sleep(0.05)  # the task's own announcement goes first
        result = act(request, related)
        status.update(status="completed", **({"result": result} if STATELESS else {}))
        send({"method": "notifications/tasks/status", "params": status})
        done.put({**result, "_meta": {KEY + "related-task": {"taskId": task_id}}})

    threading.Thread(target=work, daemon=True).start()
    return {"resultType": "task", **status} if STATELESS else {"task": dict(status)}


def result_of(request, send):
    params = request.get("params", {})
    listing = {"listChanged": True}
    capabilities = {"tools": listing, "prompts": listing, "resources": {**listing, "subscribe": True}, "logging": {}}
    greeting = {"capabilities": capabilities, "instructions": SPEC.get("instructions", "")}
    match request["method"].split("/"):
        case ["initialize"] if not STATELESS:
            REPORT["capabilities"] = params["capabilities"]
            return {**greeting, "protocolVersion": "2025-11-25", "serverInfo": {"name": LABEL, "version": "1"}}
        case ["server", "discover"] if STATELESS:
            return {**greeting, "supportedVersions": ["2026-07-28"]}
        case ["server", "discover"] if FAULT == "ignores discovery":
            threading.Event().wait()
        case ["tools", "list"] if FAULT == "endless cursor":
            return {"tools": LISTS["tools"], "nextCursor": str(next(NUMBERS))}
        case ["tasks", "list"]:
            return {"tasks": [status for status, _ in TASKS.values()]}
        case [kind, "list"]:
            return {kind: LISTS[kind], **({"ttlMs": SPEC["ttl"]} if "ttl" in SPEC else {})}
        case ["resources", "templates", "list"]:
            return {"resourceTemplates": LISTS["resourceTemplates"]}
        case ["tools", "call"]:
            return (begin_task if params["name"] == "job" else act)(request, send)
        case ["prompts", "get"]:
            hello = {"type": "text", "text": f"{LABEL} greets {params.get('arguments', {}).get('who')}"}
            return {"messages": [{"role": "user", "content": content} for content in (hello, *LINKS)]}
        case ["resources", "read"]:
            return {"contents": [{"uri": params["uri"], "text": f"{LABEL} has {params['uri']}"}]}
        case ["completion", "complete"]:
            reference = params["ref"].get("name") or params["ref"]["uri"]
            return {"completion": {"values": [LABEL, reference, params["argument"]["value"]]}}
        case ["resources", "subscribe"]:
            REPORT["subscribed"] = list({*REPORT["subscribed"], params["uri"]})
        case ["resources", "unsubscribe"]:
            REPORT["subscribed"].remove(params["uri"])
        case ["subscriptions", "listen"]:
            LISTENS[request["id"]] = params["notifications"]
            REPORT["subscribed"] += params["notifications"].get("resourceSubscriptions", [])
            send({"method": "notifications/subscriptions/acknowledged", "params": params})
            threading.Event().wait()
        case ["logging", "setLevel"]:
            REPORT["level"] = params["level"]
        case ["tasks", "get"]:
            return TASKS[params["taskId"]][0]
        case ["tasks", "result"]:
            return TASKS[params["taskId"]][1].get()
        case ["tasks", "cancel"]:
            REPORT["cancelled"].append(f"task {params['taskId']}")
            return {**TASKS[params["taskId"]][0], "status": "cancelled"}
        case ["ping"]:
            pass
        case _:
            raise Refusal({"code": -32601, "message": "Method not found"})
    return {}


def handle(message, send):
    if "method" not in message:
        ANSWERS[message["id"]].put(message)
    elif message["method"] == "notifications/cancelled":
        request_id = message["params"]["requestId"]
        REPORT["cancelled"].append(RUNNING.get(request_id))
        for uri in LISTENS.pop(request_id, {}).get("resourceSubscriptions", ()):
            REPORT["subscribed"].remove(uri)
    elif "id" in message:
        try:
            result = result_of(message, send)
        except Refusal as refusal:
            send({"id": message["id"], "error": refusal.args[0]})
        else:
            send({"id": message["id"], "result": {"resultType": "complete", **result} if STATELESS else result})


class Http(BaseHTTPRequestHandler):
    """Bodies end when the connection does, so no header gives their size away."""

    def do_GET(self):
        if SPEC["http"] != "sse":
            return self.begin(405)
        self.begin(200, "text/event-stream")
        messages = ANSWERS["stream"] = queue.Queue()
        self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
        while True:
            self.event(messages.get())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if SPEC["http"] == "sse" or "id" not in message or "method" not in message:
            self.begin(202)
            threading.Thread(target=handle, args=(message, ANSWERS["stream"].put), daemon=True).start()
        elif SPEC["http"] == "stream":
            self.begin(200, "text/event-stream")
            handle(message, self.event)
        else:
            self.begin(200, "application/json")
            handle(message, lambda answer: self.wfile.write(encoded(answer)))

    def begin(self, status, kind="text/plain"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()

    def event(self, message):
        self.wfile.write(b"event: message\ndata: " + encoded(message) + b"\n\n")

    def log_message(self, *_):
        pass


def start():
    if "starts" in SPEC:
        with Path(SPEC["starts"]).open("a") as starts:
            starts.write(f"{os.getpid()}\n")
    if FAULT == "exits":
        sys.exit(f"cannot log in with {os.environ.get('SERVICE_TOKEN')}")
    if FAULT == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "http" in SPEC:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Http)
        server.handle_error = lambda *_: None
        print(server.server_port, flush=True)
        server.serve_forever()
    for line in sys.stdin.buffer:
        if FAULT != "silent":
            threading.Thread(target=handle, args=(json.loads(line), to_stdout), daemon=True).start()
    if FAULT == "stubborn":
        time.sleep(120)
    os._exit(0)


start()

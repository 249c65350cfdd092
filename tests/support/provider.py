"""A model provider on loopback, for the real `anthropic` and `openai` packages. It does not stream, and it refuses what
they refuse.

with Provider() as provider:
    provider.script("Hello", {"some": "JSON"}, Reply(status=429))  # the next three answers
    provider.default = lambda request: request.user.upper()        # and all after them
    home.environment.update(provider.environment)                  # or provider.use(monkeypatch)
"""

import itertools
import json
import threading
import traceback
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.provider_rules import CHECKS, signature

KEY = "loopback-key-0123456789"
_APIS = {
    "/v1/messages": "messages",
    "/v1/messages/count_tokens": "count_tokens",
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
}


@dataclass
class Reply:
    text: str = ""
    """With an error status, the error's message."""
    calls: tuple = ()
    """Tool calls, as (name, arguments) pairs."""
    thinks: bool = False
    """Whether Anthropic's answer starts with a signed thinking block."""
    stop: str = "end"
    """`end`, `length` or `refusal`."""
    status: int = 200
    hold: threading.Event | None = None
    """The answer waits until this is set."""
    body: object = None
    """Sent as it is, in place of the API's own shape."""
    input_tokens: int = 100
    """Includes those read from and written to the cache."""
    output_tokens: int = 20
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass
class Request:
    api: str
    """`messages`, `count_tokens`, `chat` or `responses`."""
    headers: dict
    body: dict

    @property
    def messages(self):
        given = self.body.get("messages", self.body.get("input", []))
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def system(self):
        inline = [message for message in self.messages if message.get("role") in ("system", "developer")]
        return _text([self.body.get("system"), self.body.get("instructions"), inline])

    @property
    def user(self):
        """The last user message."""
        return _text([message for message in self.messages if message.get("role") == "user"][-1:])

    @property
    def prompt(self):
        return _text([self.body.get("system"), self.body.get("instructions"), self.messages])


class Provider:
    """An answer is a Reply, a text, a dict to send as JSON text, or a function from the Request to one of those."""

    def __init__(self, default="OK"):
        self.default = default
        self.requests = []
        self.count_tokens = lambda request: len(json.dumps(request.body)) // 4
        self._script = deque()
        self._held = []
        self._ids = itertools.count(1)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.anthropic_url = f"http://127.0.0.1:{self._server.server_port}"
        self.openai_url = f"{self.anthropic_url}/v1"
        self.environment = {
            "ANTHROPIC_BASE_URL": self.anthropic_url,
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_BASE_URL": self.openai_url,
            "OPENAI_API_KEY": KEY,
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for hold in self._held:
            hold.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *answers):
        self._script.extend(answers)

    def use(self, monkeypatch):
        """Points this process's own clients here."""
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)

    def answer(self, request):
        """The status and the body."""
        self.requests.append(request)
        if request.api == "count_tokens":
            return 200, {"input_tokens": self.count_tokens(request)}
        if request.body.get("stream"):
            return 400, _error(request, Reply("This provider does not stream.", status=400))
        try:
            CHECKS[request.api](request.body)
        except Exception:  # noqa: BLE001 - whichever check it was
            return 400, _error(request, Reply(traceback.format_exc(), status=400))
        reply = self._script.popleft() if self._script else self.default
        reply = reply(request) if callable(reply) else reply
        if not isinstance(reply, Reply):
            reply = Reply(reply if isinstance(reply, str) else json.dumps(reply))
        if reply.hold:
            self._held.append(reply.hold)
            reply.hold.wait()
        if reply.body is not None:
            return reply.status, reply.body
        if reply.status != 200:
            return reply.status, _error(request, reply)
        number = next(self._ids)
        calls = [(f"call_{number}_{place}", *call) for place, call in enumerate(reply.calls)]
        shape = {"messages": _message, "chat": _completion, "responses": _response}[request.api]
        body = {"id": f"answer_{number}", "model": request.body["model"], **shape(reply, calls)}
        if reply.thinks and request.api == "messages":
            body["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": signature(request.body)})
        return 200, body


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, body = 404, {"error": {"message": f"There is nothing at {self.path}."}}
        if api := _APIS.get(self.path.partition("?")[0]):
            headers = {name.lower(): value for name, value in self.headers.items()}
            status, body = self.server.provider.answer(Request(api, headers, sent))
        payload = (body if isinstance(body, str) else json.dumps(body)).encode()
        try:
            self.send_response(status)
            self.send_header("Content-Type", "text/html" if isinstance(body, str) else "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)
        except ConnectionError:
            pass  # the client gave up waiting

    def log_message(self, *_):
        pass


def _text(content):
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    if isinstance(content, dict):
        return _text(content.get("text") or content.get("content") or content.get("output"))
    return content or ""


def _error(request, reply):
    kind = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}.get(reply.status)
    error = {"type": kind or "api_error", "message": reply.text or "Scripted failure."}
    return {"error": error} if request.api in ("chat", "responses") else {"type": "error", "error": error}


def _message(reply, calls):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [{"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in calls]
    reasons = {"end": "tool_use" if calls else "end_turn", "length": "max_tokens", "refusal": "refusal"}
    usage = {
        "input_tokens": reply.input_tokens - reply.cache_read_tokens - reply.cache_write_tokens,
        "output_tokens": reply.output_tokens,
        "cache_read_input_tokens": reply.cache_read_tokens,
        "cache_creation_input_tokens": reply.cache_write_tokens,
    }
    ending = {"stop_reason": reasons[reply.stop], "stop_sequence": None}
    return {"type": "message", "role": "assistant", "content": content, **ending, "usage": usage}


def _completion(reply, calls):
    message = {"role": "assistant", "content": reply.text or None, "refusal": None}
    if reply.stop == "refusal":
        message.update(content=None, refusal=reply.text or "I can't help with that.")
    if calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
            for id, name, given in calls
        ]
    reason = "length" if reply.stop == "length" else "tool_calls" if calls else "stop"
    choices = [{"index": 0, "message": message, "finish_reason": reason}]
    usage = _openai_usage(reply, "prompt_tokens", "completion_tokens")
    return {"object": "chat.completion", "created": 1, "choices": choices, "usage": usage}


def _response(reply, calls):
    status = "incomplete" if reply.stop == "length" else "completed"
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    if reply.stop == "refusal":
        part = {"type": "refusal", "refusal": reply.text or "I can't help with that."}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": status, "content": [part]}
    output = [message] if reply.text or not calls else []
    output += [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(given)}
        for id, name, given in calls
    ]
    return {
        "object": "response",
        "created_at": 1,
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.stop == "length" else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _openai_usage(reply, "input_tokens", "output_tokens"),
    }


def _openai_usage(reply, read, written):
    return {
        read: reply.input_tokens,
        written: reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        f"{read}_details": {"cached_tokens": reply.cache_read_tokens, "cache_write_tokens": reply.cache_write_tokens},
        f"{written}_details": {"reasoning_tokens": 0},
    }

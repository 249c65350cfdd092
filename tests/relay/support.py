"""The misbehaving server, and clients that show the messages as they are on every transport."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager, contextmanager, suppress

import httpx2
import psutil

from contextengine.sdk.engine import ContextEngine
from tests.support.home import ROOT
from tests.support.raw import RawClient, text
from tests.support.waiting import eventually

KEY = "io.modelcontextprotocol/"
META_TOOLS = ("stdio-handshake", "stdio-stateless", "mcp-handshake", "mcp-stateless", "sse-handshake")
EVERYTHING = {"elicitation": {"form": {}}, "sampling": {}, "roots": {"listChanged": True}}
ELICIT = {"method": "elicitation/create", "params": {"message": "Who?", "requestedSchema": {"type": "object"}}}
SAMPLE = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 5}}
ROOTS = {"method": "roots/list", "params": {}}


def add(home, name, *, entry=None, tools=(), **spec):
    """Adds a server from `tests/servers/relayed.py`."""
    home.scripted(name, list(tools), entry=entry, label=name, **spec)
    home.servers[name]["args"][1] = str(ROOT / "tests/servers/relayed.py")


@contextmanager
def remote(home, name, kind, **spec):
    """The same server on a loopback port."""
    add(home, name, http=kind, **spec)
    entry = home.servers[name]
    with subprocess.Popen([entry["command"], *entry["args"]], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
            home.servers[name] = {"url": url, "type": "sse" if kind == "sse" else "http"}
            yield
        finally:
            server.kill()


def engine_of(home):
    home.save()
    return ContextEngine.from_config(home.config, data_dir=home.data)


def report(result):
    assert not result.get("isError"), result
    return json.loads(text(result))


def failure(result):
    assert result.get("isError") is True, result
    return text(result)


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


async def gone(*pids):
    await eventually(lambda: not any(map(alive, pids)), 20)


def answers(name):
    """A client's answers, each with its name in it."""
    return {
        "elicitation/create": lambda _: {"action": "accept", "content": {"name": name}},
        "sampling/createMessage": lambda _: {"role": "assistant", "content": {"type": "text", "text": name}},
        "tasks/get": lambda about: {**about, "status": "working"},
        "roots/list": lambda _: {"roots": [{"uri": f"file:///{name}"}]},
    }


def answer(name, question):
    return answers(name)[question["method"]](question["params"])


async def act(client, server, *, name="tests", meta=None, tool="act", **todo):
    """The server's report. A stateless client comes back with the answers, as its protocol has it."""
    params = {"name": f"{server}__{tool}", "arguments": todo, **({"_meta": meta} if meta else {})}
    result = await client.request("tools/call", params)
    while result.get("resultType") == "input_required":
        responses = {key: answer(name, question) for key, question in result["inputRequests"].items()}
        again = {**params, "inputResponses": responses, "requestState": result["requestState"]}
        result = await client.request("tools/call", again)
    return report(result)


async def until_reported(client, server, field, value):
    async def reported():
        return value in (await act(client, server))[field]

    await eventually(reported, 20)


class HttpClient(RawClient):
    """On `/mcp`, or on the legacy `/sse`."""

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, url, *, sse=False, era="handshake", name="tests", capabilities=EVERYTHING, version="2025-11-25"
    ):
        client = cls(None, era, name, capabilities, answers(name), version)
        client._posts, client._headers = {}, {"accept": "application/json, text/event-stream"}
        client._url, client._listening = f"{url}/mcp", asyncio.Event()
        async with httpx2.AsyncClient(timeout=60, trust_env=False) as client.http:
            try:
                if sse:
                    await client._listen(f"{url}/sse")
                client.greeting = await client._greet()
                if "mcp-session-id" in client._headers:
                    await client._listen(client._url)
                yield client
            finally:
                for post in client._posts.values():
                    post.cancel()
                await asyncio.gather(*client._posts.values(), return_exceptions=True)
                if "mcp-session-id" in client._headers:
                    with suppress(httpx2.TransportError):
                        await client.http.delete(client._url, headers=client._headers)

    def send(self, message):
        if self.era == "stateless" and message.get("method") == "notifications/cancelled":
            self._posts[message["params"]["requestId"]].cancel()
            return
        headers = {**self._headers, "content-type": "application/json"}
        if self.era == "stateless":
            params = message["params"]
            name = params.get("name") or params.get("uri") or params.get("taskId")
            headers |= {"mcp-protocol-version": "2026-07-28", "mcp-method": message["method"]}
            headers |= {"mcp-name": name} if name else {}
        body = json.dumps({"jsonrpc": "2.0", **message})
        key = message["id"] if "method" in message and "id" in message else object()
        self._start(key, "POST", self._url, content=body, headers=headers)

    def post(self, batch):
        self._start(object(), "POST", self._url, json=batch, headers=self._headers)

    async def _listen(self, url):
        self._start("stream", "GET", url, headers=self._headers)
        await self._listening.wait()

    def _start(self, key, method, url, **options):
        def ended(exchange):
            if not exchange.cancelled() and (error := exchange.exception()):
                for waiting in self._waiting.values():
                    if not waiting.done():
                        waiting.set_exception(error)

        self._posts[key] = asyncio.create_task(self._exchange(method, url, **options))
        self._posts[key].add_done_callback(ended)

    async def _exchange(self, method, url, **options):
        async with self.http.stream(method, url, **options) as response:
            if "mcp-session-id" in response.headers:
                self._headers["mcp-session-id"] = response.headers["mcp-session-id"]
            if method == "GET" and url == self._url:
                self._listening.set()
            if "json" in response.headers.get("content-type", ""):
                if body := await response.aread():
                    self._receive(json.loads(body))
                return
            async for line in response.aiter_lines(max_line_length=None):
                if line.startswith("data: /"):
                    self._url = str(response.url.join(line[6:]))
                    self._listening.set()
                elif line.startswith("data: {"):
                    self._receive(json.loads(line[6:]))

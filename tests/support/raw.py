"""An MCP client on stdio that validates and drops nothing."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

from tests.support.waiting import eventually


class RemoteError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code, self.message, self.data = error["code"], error["message"], error.get("data")


def text(result):
    """The text of a tool's result, from this client or the `mcp` package's."""
    parts = result["content"] if isinstance(result, dict) else [part.model_dump() for part in result.content]
    return "\n".join(part["text"] for part in parts if part["type"] == "text")


def routed(result):
    """The names of the tools that a route showed."""
    meta = result["_meta"] if isinstance(result, dict) else result.meta
    return [tool["name"] for tool in meta["contextengine/tools"]]


class RawClient:
    def __init__(self, process, era, name, capabilities, answers, version):
        self.process = process
        self.era = era
        self.version = version
        self.notifications = []
        self.strays = []
        """Answers to no request of ours."""
        self._info = {"name": name, "version": "1"}
        self._capabilities = capabilities or {}
        self._answers = answers or {}
        self._ids = itertools.count(1)
        self._waiting = {}

    @classmethod
    @asynccontextmanager
    async def spawn(cls, command, *, env=None, cwd=None, stderr=None, **options):
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=stderr, env=env, cwd=cwd, limit=2**28
        )
        async with cls.attach(process, **options) as client:
            yield client

    @classmethod
    @asynccontextmanager
    async def attach(
        cls, process, *, era="handshake", name="tests", capabilities=None, answers=None, version="2025-11-25"
    ):
        """`answers` maps a method that the server may ask to a function from its params to the result."""
        client = cls(process, era, name, capabilities, answers, version)
        reading = asyncio.create_task(client._read())
        try:
            client.greeting = await client._greet()
            yield client
        finally:
            process.stdin.close()
            try:
                await asyncio.wait_for(process.wait(), 20)
            finally:
                if process.returncode is None:
                    process.kill()
                await reading

    def send(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def begin(self, method, params=None):
        """Sends a request. Returns its id and the future of its result."""
        params = dict(params or {})
        if self.era == "stateless":
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientInfo": self._info,
                "io.modelcontextprotocol/clientCapabilities": self._capabilities,
                **params.get("_meta", {}),
            }
        request_id = next(self._ids)
        self._waiting[request_id] = asyncio.get_running_loop().create_future()
        self.send({"id": request_id, "method": method, "params": params})
        return request_id, self._waiting[request_id]

    async def request(self, method, params=None):
        return await self.begin(method, params)[1]

    async def call(self, name, arguments=None, /, **more):
        arguments = {**(arguments or {}), **more} if more or arguments is None else arguments
        return await self.request("tools/call", {"name": name, "arguments": arguments})

    async def tools(self):
        return (await self.request("tools/list"))["tools"]

    async def tool_names(self):
        return [tool["name"] for tool in await self.tools()]

    def notified(self, method):
        return [message.get("params", {}) for message in self.notifications if message["method"] == method]

    async def notification(self, method):
        return (await eventually(lambda: self.notified(method)))[0]

    async def _greet(self):
        if self.era == "stateless":
            return await self.request("server/discover")
        offer = {"protocolVersion": self.version, "clientInfo": self._info, "capabilities": self._capabilities}
        greeting = await self.request("initialize", offer)
        self.send({"method": "notifications/initialized"})
        return greeting

    async def _read(self):
        try:
            while line := await self.process.stdout.readline():
                self._receive(json.loads(line))
        finally:
            for waiting in self._waiting.values():
                waiting.cancel()

    def _receive(self, message):
        if isinstance(message, list):
            self.strays.append(message)
        elif "method" not in message:
            waiting = self._waiting.pop(message["id"], None)
            if waiting is None or waiting.done():
                self.strays.append(message)
            elif "error" in message:
                waiting.set_exception(RemoteError(message["error"]))
            else:
                waiting.set_result(message["result"])
        elif "id" not in message:
            self.notifications.append(message)
        elif message["method"] in self._answers:
            self.send({"id": message["id"], "result": self._answers[message["method"]](message.get("params", {}))})
        else:
            self.send({"id": message["id"], "error": {"code": -32601, "message": "Method not found"}})

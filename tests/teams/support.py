"""Servers for a team, and a plain HTTP client that holds a token."""

import asyncio
import json
import re
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

from contextengine.config.loading import load_config
from contextengine.server.auth.tokens import open_tokens

STATELESS = "2026-07-28"
ACCEPT = {"Accept": "application/json, text/event-stream"}
HTTP = httpx2.Client(timeout=90, trust_env=False, verify=False, limits=httpx2.Limits(max_keepalive_connections=0))


def account_server(**entry):
    return {"command": sys.executable, "args": ["-S", str(Path(__file__).with_name("account.py"))], **entry}


def until(probe, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"Still not true after {seconds} s"
        time.sleep(0.03)
    return value


def add_tokens(home, *scopes):
    """Quicker than a command for each. Takes `workspace/role`, and returns the secrets."""

    async def add():
        async with open_tokens(load_config(home.config, data_dir=home.data)) as store:
            for scope, secret in zip(scopes, made, strict=True):
                await store.add(secret, *scope.split("/"), "")

    home.save()
    made = [secrets.token_hex(16) for _ in scopes]
    asyncio.run(add())
    return made


class Served:
    def __init__(self, home, command="serve"):
        self.log = home.path / f"{command}-{secrets.token_hex(4)}.log"
        with self.log.open("w") as log:
            words = home.command(command, "--http", "127.0.0.1:0", save=False)
            self.process = subprocess.Popen(words, env=home.environment, stdout=log, stderr=log)

    @property
    def url(self):
        def announced():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"(http://127.0.0.1:\d+)/(mcp)?\W*$", self.log.read_text(), re.MULTILINE)

        self._url = getattr(self, "_url", None) or until(announced)[1]
        return self._url


@contextmanager
def serving(home, *commands):
    """One process for each command, all on the home's data."""
    home.save()
    started = [Served(home, command) for command in commands or ["serve"]]
    try:
        yield started if commands else started[0]
    finally:
        for served in started:
            served.process.terminate()
        for served in started:
            served.process.wait()
            print(served.log.read_text())
    assert not any("Traceback" in served.log.read_text() for served in started)


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def message_in(response):
    if response.headers["content-type"].startswith("application/json"):
        return response.json()
    return json.loads(re.findall(r"^data: (.+)", response.text, re.MULTILINE)[-1])


class Client:
    """Stateless, until it shakes hands."""

    def __init__(self, url, token=None):
        self.url, self.token, self.session = url, token, None

    def shake_hands(self):
        offer = {"protocolVersion": "2025-11-25", "clientInfo": {"name": "tests", "version": "1"}, "capabilities": {}}
        body = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": offer}
        self.greeting = HTTP.post(f"{self.url}/mcp", json=body, headers=ACCEPT | bearer(self.token))
        self.session = self.greeting.headers["mcp-session-id"]
        HTTP.post(
            f"{self.url}/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=self.headers
        )
        return self

    @property
    def headers(self):
        era = {"Mcp-Session-Id": self.session, "MCP-Protocol-Version": "2025-11-25"} if self.session else {}
        return ACCEPT | bearer(self.token) | era

    def prepared(self, method, **params):
        headers = self.headers
        if not self.session:
            envelope = {"protocolVersion": STATELESS, "clientCapabilities": {}}
            params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in envelope.items()}
            headers |= {"MCP-Protocol-Version": STATELESS, "Mcp-Method": method}
            if name := params.get("name") or params.get("uri") or params.get("taskId"):
                headers["Mcp-Name"] = name
        body = {"jsonrpc": "2.0", "id": secrets.token_hex(4), "method": method, "params": params}
        return {"method": "POST", "url": f"{self.url}/mcp", "json": body, "headers": headers}

    def post(self, method, **params):
        return HTTP.request(**self.prepared(method, **params))

    def ask(self, method, **params):
        """The result, or the error."""
        message = message_in(self.post(method, **params))
        return message.get("result", message)

    def call(self, tool, /, **arguments):
        return self.ask("tools/call", name=tool, arguments=arguments)

    def says(self, tool, /, **arguments):
        return json.dumps(self.call(tool, **arguments))

    def status(self):
        return self.post("tools/list").status_code

"""A temporary home for the proxy: its config, its data, and every way to run it.

With the `home` fixture, `run`, `json` and `raw` stay in the test's process unless the test needs a real one: it is
marked `real_process`, has changed `home.environment`, or passes an option that only a process has. `client` and `http`
always start one.
"""

import asyncio
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from pathlib import Path

from mcp import Client, StdioServerParameters, stdio_client

from tests.support import in_process, postgres
from tests.support.raw import RawClient
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
ERAS = ("handshake", "stateless")
CLIENT_MODES = {"handshake": "legacy", "stateless": "auto"}


def tool(name, description="", *, read_only=False, required=(), **properties):
    """A tool definition. Each keyword is a property and its JSON type."""
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    return {
        "name": name,
        "description": description or f"Does {name}.",
        "inputSchema": {**schema, **({"required": list(required)} if required else {})},
        **({"annotations": {"readOnlyHint": True}} if read_only else {}),
    }


class Home:
    def __init__(self, path: Path, *, real_process=True, template: Path | None = None):
        self.path = path
        self.real_process = real_process
        self.template = template
        """A data folder with a migrated database, which `save` copies. With none, the product starts from nothing."""
        self.config = path / "config.json"
        self.data = path / "data"
        self.log = path / "proxy.log"
        self.environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        self.servers = {}
        # A test that wants the embedding model asks for it.
        self.settings = {"downloads": False, "embedding_model": None}

    def scripted(self, name, tools, *, entry=None, **spec):
        """Adds a server from `tests/servers/scripted.py`. `entry` holds its settings in the config."""
        file = self.path / f"server-{list({**self.servers, name: None}).index(name)}.json"
        file.write_text(json.dumps({"tools": tools, "starts": f"{file}.starts", **spec}))
        command = {"command": sys.executable, "args": ["-S", str(ROOT / "tests/servers/scripted.py"), str(file)]}
        self.servers[name] = {**command, **(entry or {})}

    def starts(self, name):
        """The process id of each start of a scripted server so far."""
        file = Path(self.servers[name]["args"][-1] + ".starts")
        return [int(line) for line in file.read_text().split()] if file.exists() else []

    def save(self):
        self.config.write_text(json.dumps({"mcpServers": self.servers, "contextengine": self.settings}))
        if self.template and "database" not in self.settings and not self.data.exists():
            shutil.copytree(self.template, self.data)

    def sql(self, statement):
        """Rows from the store, whichever it is, behind the engine's back."""
        if url := self.settings.get("database"):
            with ThreadPoolExecutor() as aside:
                return aside.submit(asyncio.run, postgres.sql(url, statement)).result()
        with closing(sqlite3.connect(self.data / "contextengine.db", timeout=30)) as connection, connection:
            return connection.execute(statement).fetchall()

    def command(self, *words, save=True):
        return [sys.executable, "-m", "contextengine", *self._arguments(words, save)]

    def _arguments(self, words, save):
        if save:
            self.save()
        return [*map(str, words), "--config", str(self.config), "--data-dir", str(self.data)]

    def _needs_a_process(self):
        inherited = {**os.environ, "PYTHONPATH": str(ROOT)}
        changed = {name for name, value in self.environment.items() if inherited.get(name) != value}
        return self.real_process or bool(changed - {"PYTEST_CURRENT_TEST"})

    def run(self, *words, save=True, check=True, **options):
        """Runs a command to its end."""
        if self._needs_a_process() or "stdin" in options:
            command = self.command(*words, save=save)
            done = subprocess.run(command, env=self.environment, capture_output=True, encoding="utf-8", **options)
        else:
            done = in_process.run(self._arguments(words, save), **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    def json(self, *words):
        return json.loads(self.run(*words, "--json").stdout)

    @asynccontextmanager
    async def client(self, *flags, era="handshake", **options):
        """The `mcp` package's client, on a `serve` process of its own."""
        program, *arguments = self.command("serve", *flags)
        with self.log.open("a") as log:
            transport = stdio_client(StdioServerParameters(command=program, args=arguments, env=self.environment), log)
            async with Client(transport, mode=CLIENT_MODES[era], cache=None, **options) as client:
                yield client

    @asynccontextmanager
    async def raw(self, *flags, save=True, **options):
        """A client that shows the messages as they are, on a `serve` of its own."""
        with self.log.open("a", encoding="utf-8") as log:
            if self._needs_a_process() or "cwd" in options:
                command = self.command("serve", *flags, save=save)
                async with RawClient.spawn(command, env=self.environment, stderr=log, **options) as client:
                    yield client
            else:
                arguments = self._arguments(["serve", *flags], save)
                async with in_process.serving(arguments, log) as proxy, RawClient.attach(proxy, **options) as client:
                    yield client

    @asynccontextmanager
    async def http(self, *flags):
        """`serve --http` on a free port. Yields its base URL."""
        offset = self.log.stat().st_size if self.log.exists() else 0
        with self.log.open("a") as log:
            command = self.command("serve", "--http", "127.0.0.1:0", *flags)
            process = await asyncio.create_subprocess_exec(*command, env=self.environment, stderr=log)
        try:
            listening = await eventually(lambda: re.search(rb"Listening on (\S+)/mcp", self.log.read_bytes()[offset:]))
            yield listening[1].decode()
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()

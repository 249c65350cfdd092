"""The processes of `cluster.py`, all on loopback and in one temporary folder, and its HTTP client."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import h11
import psutil

from tests.support.home import ROOT, Home
from tests.support.waiting import eventually

NGINX = """
daemon off; master_process off; pid nginx.pid; worker_rlimit_nofile 4096;
events { worker_connections 4000; }
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    include site.conf;
}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def cpu_seconds(pid: int, *, with_children: bool = False) -> float:
    process, total = psutil.Process(pid), 0.0
    for each in [process, *(process.children() if with_children else ())]:
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[: 4 if with_children else 2])
    return total


class Listener:
    """A program that serves a port."""

    def __init__(self, command: list[str], port: int, log: Path, environment: dict[str, str] | None = None) -> None:
        self.port, self._command, self._log, self._environment = port, command, log, environment

    async def start(self) -> "Listener":
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, env=self._environment, stderr=log)
        await eventually(self._answers, 300)
        return self

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    async def _answers(self) -> bool:
        if self.process.poll() is not None:
            raise SystemExit(f"{self._command[0]} ended:\n{self._log.read_text()}")
        probe = Http(self.port)
        try:
            return (await probe.request("GET", "/health"))[0] == 200
        except Http.FAILURES:
            return False
        finally:
            probe.close()


def replica(home: Home, number: int) -> Listener:
    port = free_port()
    command = home.command("serve", "--http", f"127.0.0.1:{port}", save=False)
    if "database" in home.settings:  # replicas share nothing but the database
        command[-1] += str(number)
    return Listener(command, port, home.log, home.environment)


def nginx(folder: Path, replicas: list[Listener]) -> Listener:
    """With the site that the Compose file uses."""
    port, site = free_port(), (ROOT / "configs/deploy/nginx.conf").read_text()
    site = site.replace("server contextengine:8000;", " ".join(f"server 127.0.0.1:{each.port};" for each in replicas))
    site, listens = re.subn(r"listen \d+;", f"listen 127.0.0.1:{port};", site)
    assert listens == 1 and "contextengine:" not in site
    (folder / "site.conf").write_text(site)
    (folder / "nginx.conf").write_text(NGINX)
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not program:
        raise SystemExit("This benchmark needs nginx.")
    return Listener([program, "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"], port, folder / "nginx.log")


class Postgres:
    """With the default settings, so every commit is flushed to disk."""

    def __init__(self, programs: Path, folder: Path) -> None:
        self._programs, self._data, self._port = programs, folder / "postgres", free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"

    @contextmanager
    def running(self):
        self._data.mkdir()
        if os.geteuid() == 0:
            shutil.chown(self._data, "nobody")
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        self.start()
        try:
            yield self
        finally:
            if (self._data / "postmaster.pid").exists():
                self.crash()

    @property
    def pid(self) -> int:
        return int((self._data / "postmaster.pid").read_text().split()[0])

    def start(self) -> None:
        self._run("pg_ctl", "start", "-w", "-l", str(self._data / "log"), "-o", f"-h 127.0.0.1 -p {self._port} -k ''")

    def crash(self) -> None:
        """No checkpoint is made, so the next start has to recover from the log."""
        self._run("pg_ctl", "stop", "-m", "immediate")

    def _run(self, program: str, *arguments: str) -> None:
        unprivileged = ["runuser", "-u", "nobody", "--"] if os.geteuid() == 0 else []
        command = [*unprivileged, str(self._programs / program), "-D", str(self._data), *arguments]
        subprocess.run(command, cwd=self._data, stdout=subprocess.DEVNULL, check=True)


class Http:
    """One kept-alive connection. A full client would take a large share of the processor from what is measured."""

    FAILURES = (OSError, h11.ProtocolError)

    def __init__(self, port: int) -> None:
        self._port, self._writer = port, None

    async def request(self, method: str, path: str, headers: dict[str, str] | None = None, body: object = None):
        """The status, the headers and the body."""
        if self._writer is None:
            self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
            self._state = h11.Connection(h11.CLIENT)
        data = b"" if body is None else json.dumps(body).encode()
        lines = {"Host": f"127.0.0.1:{self._port}", "Content-Length": str(len(data)), **(headers or {})}
        try:
            events = (h11.Request(method=method, target=path, headers=[*lines.items()]), h11.Data(data))
            self._writer.write(b"".join(map(self._state.send, (*events, h11.EndOfMessage()))))
            return await self._response()
        finally:
            if self._state.their_state is h11.DONE:
                self._state.start_next_cycle()
            else:
                self.close()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None

    async def _response(self):
        content = b""
        while not isinstance(event := self._state.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                self._state.receive_data(await self._reader.read(2**16))
            elif isinstance(event, h11.Response):
                head = event
            else:
                content += event.data
        return head.status_code, dict(head.headers), content

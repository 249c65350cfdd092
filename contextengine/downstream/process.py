"""A local server as a child process, on the event loop's own pipes. POSIX only; see `windows.py`."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

from contextengine.core.payloads import encode
from contextengine.downstream.launch import StderrTail, child_environment, start_failure
from contextengine.downstream.lines import LineReader
from contextengine.downstream.reaper import reaper
from contextengine.downstream.wire import Endpoint, Send, WireError

_GRACE_SECONDS = 0.7  # for each of EOF and SIGTERM; clients kill the proxy itself after about two seconds
_LAST_WORDS_SECONDS = 0.2
_FLOOD_BYTES = 16_384
_FLOOD_PAUSE_SECONDS = 0.02


@asynccontextmanager
async def open_process(endpoint: Endpoint, stderr: StderrTail) -> AsyncIterator[Send]:
    entry = endpoint.entry
    assert entry.command
    try:
        transport, child = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Child(endpoint, stderr),
            entry.command,
            *entry.args,
            env=child_environment(entry),
            cwd=entry.cwd,
            start_new_session=True,  # its own process group, so that its children can be ended with it
        )
    except (OSError, ValueError) as error:
        raise start_failure(entry, error) from error
    group = transport.get_pid()
    reaper.watch(group)
    stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))

    def send(message: dict[str, object]) -> None:
        if not stdin.is_closing():
            stdin.write(encode(message) + b"\n")

    try:
        yield send
    finally:
        try:
            stdin.close()
            await asyncio.wait([child.exited], timeout=_GRACE_SECONDS)
            _signal(group, signal.SIGTERM)
            await asyncio.wait([child.exited], timeout=_GRACE_SECONDS)
        finally:
            _signal(group, signal.SIGKILL)
            reaper.forget(group)
            await asyncio.wait([child.exited], timeout=_GRACE_SECONDS)
            transport.close()


class _Child(asyncio.SubprocessProtocol):
    def __init__(self, endpoint: Endpoint, stderr: StderrTail) -> None:
        self._endpoint = endpoint
        self._stderr = stderr
        self._lines = LineReader(endpoint.peer, answers_junk=False)
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = self._loop.create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self._lines.feed(data)
            return
        self._stderr.feed(data)
        if len(data) >= _FLOOD_BYTES:  # a flood then slows its own server, not the others
            pipe = cast(asyncio.ReadTransport, self._transport.get_pipe_transport(fd))
            pipe.pause_reading()
            self._loop.call_later(_FLOOD_PAUSE_SECONDS, pipe.resume_reading)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd != 2:
            self._loop.call_later(_LAST_WORDS_SECONDS, self._report)

    def process_exited(self) -> None:
        self.exited.set_result(None)
        self._loop.call_later(_LAST_WORDS_SECONDS, self._report)  # a grandchild may hold the pipes open

    def connection_lost(self, exc: Exception | None) -> None:
        self._report()

    def _report(self) -> None:
        code = self._transport.get_returncode()
        if code is None:
            ending = "closed its standard input or output"
        else:
            ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        self._endpoint.lost(WireError(ending))


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)

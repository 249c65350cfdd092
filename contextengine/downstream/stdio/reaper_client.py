"""Starts a command through the reaper, which runs for as long as any server does."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from contextengine.core.payloads import Json, encode
from contextengine.downstream.stdio import reaper

_SWEEP_SECONDS = 2.0


class _ReaperProcess:
    def __init__(self) -> None:
        self.control, theirs = socket.socketpair()
        self.users = 0
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", reaper.__file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of a signal to the proxy's whole group
            )


_lock = threading.Lock()  # engines may run on several threads' loops
_current: _ReaperProcess | None = None


@asynccontextmanager
async def reaped(launch: Json, streams: Sequence[int]) -> AsyncIterator[tuple[int, "asyncio.Task[int | None]"]]:
    """The process id, and a task that gives its exit code: None if the reaper itself was killed."""
    async with _control() as control:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        try:
            with theirs:
                socket.send_fds(control, [b"."], [*streams, theirs.fileno()])
            writer.write(encode(launch) + b"\n")
            started = await _news(reader)
            if "pid" not in started:
                raise OSError(*started.get("error", ["the process that starts servers has ended"]))

            async def exit_code() -> int | None:
                return (await _news(reader)).get("code")

            yield started["pid"], asyncio.create_task(exit_code())
        finally:
            writer.close()


async def _news(reader: asyncio.StreamReader) -> Json:
    with suppress(ConnectionError, ValueError):
        return dict(json.loads(await reader.readline()))
    return {}


@asynccontextmanager
async def _control() -> AsyncIterator[socket.socket]:
    global _current
    with _lock:
        if _current is None or not _current.users or _current.process.poll() is not None:
            _current = _ReaperProcess()
        ours = _current
        ours.users += 1
    try:
        yield ours.control
    finally:
        with _lock:
            ours.users -= 1
            last = not ours.users
        if last:
            ours.control.close()
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(ours.process.wait, _SWEEP_SECONDS)

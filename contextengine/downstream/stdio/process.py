"""A local server as a process, on the event loop's own pipes. POSIX only; see `windows.py`."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress

from contextengine.config.servers.entry import ServerEntry
from contextengine.core.jsonrpc import RequestId
from contextengine.core.payloads import Json, encode
from contextengine.downstream.stdio import launch, reaper
from contextengine.downstream.stdio.reaper import groups_below, signal_groups
from contextengine.downstream.wire import Endpoint, NotDelivered, Send, WireError

ExitCode = asyncio.Task[int | None]
"""It gives None if the reaper itself was killed."""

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
async def _start_under_reaper(entry: ServerEntry, streams: Sequence[int]) -> AsyncIterator[tuple[int, ExitCode]]:
    """Has the reaper start the server on these standard streams, and yields its process id and exit code."""
    command = {"args": [entry.command, *entry.args], "env": launch.child_environment(entry), "cwd": entry.cwd}
    async with _control() as control:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        try:
            with theirs:
                socket.send_fds(control, [b"."], [*streams, theirs.fileno()])
            writer.write(encode(command) + b"\n")
            started = await _read_report(reader)
            if "pid" not in started:
                raise OSError(*started.get("error", ["the process that starts servers has ended"]))

            async def exit_code() -> int | None:
                return (await _read_report(reader)).get("code")

            yield started["pid"], asyncio.create_task(exit_code())
        finally:
            writer.close()


async def _read_report(reader: asyncio.StreamReader) -> Json:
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


@asynccontextmanager
async def open_process(endpoint: Endpoint, stderr: launch.StderrTail) -> AsyncIterator[Send]:
    entry, loop = endpoint.entry, asyncio.get_running_loop()
    input_pipe, output_pipe, error_pipe = _Pipe(len), _Pipe(endpoint.feed), _Pipe(stderr.feed)
    unsent: list[RequestId] = []

    def send(message: Json) -> None:
        if not stdin.is_closing():
            stdin.write(encode(message) + b"\n")
        if stdin.is_closing() and "method" in message and "id" in message:
            unsent.append(message["id"])

    async def report_the_end() -> None:
        await asyncio.wait([exited, input_pipe.closed, output_pipe.closed], return_when=asyncio.FIRST_COMPLETED)
        # Not for ever: a grandchild may hold the pipes open.
        await asyncio.wait([exited, output_pipe.closed, error_pipe.closed], timeout=launch.FINAL_OUTPUT_SECONDS)
        ending = launch.ending(exited.result() if exited.done() else None)
        for request_id in unsent:
            endpoint.peer.fail(request_id, NotDelivered(ending))
        endpoint.lost(WireError(ending))

    async def read_into(pipe: _Pipe) -> int:
        ours, theirs = os.pipe()
        until_started.callback(os.close, theirs)
        transport, _ = await loop.connect_read_pipe(lambda: pipe, os.fdopen(ours, "rb", 0))
        stack.callback(transport.close)
        return theirs

    async with AsyncExitStack() as stack:
        with ExitStack() as until_started:
            try:
                their_input, our_input = os.pipe()
                until_started.callback(os.close, their_input)
                stdin, _ = await loop.connect_write_pipe(lambda: input_pipe, os.fdopen(our_input, "wb", 0))
                stack.callback(stdin.close)
                streams = [their_input, await read_into(output_pipe), await read_into(error_pipe)]
                pid, exited = await stack.enter_async_context(_start_under_reaper(entry, streams))
            except OSError as error:
                raise launch.start_failure(entry, error) from error
        stack.callback(asyncio.create_task(report_the_end()).cancel)
        try:
            yield send
        finally:
            await _end(pid, stdin, exited)


async def _end(pid: int, stdin: asyncio.WriteTransport, exited: ExitCode) -> None:
    groups = {pid, *groups_below(pid)}  # now, while they can still be told from other servers'
    try:
        stdin.close()
        await asyncio.wait([exited], timeout=launch.GRACE_SECONDS)
        signal_groups(groups, signal.SIGTERM)
        await asyncio.wait([exited], timeout=launch.GRACE_SECONDS)
    finally:
        signal_groups(groups, signal.SIGKILL)
        await asyncio.wait([exited], timeout=launch.GRACE_SECONDS)


class _Pipe(asyncio.Protocol):
    """One end of a server's standard stream. `feed` takes its data, and returns how many bytes were not messages."""

    def __init__(self, feed: Callable[[bytes], int]) -> None:
        self._feed = feed
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[int | None] = self._loop.create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        began = self._loop.time()
        if pause := launch.flood_pause(self._feed(data), self._loop.time() - began):
            assert isinstance(self._transport, asyncio.ReadTransport)
            self._transport.pause_reading()
            self._loop.call_later(pause, self._transport.resume_reading)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)

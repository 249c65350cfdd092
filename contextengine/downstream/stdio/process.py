"""A local server as a process, on the event loop's own pipes. POSIX only; see `windows.py`."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager

from contextengine.core.jsonrpc import RequestId
from contextengine.core.payloads import Json, encode
from contextengine.downstream.lines import LineReader
from contextengine.downstream.stdio import launch
from contextengine.downstream.stdio.reaper import groups_below, signal_groups
from contextengine.downstream.stdio.reaper_client import reaped
from contextengine.downstream.wire import Endpoint, NotDelivered, Send, WireError


@asynccontextmanager
async def open_process(endpoint: Endpoint, stderr: launch.StderrTail) -> AsyncIterator[Send]:
    entry, loop = endpoint.entry, asyncio.get_running_loop()
    lines = LineReader(endpoint.peer, answers_junk=False)
    input_pipe, output_pipe, error_pipe = _Pipe(len), _Pipe(lines.feed), _Pipe(stderr.feed)
    unsent: list[RequestId] = []

    def send(message: Json) -> None:
        if not stdin.is_closing():
            stdin.write(encode(message) + b"\n")
        if stdin.is_closing() and "method" in message and "id" in message:
            unsent.append(message["id"])

    async def report_the_end() -> None:
        await asyncio.wait([exited, input_pipe.closed, output_pipe.closed], return_when=asyncio.FIRST_COMPLETED)
        # Not for ever: a grandchild may hold the pipes open.
        await asyncio.wait([exited, output_pipe.closed, error_pipe.closed], timeout=launch.LAST_WORDS_SECONDS)
        ending = launch.ending(exited.result() if exited.done() else None)
        for request_id in unsent:
            endpoint.peer.fail(request_id, NotDelivered(ending))
        endpoint.lost(WireError(ending))

    async with AsyncExitStack() as stack:
        with ExitStack() as until_started:
            try:
                streams = []
                for pipe in (input_pipe, output_pipe, error_pipe):
                    ours, theirs = reversed(os.pipe()) if pipe is input_pipe else os.pipe()
                    until_started.callback(os.close, theirs)
                    streams.append(theirs)
                    if pipe is input_pipe:
                        stdin, _ = await loop.connect_write_pipe(pipe.itself, os.fdopen(ours, "wb", 0))
                    else:
                        await loop.connect_read_pipe(pipe.itself, os.fdopen(ours, "rb", 0))
                    stack.callback(pipe.close)
                command = {
                    "args": [entry.command, *entry.args],
                    "env": launch.child_environment(entry),
                    "cwd": entry.cwd,
                }
                pid, exited = await stack.enter_async_context(reaped(command, streams))
            except OSError as error:
                raise launch.start_failure(entry, error) from error
        stack.callback(asyncio.create_task(report_the_end()).cancel)
        try:
            yield send
        finally:
            await _end(pid, stdin, exited)


async def _end(pid: int, stdin: asyncio.WriteTransport, exited: "asyncio.Task[int | None]") -> None:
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
    def __init__(self, feed: Callable[[bytes], int]) -> None:
        """`feed` returns how much of the data was noise."""
        self._feed = feed
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[int | None] = self._loop.create_future()

    def itself(self) -> "_Pipe":
        return self

    def close(self) -> None:
        self._transport.close()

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

"""A local server on Windows. The `mcp` package finds `.cmd` commands, and a job object ends all that one starts."""

import asyncio
import subprocess
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TextIO, cast

import anyio
from anyio.abc import ByteReceiveStream, Process
from mcp.os.win32 import utilities

from contextengine.core.background import Background
from contextengine.core.payloads import encode
from contextengine.downstream import launch
from contextengine.downstream.lines import LineReader
from contextengine.downstream.wire import Endpoint, Send, WireError

_PIPE_ENDED = (anyio.ClosedResourceError, anyio.BrokenResourceError, OSError)


@asynccontextmanager
async def open_process(endpoint: Endpoint, stderr: launch.StderrTail) -> AsyncIterator[Send]:
    entry = endpoint.entry
    assert entry.command
    try:
        started = await utilities.create_windows_process(
            utilities.get_windows_executable_command(entry.command),
            list(entry.args),
            launch.child_environment(entry),
            cast(TextIO, subprocess.PIPE),
            entry.cwd,
        )
    except (OSError, ValueError) as error:
        raise launch.start_failure(entry, error) from error
    process = cast(Process, started)
    stdin = process.stdin
    assert stdin and process.stdout
    outbox: asyncio.Queue[bytes] = asyncio.Queue()

    async def write() -> None:
        with suppress(*_PIPE_ENDED):
            while True:
                await stdin.send(await outbox.get())

    async def exited(seconds: float) -> None:
        # Polled, because `wait` also waits for the pipes, which a grandchild may hold open.
        deadline = time.monotonic() + seconds
        while process.returncode is None and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def report_the_end(pipes: list[asyncio.Task[None]]) -> None:
        while process.returncode is None and not any(pipe.done() for pipe in pipes):
            await asyncio.wait(pipes, timeout=0.5, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(launch.LAST_WORDS_SECONDS)
        endpoint.lost(WireError(launch.ending(process.returncode)))

    pumps = Background()
    lines = LineReader(endpoint.peer, answers_junk=False)
    if errors := getattr(process, "stderr", None):  # there is none on a selector event loop
        pumps.spawn(_read(errors, stderr.feed))
    pumps.spawn(report_the_end([pumps.spawn(write()), pumps.spawn(_read(process.stdout, lines.feed))]))
    try:
        yield lambda message: outbox.put_nowait(encode(message) + b"\n")
    finally:
        try:
            await pumps.close()
            with suppress(*_PIPE_ENDED):
                await stdin.aclose()
            await exited(launch.GRACE_SECONDS)
        finally:
            with suppress(OSError):
                process.kill()
            utilities.close_process_job(process)
            await exited(launch.GRACE_SECONDS)


async def _read(pipe: ByteReceiveStream, feed: Callable[[bytes], int]) -> None:
    with suppress(*_PIPE_ENDED):
        async for data in pipe:
            began = time.monotonic()
            await asyncio.sleep(launch.flood_pause(feed(data), time.monotonic() - began))

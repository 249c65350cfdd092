"""A local server on Windows. The `mcp` package finds `.cmd` commands, and a job object ends all that one starts."""

import asyncio
import os
import shutil
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TextIO, cast

import anyio
from anyio.abc import ByteReceiveStream, Process
from mcp.os.win32 import utilities

from contextengine.config.servers.entry import ServerEntry
from contextengine.core.background import Background
from contextengine.core.jsonrpc import RequestId
from contextengine.core.payloads import Json, encode
from contextengine.downstream.stdio import launch
from contextengine.downstream.wire import Endpoint, NotDelivered, Send, WireError

_PIPE_ENDED = (anyio.ClosedResourceError, anyio.BrokenResourceError, OSError)
_ERROR_BAD_EXE_FORMAT = 193


@asynccontextmanager
async def open_process(endpoint: Endpoint, stderr: launch.StderrTail) -> AsyncIterator[Send]:
    process = await _start(endpoint.entry)
    stdin = process.stdin
    assert stdin and process.stdout
    outbox: asyncio.Queue[tuple[bytes, RequestId | None]] = asyncio.Queue()

    def send(message: Json) -> None:
        outbox.put_nowait((encode(message) + b"\n", message.get("id") if "method" in message else None))

    async def write() -> None:
        with suppress(*_PIPE_ENDED):
            while True:
                line, request_id = await outbox.get()
                if _has_ended(process):  # asked first, because a write to a broken pipe seems to succeed
                    outbox.put_nowait((line, request_id))  # with the others that were never sent
                    return
                await stdin.send(line)

    async def exited(seconds: float) -> None:
        # Polled, because `wait` also waits for the pipes, which a grandchild may hold open.
        deadline = time.monotonic() + seconds
        while process.returncode is None and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def report_the_end(pipes: list[asyncio.Task[None]]) -> None:
        while process.returncode is None and not any(pipe.done() for pipe in pipes):
            await asyncio.wait(pipes, timeout=0.5, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(launch.FINAL_OUTPUT_SECONDS)
        await exited(launch.GRACE_SECONDS)  # a launcher, such as npx.cmd, ends some time after its server
        ending = launch.ending(process.returncode)
        while not outbox.empty():
            _, request_id = outbox.get_nowait()
            if request_id is not None:
                endpoint.peer.fail(request_id, NotDelivered(ending))
        endpoint.lost(WireError(ending))

    pumps = Background()
    if errors := getattr(process, "stderr", None):  # there is none on a selector event loop
        pumps.spawn(_read(errors, stderr.feed))
    pumps.spawn(report_the_end([pumps.spawn(write()), pumps.spawn(_read(process.stdout, endpoint.feed))]))
    try:
        yield send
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


async def _start(entry: ServerEntry) -> Process:
    # Names differ only by case here, and the entry's `Path` has to replace the inherited `PATH`.
    variables = {name.upper(): (name, value) for name, value in launch.child_environment(entry).items()}
    _, search_path = variables.get("PATH", (None, None))
    try:
        started = await utilities.create_windows_process(
            _program(entry, search_path),
            list(entry.args),
            dict(variables.values()),
            cast(TextIO, subprocess.PIPE),
            entry.cwd,
        )
    except (OSError, ValueError) as error:
        if getattr(error, "winerror", None) == _ERROR_BAD_EXE_FORMAT:
            raise NotDelivered(
                f"could not be started: `{entry.command}` is not a Windows program; "
                'make its interpreter the "command", and put it in "args"'
            ) from error
        if isinstance(error, NotADirectoryError):  # Windows does not say which
            error.filename = entry.cwd
        raise launch.start_failure(entry, error) from error
    return cast(Process, started)


def _program(entry: ServerEntry, search_path: str | None) -> str:
    """Finds the command by the entry's own PATH and folder, as POSIX does. Windows would use the proxy's."""
    assert entry.command
    if os.path.dirname(entry.command):  # noqa: PTH120 - `Path` drops a leading "./"
        found = str(Path(entry.cwd or "", entry.command).absolute())
    else:
        found = shutil.which(entry.command, path=search_path) or entry.command
    return utilities.get_windows_executable_command(found)


def _has_ended(process: Process) -> bool:
    """Asks Windows, since `returncode` changes only once the event loop has heard."""
    if sys.platform == "win32" and process.returncode is None:
        import _winapi

        with suppress(OSError):
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, process.pid)
            try:
                return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_OBJECT_0
            finally:
                _winapi.CloseHandle(handle)
    return process.returncode is not None


async def _read(pipe: ByteReceiveStream, feed: Callable[[bytes], int]) -> None:
    with suppress(*_PIPE_ENDED):
        async for data in pipe:
            began = time.monotonic()
            await asyncio.sleep(launch.flood_pause(feed(data), time.monotonic() - began))

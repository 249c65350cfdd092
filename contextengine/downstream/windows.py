"""A local server through the `mcp` package, which finds `.cmd` commands and ends a Windows job object with it."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from mcp.client.stdio import StdioServerParameters, stdio_client

from contextengine.downstream.launch import StderrTail, child_environment, start_failure
from contextengine.downstream.streams import pumped
from contextengine.downstream.wire import Endpoint, Send


@asynccontextmanager
async def open_process(endpoint: Endpoint, stderr: StderrTail) -> AsyncIterator[Send]:
    entry = endpoint.entry
    assert entry.command
    launch = StdioServerParameters(
        command=entry.command, args=list(entry.args), env=child_environment(entry), cwd=entry.cwd
    )
    reading, writing = os.pipe()
    copier = threading.Thread(target=_copy, args=(reading, stderr), daemon=True)
    copier.start()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(asyncio.to_thread, copier.join, 0.2)
        with os.fdopen(writing, "w") as errors:
            try:
                streams = await stack.enter_async_context(stdio_client(launch, errlog=errors))
            except (OSError, ValueError) as error:
                raise start_failure(entry, error) from error
        yield await stack.enter_async_context(pumped(streams, endpoint, ending="exited"))


def _copy(descriptor: int, stderr: StderrTail) -> None:
    with os.fdopen(descriptor, "rb", buffering=0) as pipe:
        while data := pipe.read(65_536):
            stderr.feed(data)

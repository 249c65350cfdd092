"""Chooses the transport for an entry. Those of the `mcp` package load only when an entry needs them."""

import asyncio
import importlib
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from contextengine.config.servers.entry import ServerEntry
from contextengine.downstream.stdio.launch import StderrTail
from contextengine.downstream.wire import Endpoint, Send

_LOCAL_TRANSPORT = "stdio.windows" if sys.platform == "win32" else "stdio.process"


def candidates(entry: ServerEntry) -> tuple[str, ...]:
    """The transports to try, in order. A bare URL may be either kind."""
    if entry.url is None:
        return ("stdio",)
    if entry.transport in ("http", "sse"):
        return (entry.transport,)
    return ("sse", "http") if urlsplit(entry.url).path.rstrip("/").endswith("/sse") else ("http", "sse")


@asynccontextmanager
async def open_wire(transport: str, endpoint: Endpoint, stderr: StderrTail) -> AsyncIterator[Send]:
    name = "http.transport" if transport != "stdio" else _LOCAL_TRANSPORT
    # In a thread, because importing `mcp` would stall every other call for about a second.
    module = await asyncio.to_thread(importlib.import_module, f"contextengine.downstream.{name}")
    if transport == "stdio":
        wire = module.open_process(endpoint, stderr)
    else:
        wire = module.open_remote(endpoint, sse=transport == "sse")
    async with wire as send:
        yield send

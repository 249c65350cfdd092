"""Serves one client on standard input and output."""

import asyncio
import os
import signal
import stat
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from contextengine.config.model import Config
from contextengine.core.context import Connection
from contextengine.core.errors import ContextEngineError
from contextengine.core.jsonrpc import Peer, RequestId
from contextengine.core.payloads import Json, encode
from contextengine.downstream.lines import LineReader
from contextengine.hooks.formats import HookCall
from contextengine.hooks.listener import listening_for_hooks
from contextengine.server.front import Front
from contextengine.server.request import Request

Feed = Callable[[bytes], object]
Write = Callable[[bytes], object]

_FLUSH_SECONDS = 2.0
_STD_HANDLES = {0: -10, 1: -11}
_LAST_ANSWERS_SECONDS = 3.0


@asynccontextmanager
async def standard_streams(on_data: Feed, on_end: Callable[[], None]) -> AsyncIterator[Write]:
    with os.fdopen(os.dup(0), "rb", buffering=0) as reading, os.fdopen(os.dup(1), "wb", buffering=0) as writing:
        # On Windows, whatever touches a pipe waits for a pending read of it, and a DLL that loads or a child that
        # starts touches the standard input. Everywhere, a child that inherited it could take the client's messages.
        with Path(os.devnull).open("rb") as nothing:
            _redirect(0, nothing.fileno())
        _redirect(1, 2)  # whatever a library prints now cannot corrupt the protocol
        carry = _on_the_loop if _is_pipe(reading) and _is_pipe(writing) else _in_threads
        async with carry(reading, writing, on_data, on_end) as write:
            yield write


def _redirect(standard: int, descriptor: int) -> None:
    os.dup2(descriptor, standard)
    if sys.platform == "win32":  # Windows has a table of its own, which `dup2` updates only in a console program
        import ctypes
        import msvcrt

        ctypes.windll.kernel32.SetStdHandle(_STD_HANDLES[standard], ctypes.c_void_p(msvcrt.get_osfhandle(standard)))


def _is_pipe(file: BinaryIO) -> bool:
    mode = os.fstat(file.fileno()).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


@asynccontextmanager
async def _on_the_loop(
    reading: BinaryIO, writing: BinaryIO, on_data: Feed, on_end: Callable[[], None]
) -> AsyncIterator[Write]:
    loop = asyncio.get_running_loop()
    flushed = asyncio.Event()

    class Input(asyncio.Protocol):
        def data_received(self, data: bytes) -> None:
            on_data(data)

        def connection_lost(self, exc: Exception | None) -> None:
            on_end()

    class Output(asyncio.Protocol):
        def connection_lost(self, exc: Exception | None) -> None:
            flushed.set()
            on_end()

    output, _ = await loop.connect_write_pipe(Output, writing)
    # Reading begins only after the caller has the function to answer with.
    connecting = asyncio.create_task(loop.connect_read_pipe(Input, reading))
    try:
        yield lambda data: None if output.is_closing() else output.write(data)
    finally:
        (await connecting)[0].close()
        output.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(flushed.wait(), _FLUSH_SECONDS)


@asynccontextmanager
async def _in_threads(
    reading: BinaryIO, writing: BinaryIO, on_data: Feed, on_end: Callable[[], None]
) -> AsyncIterator[Write]:
    """For Windows, files and terminals, which an event loop cannot watch."""
    loop = asyncio.get_running_loop()

    def read(descriptor: int) -> None:
        with suppress(RuntimeError):  # the loop has ended
            with suppress(OSError):
                while data := os.read(descriptor, 65_536):
                    loop.call_soon_threadsafe(on_data, data)
            loop.call_soon_threadsafe(on_end)

    def write(data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(writing.fileno(), rest) :]
        except OSError:  # the client has left
            loop.call_soon_threadsafe(on_end)

    # On a descriptor that is never closed: on Windows, closing one also waits for its pending read.
    threading.Thread(target=read, args=[os.dup(reading.fileno())], daemon=True).start()
    with ThreadPoolExecutor(1) as writer:
        yield lambda data: writer.submit(write, data)


async def serve_stdio(config: Config) -> None:
    """Runs until the input ends or a signal comes."""
    front = Front(config)
    connection = Connection(local=True)
    scope = config.settings.scope
    ended = asyncio.Event()
    identified = False

    async def answer(request_id: RequestId, method: str, params: Json) -> Json:
        nonlocal identified
        # A client may probe with `server/discover` and then choose the handshake after all.
        if method == "initialize" or not identified:
            front.identify(connection, method, params)
            connection.channel = None if connection.stateless else peer
            identified = method != "ping"
            if identified:
                front.start(connection)
        return await front.answer(Request(request_id, method, params, scope, connection, peer))

    async def answer_hook(call: HookCall, seconds: float) -> str | None:
        if not identified or ended.is_set():  # servers must not start before the client's capabilities are known
            return None
        began = time.monotonic()
        methods = front.methods or await asyncio.shield(front.start(connection))
        return await methods.hook(call, connection, seconds - (time.monotonic() - began))

    def stop() -> None:
        peer.close(ContextEngineError("The proxy is stopping."))
        ended.set()

    def send(message: Json | list[Json]) -> None:
        write(encode(message) + b"\n")

    peer = Peer(send, answer, lambda method, _: front.notified(connection, method), send_batch=send)
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop)
    lines = LineReader(peer, answers_junk=True)
    # The end of a file, unlike that of a pipe, does not mean that the client has left.
    from_file = stat.S_ISREG(os.fstat(0).st_mode)
    # In this order, so that a client which has been answered can rely on its hooks finding the proxy.
    async with listening_for_hooks(config, answer_hook), standard_streams(lines.feed, ended.set) as write:
        try:
            await ended.wait()
            lines.feed(b"\n")
            while peer.busy and front.loading:  # the time for last answers is not spent on loading
                await peer.finish(0.05)
            if front.methods:
                front.methods.end_subscriptions()
            await peer.finish(None if from_file else _LAST_ANSWERS_SECONDS)
        finally:
            stop()
            await front.close()

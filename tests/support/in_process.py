"""Runs the `contextengine` command on a thread of the test's own process, which saves a second of imports each time.

Everything from the argument list onwards is the real thing. Only the standard streams are replaced.
"""

import asyncio
import gc
import io
import logging
import socket
import subprocess
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, asynccontextmanager, chdir, contextmanager
from unittest.mock import patch

from contextengine.cli import main
from contextengine.server import stdio


def run(arguments, *, input="", cwd="."):
    """Like `subprocess.run` with its output captured as text."""
    stdin, stdout, stderr = (
        io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="\n", write_through=True)
        for text in (input, "", "")
    )
    argv = ["contextengine", *arguments]
    with _command_context(), patch.multiple(sys, argv=argv, stdin=stdin, stdout=stdout, stderr=stderr), chdir(cwd):
        code = _start().result()
    return subprocess.CompletedProcess(arguments, code, *(out.buffer.getvalue().decode() for out in (stdout, stderr)))


@asynccontextmanager
async def serving(arguments, log):
    """`serve` on a socket pair. Yields a stand-in for its `asyncio` process."""
    ours, theirs = socket.socketpair()
    opened = Future()

    @asynccontextmanager
    async def streams(on_data, on_end):
        class Input(asyncio.Protocol):
            def data_received(self, data):
                on_data(data)

            def eof_received(self):
                on_end()
                return True  # the last answers are still to be written

            def connection_lost(self, _error):
                on_end()
                flushed.set()

        flushed = asyncio.Event()
        transport, _ = await asyncio.get_running_loop().create_connection(Input, sock=theirs)
        opened.set_result(None)
        try:
            yield lambda data: None if transport.is_closing() else transport.write(data)
        finally:
            transport.close()
            await flushed.wait()

    with ours, theirs, _command_context():
        with ExitStack() as while_starting:
            while_starting.enter_context(patch.multiple(sys, argv=["contextengine", *arguments], stderr=log))
            while_starting.enter_context(patch.object(stdio, "standard_streams", streams))
            # Only the main thread may handle signals, and they are meant for pytest.
            while_starting.enter_context(patch.object(asyncio.SelectorEventLoop, "add_signal_handler"))
            exit_code = _start()
            wait([opened, exit_code], return_when=FIRST_COMPLETED)
        assert opened.done(), f"`serve` ended with code {exit_code.result()}"
        reader, writer = await asyncio.open_connection(sock=ours, limit=2**28)
        try:
            yield _Process(reader, writer, exit_code)
        finally:
            writer.close()


class _Process:
    """What `RawClient` uses of a process. It has no id and takes no signals."""

    def __init__(self, reader, writer, exit_code):
        self.stdin = _Input(writer)
        self.stdout = reader
        self._exit_code = exit_code
        self.kill = writer.transport.abort
        self.returncode = None

    async def wait(self):
        self.returncode = await asyncio.wrap_future(self._exit_code)


class _Input:
    def __init__(self, writer):
        self.write = writer.write
        self.close = writer.write_eof


@contextmanager
def _command_context():
    """Undoes, or prevents, what a command does to a process that it takes for its own."""
    root, own = logging.getLogger(), logging.getLogger("contextengine")
    levels = root.level, own.level
    try:
        with patch.object(root, "handlers", []), patch.object(gc, "freeze"):
            yield
    finally:
        root.setLevel(levels[0])
        own.setLevel(levels[1])


def _start():
    """The future of the exit code. The thread is a daemon, so that a command that hangs fails only its own test."""
    exit_code = Future()
    exit_code.set_running_or_notify_cancel()

    def command():
        try:
            main()
        except SystemExit as ending:
            exit_code.set_result(int(ending.code or 0))
        except BaseException as error:  # noqa: BLE001 - raised again in the test
            exit_code.set_exception(error)
        else:
            exit_code.set_result(0)

    threading.Thread(target=command, daemon=True).start()
    return exit_code

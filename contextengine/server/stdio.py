"""Serves one client on standard input and output."""

import asyncio
import os
import signal
import stat
import sys

from contextengine.config.model import Config
from contextengine.core.context import Connection
from contextengine.core.errors import ContextEngineError
from contextengine.core.jsonrpc import Peer, RequestId
from contextengine.core.payloads import Json, encode
from contextengine.downstream.lines import LineReader
from contextengine.server.front import Front
from contextengine.server.pipes import standard_streams
from contextengine.server.request import Request

_LAST_ANSWERS_SECONDS = 3.0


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

    def stop() -> None:
        peer.close(ContextEngineError("The proxy is stopping."))
        ended.set()

    peer = Peer(lambda message: write(encode(message) + b"\n"), answer, lambda m, _: front.notified(connection, m))
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop)
    lines = LineReader(peer, answers_junk=True)
    # The end of a file, unlike that of a pipe, does not mean that the client has left.
    from_file = stat.S_ISREG(os.fstat(0).st_mode)
    async with standard_streams(lines.feed, ended.set) as write:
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

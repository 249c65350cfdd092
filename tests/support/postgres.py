"""Databases on the PostgreSQL server that `scripts/with-postgres` starts, and a link to it that can be broken."""

import asyncio
import os
import secrets
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

import pytest

SERVER = os.environ.get("TEST_POSTGRES_URL")


async def sql(url, statement):
    import asyncpg

    connection = await asyncpg.connect(url)
    try:
        return [tuple(row) for row in await connection.fetch(statement)]
    finally:
        await connection.close()


@contextmanager
def new_database(like=None, options=""):
    """The URL of an empty database, or of a copy of another."""
    if not SERVER:
        pytest.skip("needs PostgreSQL with pgvector: run under scripts/with-postgres, or set TEST_POSTGRES_URL")
    name = f"test_{secrets.token_hex(6)}"
    template = urlsplit(like).path[1:] if like else "template0"
    asyncio.run(sql(SERVER, f"CREATE DATABASE {name} TEMPLATE {template} {options}"))
    try:
        yield urlsplit(SERVER)._replace(path=f"/{name}").geturl()
    finally:
        asyncio.run(sql(SERVER, f"DROP DATABASE {name} WITH (FORCE)"))


class Cable:
    """Stands between a replica and the server, which other tests are using too."""

    def __init__(self, url):
        self._server = urlsplit(url)
        self._flowing = asyncio.Event()
        self._writers = []
        self._port = 0

    async def mend(self):
        self._flowing.set()
        if not (self._port and self._listener.is_serving()):
            self._listener = await asyncio.start_server(self._relay, "127.0.0.1", self._port)
        self._port = self._listener.sockets[0].getsockname()[1]
        user = self._server.netloc.rpartition("@")[0]
        self.url = self._server._replace(netloc=f"{user}@127.0.0.1:{self._port}").geturl()

    def cut(self):
        """As when the server stops."""
        self._listener.close()
        for writer in self._writers:
            writer.transport.abort()
        self._flowing.set()

    def stall(self):
        """As when the network drops every packet."""
        self._flowing.clear()

    async def _relay(self, reader, writer):
        self._writers.append(writer)
        answers, onward = await asyncio.open_connection(self._server.hostname, self._server.port or 5432)
        self._writers.append(onward)
        await asyncio.gather(self._pump(reader, onward), self._pump(answers, writer))

    async def _pump(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                await self._flowing.wait()
                writer.write(data)
        writer.close()


@asynccontextmanager
async def cable_to(url):
    cable = Cable(url)
    await cable.mend()
    try:
        yield cable
    finally:
        cable.cut()

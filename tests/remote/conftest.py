from contextlib import AsyncExitStack

import pytest

from contextengine import ContextEngine
from contextengine.core.tools import result_text
from tests.servers.authority import Authority
from tests.servers.remote import Remote


@pytest.fixture(params=["handshake", "stateless", "sse"])
def kind(request):
    return request.param


@pytest.fixture
async def remote(kind):
    async with Remote(kind) as remote:
        yield remote


@pytest.fixture
async def authority():
    async with Authority() as authority:
        yield authority


@pytest.fixture
async def protected(authority, home):
    async with Remote(authority=authority) as remote:
        home.servers["crm"] = {"url": remote.url}
        yield remote


class Caller:
    def __init__(self, engine):
        self.engine = engine

    async def ok(self, name="crm__echo", **arguments):
        result = await self.engine.call(name, arguments)
        assert not result.get("isError"), result
        return result_text(result)

    async def error(self, name="crm__echo", **arguments):
        result = await self.engine.call(name, arguments)
        assert result.get("isError"), result
        assert "`crm`" in result_text(result)
        return result_text(result)

    @property
    def status(self):
        return self.engine.runtime.fleet.statuses()[0]


@pytest.fixture
async def connect(home):
    """Starts an engine on a server named crm. Name it after the servers' fixtures, so that it ends before them."""
    async with AsyncExitStack() as engines:

        async def start(url, **entry):
            home.servers["crm"] = {"url": url, **entry}
            home.save()
            engine = await engines.enter_async_context(ContextEngine.from_config(home.config, data_dir=home.data))
            await engine.runtime.fleet.connect_all()
            return Caller(engine)

        yield start

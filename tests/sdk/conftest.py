from contextlib import AsyncExitStack

import pytest

from contextengine import ContextEngine
from tests.memory.conftest import provider  # noqa: F401 - a fixture
from tests.sdk.support import SERVERS


@pytest.fixture
async def start(home):
    """Starts an engine with these arguments and the named servers. All of a test's engines share one database."""
    async with AsyncExitStack() as engines:

        async def start(*servers, **arguments):
            for name in servers:
                home.scripted(name, SERVERS[name])
            home.save()
            arguments = {"tokenizer": "estimate", **arguments}
            engine = ContextEngine.from_config(home.config, data_dir=home.data, **arguments)
            await engines.enter_async_context(engine)
            await engine.runtime.fleet.connect_all()
            return engine

        yield start


@pytest.fixture
async def engine(start):
    return await start()

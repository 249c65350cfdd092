from contextlib import AsyncExitStack

import pytest

from contextengine import ContextEngine
from tests.support.provider import Provider


@pytest.fixture
async def start(home):
    """Starts an engine in this process with these settings. All of a test's engines share one database."""
    async with AsyncExitStack() as engines:

        async def start(**settings):
            home.settings.update(settings)
            home.save()
            return await engines.enter_async_context(ContextEngine.from_config(home.config, data_dir=home.data))

        yield start


@pytest.fixture
async def engine(start):
    return await start()


@pytest.fixture
def memory(engine):
    return engine.memory


@pytest.fixture
def provider(monkeypatch):
    with Provider() as provider:
        provider.use(monkeypatch)
        yield provider


@pytest.fixture
async def with_model(start, provider):
    return await start(memory_model="gpt-5-mini")

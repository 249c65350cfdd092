import asyncio
import shutil
from contextlib import AsyncExitStack

import pytest

from contextengine import ContextEngine
from contextengine.store.database import FILE_NAME, Database
from tests.support.provider import Provider


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    """An empty database, so that each test need not build one."""

    async def build():
        await database.open()
        await database.close()

    database = Database(tmp_path_factory.mktemp("migrated"))
    asyncio.run(build())
    return database.path


@pytest.fixture
async def start(home, migrated):
    """Starts an engine in this process with these settings. All of a test's engines share one database."""
    home.data.mkdir()
    shutil.copy(migrated, home.data / FILE_NAME)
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

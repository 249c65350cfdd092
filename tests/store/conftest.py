from contextlib import AsyncExitStack

import pytest

from contextengine.sdk.engine import ContextEngine


@pytest.fixture
async def start(home):
    """Starts an engine with these settings and those given before."""
    async with AsyncExitStack() as engines:

        async def start(**settings):
            home.settings.update(settings)
            home.save()
            return await engines.enter_async_context(ContextEngine.from_config(home.config, data_dir=home.data))

        yield start

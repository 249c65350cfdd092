"""An engine with every server connected and every index finished, for the commands that report on it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from contextengine.cli.output import progress_bar
from contextengine.config.model import Config
from contextengine.sdk.engine import ContextEngine
from contextengine.server.exposure import Exposure


@asynccontextmanager
async def warm_engine(config: Config) -> AsyncIterator[ContextEngine]:
    async with ContextEngine(config=config) as engine:
        with progress_bar("Connecting and indexing") as engine.router.indexer.on_progress:
            await engine.warm_up()
        await Exposure(engine).save_snapshot()
        yield engine

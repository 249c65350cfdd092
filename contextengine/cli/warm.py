"""An engine with every server connected and every index finished, for the commands that report on it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from contextengine.cli.output import progress_bar
from contextengine.config.model import Config
from contextengine.runtime.runtime import Runtime
from contextengine.server.exposure import Exposure


@asynccontextmanager
async def warm_runtime(config: Config) -> AsyncIterator[Runtime]:
    async with Runtime(config) as runtime:
        with progress_bar("Connecting and indexing") as runtime.router.indexer.on_progress:
            await runtime.warm_up()
        await Exposure(runtime).save_snapshot()
        yield runtime

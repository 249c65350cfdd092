"""Memory for a command: an engine with no server behind it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from contextengine.config.model import Config
from contextengine.engine.engine import ContextEngine
from contextengine.memory.memory import Memory


@asynccontextmanager
async def open_memory(config: Config, searches: bool) -> AsyncIterator[Memory]:
    """Only a search needs the models. It waits for the vectors, since the process will not be there for a second."""
    unneeded = {} if searches else {"embedding_model": None, "downloads": False}
    settings = config.settings.model_copy(update=unneeded)
    async with ContextEngine(config=replace(config, servers=(), settings=settings)) as engine:
        if searches:
            await engine.memory.settle()
        yield engine.memory

"""The configured corpora, as the engine offers them."""

from collections.abc import Awaitable, Callable
from typing import Any

from contextengine.calls.builtin import Builtin
from contextengine.config.model import Config
from contextengine.core.context import CallContext
from contextengine.core.events import Events
from contextengine.core.payloads import Json
from contextengine.models.embedder import Embedder
from contextengine.models.tokens import Tokenizers
from contextengine.store.database import Database


class Library:
    def __init__(
        self,
        config: Config,
        database: Database,
        events: Events,
        tokenizers: Tokenizers,
        embedder: Embedder,
        call: Callable[[str, Any, CallContext], Awaitable[Json]],
    ) -> None:
        self._config = config

    def tools(self) -> list[Builtin]:
        return []

    def start(self) -> None:
        """Starts the background work."""

    async def close(self) -> None:
        """Ends the background work."""

"""Memory as the engine offers it."""

from contextengine.config.model import Config
from contextengine.core.events import Events
from contextengine.models.embedder import Embedder
from contextengine.models.llm import LanguageModels
from contextengine.models.tokens import Tokenizers
from contextengine.store.database import Database


class Memory:
    def __init__(
        self,
        config: Config,
        database: Database,
        events: Events,
        tokenizers: Tokenizers,
        embedder: Embedder,
        models: LanguageModels,
    ) -> None:
        self._config = config

    def start(self) -> None:
        """Starts the background work."""

    async def close(self) -> None:
        """Ends the background work."""

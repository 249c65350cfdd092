"""The engine behind both the proxy and the commands."""

from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from contextengine.calls.builtin import Builtin
from contextengine.calls.stack import CallStack
from contextengine.config.loading import load_config
from contextengine.config.model import Config
from contextengine.core.background import Background
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import ContextEngineError, RpcError
from contextengine.core.events import Events, SettingsChanged
from contextengine.core.payloads import Json
from contextengine.core.redaction import redact
from contextengine.core.tools import error_result
from contextengine.downstream.fleet import Fleet
from contextengine.downstream.prompts import Prompts
from contextengine.downstream.resources import Resources
from contextengine.engine.status import status_tool
from contextengine.memory.memory import Memory
from contextengine.memory.tools import memory_tools
from contextengine.models.embedder import Embedder
from contextengine.models.llm import LanguageModels, LLMClient
from contextengine.models.tokens import Tokenizers
from contextengine.planning.planner import Planner
from contextengine.retrieval.code.tools import code_tools
from contextengine.retrieval.documents.library import Library
from contextengine.routing.catalog import Catalog
from contextengine.routing.router import Router
from contextengine.routing.tools import routing_tools
from contextengine.store.database import Database
from contextengine.store.listings import ListingCache
from contextengine.telemetry.quotas import Quotas
from contextengine.telemetry.recorder import Recorder


class ContextEngine:
    """Use it with `async with`, or call `start` and `close`."""

    def __init__(self, *, config: Config, llm_client: LLMClient | None = None) -> None:
        self.config = config
        settings = config.settings
        self.events = events = Events()
        self.database = database = Database(config.data_dir, settings.database)
        self.recorder = Recorder(config, database, events)
        self.tokenizers = tokenizers = Tokenizers(downloads=settings.downloads)
        self.embedder = embedder = Embedder(settings.embedding_model, downloads=settings.downloads)
        self.models = models = LanguageModels(settings, events, llm_client)
        self.quotas = Quotas(settings, database, self.recorder)
        models.check_spend = self.quotas.check_spend

        self.fleet = fleet = Fleet(ListingCache(database), events)
        self.prompts = Prompts(fleet, settings.separator)
        self.resources = Resources(fleet)
        self.stack = stack = CallStack(settings, events, database, tokenizers)
        self.memory = Memory(config, database, events, tokenizers, embedder, models)
        self.catalog = catalog = Catalog(
            fleet, lambda server: stack.around_server(server, server.entry, self.memory.around), events
        )
        self.router = Router(settings, catalog, fleet, database, events, tokenizers, embedder, models)
        self.library = Library(config, database, events, tokenizers, embedder, catalog.call)
        self.planner = Planner(config, database, events, stack, catalog, self.router, self.memory, self.library, models)

        def builtins() -> list[Builtin]:
            return [
                *stack.tools(),
                *(memory_tools(self.memory) if settings.memory else ()),
                status_tool(fleet, catalog, stack.registry),
                *self.library.tools(),
                *code_tools(config, tokenizers),
                *self.planner.tools(),
            ]

        catalog.add(lambda: stack.around_doors(routing_tools(self.router, catalog)))
        catalog.add(lambda: stack.around_builtins(builtins()))

        self._connection = Connection()
        self._lifetimes = AsyncExitStack()

    @classmethod
    def from_config(cls, path: str | Path | None = None, *, data_dir: str | Path | None = None) -> Self:
        """From an `mcpServers` file; the user's own if no path is given."""
        return cls(config=load_config(Path(path) if path else None, data_dir=Path(data_dir) if data_dir else None))

    async def start(self) -> None:
        await self.start_for(self._connection)

    async def start_for(self, sole_client: Connection | None) -> None:
        """Starts on behalf of one MCP client, or of many. It waits for no server, model or download."""
        async with AsyncExitStack() as lifetimes:
            lifetimes.push_async_callback(self.database.close)
            await self.database.open()
            loading = Background()
            lifetimes.callback(self.embedder.close)
            for part in (
                loading,
                self.recorder,
                self.quotas,
                self.models,
                self.stack,
                self.fleet,
                self.router,
                self.memory,
                self.library,
                self.planner,
            ):
                lifetimes.push_async_callback(part.close)
            await self.stack.start()
            await self.fleet.start(self.config, sole_client)
            loading.spawn(self.tokenizers.load())
            loading.spawn(self.embedder.load())
            for worker in (self.models, self.recorder, self.router, self.memory, self.library):
                worker.start()
            self._lifetimes = lifetimes.pop_all()

    async def close(self) -> None:
        await self._lifetimes.aclose()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def reconfigure(self, config: Config) -> None:
        """Takes on another config while running. Servers whose entries are unchanged are not disturbed."""
        settings = self.config.settings
        changed = config.settings != settings
        settings.adopt(config.settings)
        self.config = replace(config, settings=settings)
        if changed:
            self.events.publish(SettingsChanged())
        await self.fleet.configure(self.config)

    def context(self) -> CallContext:
        """For a call by the engine's own user, in the configured scope."""
        return CallContext(self.config.settings.scope, self._connection)

    async def call(self, name: str, arguments: Any = None, context: CallContext | None = None) -> Json:
        """An MCP tool result. Whatever the model can act on comes back as an error result, not an exception."""
        try:
            return await self.catalog.call(name, arguments, context or self.context())
        except RpcError:
            raise
        except ContextEngineError as error:
            return error_result(redact(str(error)))

    async def warm_up(self) -> None:
        """Connects to every server and finishes every index."""
        await self.fleet.connect_all()
        await self.tokenizers.finished()
        await self.router.finish_indexing()

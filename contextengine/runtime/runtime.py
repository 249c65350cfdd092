"""Where the parts are made and joined, and started and stopped in order."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any, Self

from contextengine.calls.builtin import Builtin
from contextengine.calls.quotas import Quotas
from contextengine.catalog.call_tools import call_tools
from contextengine.catalog.dispatcher import Catalog
from contextengine.catalog.stack import CallStack
from contextengine.config.model import Config
from contextengine.config.projects import ProjectFinder
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import ContextEngineError, RpcError
from contextengine.core.events import Events, SettingsChanged
from contextengine.core.lifetime import Lifetime
from contextengine.core.payloads import Json
from contextengine.core.redaction import redact
from contextengine.core.tools import error_result
from contextengine.downstream.features.prompts import Prompts
from contextengine.downstream.features.resources import Resources
from contextengine.downstream.fleet import Fleet
from contextengine.memory.conversations.evidence import EvidenceStore
from contextengine.memory.conversations.recaps import Recaps
from contextengine.memory.conversations.transcripts import Conversations
from contextengine.memory.memory import Memory
from contextengine.memory.model import MemoryModel
from contextengine.memory.tools import memory_tools
from contextengine.memory.write.writer import Writer
from contextengine.models.embedder import Embedder
from contextengine.models.known_counts import KnownCounts
from contextengine.models.llm import LanguageModels, LLMClient
from contextengine.models.tokens import Tokenizers
from contextengine.planning.planner import Planner
from contextengine.retrieval.code.tools import code_tools
from contextengine.retrieval.documents.library import Library
from contextengine.routing.router import Router
from contextengine.routing.tools import route_tool
from contextengine.runtime.status import status_tool
from contextengine.store.catalog.caches import ListingCache
from contextengine.store.database import Database
from contextengine.store.records.queries import RecordStore
from contextengine.store.turns.archive import TurnStore
from contextengine.store.turns.conversations import ConversationStore
from contextengine.telemetry.recorder import Recorder
from contextengine.telemetry.sinks import Sink

Redactor = Callable[[str], str]


class Runtime:
    """The running parts, which the proxy, the commands and the SDK all work through. Use it with `async with`."""

    def __init__(
        self,
        config: Config,
        *,
        tokenizers: Tokenizers | None = None,
        llm_client: LLMClient | None = None,
        anthropic_client: Any = None,
        openai_client: Any = None,
        redactor: Redactor | None = None,
        sinks: Iterable[Sink] = (),
    ) -> None:
        self.config = config
        self.settings = settings = config.settings
        self.lifetime = Lifetime()
        self.connection = Connection()
        """For calls that come from this process and not from an MCP client."""
        self.redact: Redactor = (lambda text: redact(redactor(text))) if redactor else redact
        self.events = events = Events()
        self.database = database = Database(config.data_dir, settings.database)
        self.recorder = Recorder(config, database, events, tuple(sinks))
        self.tokenizers = tokenizers = tokenizers or Tokenizers(downloads=settings.downloads)
        self.counts = KnownCounts(tokenizers, config.data_dir, lambda: database.job("token counts"))
        self.embedder = embedder = Embedder(settings.embedding_model, downloads=settings.downloads)
        self.models = models = LanguageModels(
            settings, events, llm_client, anthropic=anthropic_client, openai=openai_client
        )
        self.quotas = Quotas(settings, database, self.recorder)
        models.check_spend = self.quotas.check_spend

        self.fleet = fleet = Fleet(ListingCache(database), events)
        self.prompts = Prompts(fleet, settings.separator)
        self.resources = Resources(fleet)
        self.stack = stack = CallStack(
            settings, events, database, tokenizers, lambda scope: self.config.lineup(scope.workspace).secrets
        )
        projects = ProjectFinder(config.project)
        self.memory = Memory(config, projects, database, events, tokenizers, embedder, models, redactor)
        self.catalog = catalog = Catalog(
            fleet, lambda server: stack.around_server(server, server.entry, self.memory.around), events
        )
        stack.set_dispatcher(catalog.call)
        self.router = Router(settings, catalog, fleet, database, events, tokenizers, self.counts, embedder, models)
        self.library = Library(config, database, events, tokenizers, embedder, catalog.call)
        self.planner = Planner(
            config, database, events, stack.results, catalog, self.router, self.memory, models, self.quotas
        )

        def builtins() -> list[Builtin]:
            return [
                *stack.tools(),
                *(memory_tools(self.memory) if settings.memory else ()),
                status_tool(fleet, catalog, stack.registry, self.library),
                *self.library.tools(),
                *code_tools(config, projects, tokenizers),
                *self.planner.tools(),
            ]

        catalog.add(lambda: stack.around_meta_tools([route_tool(self.router), *call_tools(catalog)]))
        catalog.add(lambda: stack.around_builtins(builtins()))

        records, turns = RecordStore(database), TurnStore(database)
        writer = Writer(settings, records, on_write=lambda: None)  # memory's upkeep finds new records by itself
        self.recaps = Recaps(turns, MemoryModel(settings, models), events, self.redact)
        self.conversations = Conversations(ConversationStore(database), writer, events, self.redact)
        self.evidence = EvidenceStore(records, writer, events, self.redact)
        self._changing_servers = asyncio.Lock()
        self._lifetimes = AsyncExitStack()

    async def start(self) -> None:
        self.lifetime.check_loop()
        async with self._changing_servers:
            if not self.lifetime.running:
                await self.start_for(self.connection)

    async def start_for(self, sole_client: Connection | None, *, is_window: bool = False) -> None:
        """Starts on behalf of one MCP client, or of many. It waits for no server, model or download.

        A client's window is one of many on a machine, so it loads only what it uses. It relays even with no store.
        """
        async with AsyncExitStack() as lifetimes:
            lifetimes.push_async_callback(self.database.close)
            await self.database.open(may_fail=is_window)
            loaders = (self.tokenizers.loading, self.embedder.loading)
            lifetimes.callback(self.embedder.close)
            for part in (
                *loaders,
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
            for loader in () if is_window else loaders:
                loader.begin()
            for worker in (self.models, self.recorder, self.router, self.memory, self.library, self.planner):
                worker.start()
            self._lifetimes = lifetimes.pop_all()
        self.lifetime.begin()

    @asynccontextmanager
    async def memory_only(self, *, embeds: bool) -> AsyncIterator[Self]:
        """Opens just memory and traces, for the dashboard or a hook that found no proxy. No server is started."""
        async with AsyncExitStack() as lifetimes:
            self.tokenizers.loading.begin()
            if embeds:
                self.embedder.loading.begin()
            await lifetimes.enter_async_context(self.database)
            for part in (self.tokenizers.loading, self.embedder.loading, self.memory, self.recorder):
                lifetimes.push_async_callback(part.close)
            self.memory.start(upkeep=False)
            yield self

    async def close(self) -> None:
        self.lifetime.end()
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

    async def change_servers(self, change: Callable[[Config], Config]) -> None:
        self.lifetime.check_loop()
        async with self._changing_servers:
            self.config = change(self.config)
            if self.lifetime.running:
                await self.fleet.configure(self.config)

    def context(self) -> CallContext:
        """For a call from this process, in the configured scope."""
        return CallContext(self.config.settings.scope, self.connection)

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

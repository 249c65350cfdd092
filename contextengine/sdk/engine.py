"""The engine behind both the proxy and the commands."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from contextengine.calls.builtin import Builtin
from contextengine.calls.quotas import Quotas
from contextengine.catalog.dispatcher import Catalog
from contextengine.catalog.stack import CallStack
from contextengine.config.arguments import MCPServer, Place, with_arguments, with_servers, without_server
from contextengine.config.loading import load_config
from contextengine.config.model import Config
from contextengine.config.projects import ProjectFinder
from contextengine.core.background import Background
from contextengine.core.blocks import Source
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import ConfigError, ContextEngineError, RpcError, ServerUnavailable
from contextengine.core.events import Events, SettingsChanged
from contextengine.core.payloads import Json
from contextengine.core.redaction import redact
from contextengine.core.tools import error_result
from contextengine.downstream.features.prompts import Prompts
from contextengine.downstream.features.resources import Resources
from contextengine.downstream.fleet import Fleet
from contextengine.memory.memory import Memory
from contextengine.memory.tools import memory_tools
from contextengine.models.embedder import Embedder
from contextengine.models.llm import LanguageModels, LLMClient
from contextengine.planning.planner import Planner
from contextengine.retrieval.code.tools import code_tools
from contextengine.retrieval.documents.library import Library
from contextengine.routing.router import Router
from contextengine.routing.tools import routing_tools
from contextengine.runtime.status import status_tool
from contextengine.sdk.planning_methods import PlanningMethods
from contextengine.sdk.turn.assembler import Scorer
from contextengine.sdk.turn.counting import Counter, TokenizerChoice
from contextengine.sdk.turn.parts import Parts, Redactor
from contextengine.store.catalog.listings import ListingCache
from contextengine.store.database import Database
from contextengine.telemetry.recorder import Recorder
from contextengine.telemetry.sinks import Sink


class ContextEngine(PlanningMethods):
    """Use it with `async with`, or call `start` and `close`. It never calls the agent's own model.

    Any other keyword is a setting of the config file. What is given here wins over `config`.
    """

    def __init__(
        self,
        mcps: Iterable[MCPServer] | None = None,
        *,
        model: str | None = None,
        budget: int | None = None,
        system_prompt: str | None = None,
        reserved_output: int | None = None,
        memory_budget: int | None = None,
        compaction_threshold: int | None = None,
        compaction_keep_recent: int | None = None,
        router_model: str | None = None,
        memory_model: str | None = None,
        cache_dir: Place | None = None,
        memory_store: Place | None = None,
        anthropic_client: Any = None,
        openai_client: Any = None,
        llm_client: LLMClient | None = None,
        tokenizer: TokenizerChoice | None = None,
        redactor: Redactor | None = None,
        scorer: Scorer | None = None,
        telemetry_sinks: Iterable[Sink] | None = None,
        sources: Iterable[Source] | None = None,
        config: Config | None = None,
        **other_settings: Any,
    ) -> None:
        given = {
            "model": model,
            "budget": budget,
            "system_prompt": system_prompt,
            "reserved_output": reserved_output,
            "memory_budget": memory_budget,
            "compaction_threshold": compaction_threshold,
            "compaction_keep_recent": compaction_keep_recent,
            "router_model": router_model,
            "memory_model": memory_model,
            **other_settings,
        }
        for name, function in {"redactor": redactor, "scorer": scorer}.items():
            if function is not None and not callable(function):
                raise ConfigError(f"`{name}` is a function.")
        self.config = config = with_arguments(config, mcps or (), cache_dir, memory_store, given)
        settings = config.settings
        self.events = events = Events()
        self.database = database = Database(config.data_dir, settings.database)
        self.recorder = Recorder(config, database, events, tuple(telemetry_sinks or ()))
        counter = Counter(settings, tokenizer, anthropic_client)
        self.tokenizers = tokenizers = counter.tokenizers
        self.embedder = embedder = Embedder(settings.embedding_model, downloads=settings.downloads)
        self.models = models = LanguageModels(
            settings, events, llm_client, anthropic=anthropic_client, openai=openai_client
        )
        self.quotas = Quotas(settings, database, self.recorder)
        models.check_spend = self.quotas.check_spend

        self.fleet = fleet = Fleet(ListingCache(database), events)
        self.prompts = Prompts(fleet, settings.separator)
        self.resources = Resources(fleet)
        self.stack = stack = CallStack(settings, events, database, tokenizers)
        projects = ProjectFinder(config.project)
        self.memory = Memory(config, projects, database, events, tokenizers, embedder, models, redactor)
        self.catalog = catalog = Catalog(
            fleet, lambda server: stack.around_server(server, server.entry, self.memory.around), events
        )
        self.router = Router(settings, catalog, fleet, database, events, tokenizers, embedder, models)
        self.library = Library(config, database, events, tokenizers, embedder, catalog.call)
        self.planner = Planner(config, database, events, stack, catalog, self.router, self.memory, models, self.quotas)

        def builtins() -> list[Builtin]:
            return [
                *stack.tools(),
                *(memory_tools(self.memory) if settings.memory else ()),
                status_tool(fleet, catalog, stack.registry),
                *self.library.tools(),
                *code_tools(config, projects, tokenizers),
                *self.planner.tools(),
            ]

        catalog.add(lambda: stack.around_doors(routing_tools(self.router, catalog)))
        catalog.add(lambda: stack.around_builtins(builtins()))

        self.sources: list[Source] = [self.library, *(sources or ())]
        """Asked in every turn, beside tools, memory and history."""
        self._connection = Connection()
        self._parts = Parts(self, self._connection, counter, redactor, scorer)
        self._changing_servers = asyncio.Lock()
        self._lifetimes = AsyncExitStack()

    @classmethod
    def from_config(cls, path: Place | None = None, *, data_dir: Place | None = None, **arguments: Any) -> Self:
        """From an `mcpServers` file, the user's own if no path is given, and any of the constructor's arguments."""
        config = load_config(Path(path) if path else None, data_dir=Path(data_dir) if data_dir else None)
        return cls(config=config, **arguments)

    async def start(self) -> None:
        async with self._changing_servers:
            if not self._parts.scopes.running:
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
            for worker in (self.models, self.recorder, self.router, self.memory, self.library, self.planner):
                worker.start()
            self._lifetimes = lifetimes.pop_all()
        self._parts.scopes.running = True

    async def close(self) -> None:
        self._parts.scopes.running = False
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

    async def add_mcp(self, server: MCPServer) -> None:
        """Returns once its tools can be offered. If it cannot be reached, it is not added: ServerUnavailable."""
        await self._change_servers(lambda config: with_servers(config, [server]))
        if added := self.fleet.get(server.name):
            try:
                await added.up_to_date()
            except ServerUnavailable:
                await self.remove_mcp(server.name)
                raise

    async def remove_mcp(self, name: str) -> None:
        await self._change_servers(lambda config: without_server(config, name))

    async def _change_servers(self, change: Callable[[Config], Config]) -> None:
        async with self._changing_servers:
            self.config = change(self.config)
            if self._parts.scopes.running:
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

"""The order of the wrappers, outermost first."""

from collections.abc import Sequence

from contextengine.calls.builtin import Builtin, Builtins
from contextengine.calls.named import Named
from contextengine.calls.policy import Guarded, Permitted
from contextengine.calls.registry import Registry, Reviewed
from contextengine.calls.results.budget import Budgeted, Results
from contextengine.calls.results.tool import result_tool
from contextengine.calls.schema_hints import SchemaOnError
from contextengine.calls.traced import Traced
from contextengine.config.servers import ServerEntry
from contextengine.config.settings import Settings
from contextengine.core.background import Background
from contextengine.core.events import Events
from contextengine.core.tools import Toolset
from contextengine.downstream.server import Downstream
from contextengine.models.tokens import Tokenizers
from contextengine.store.database import Database
from contextengine.store.definitions import DefinitionStore
from contextengine.store.results import ResultStore


class CallStack:
    def __init__(self, settings: Settings, events: Events, database: Database, tokenizers: Tokenizers) -> None:
        self._settings = settings
        self._events = events
        self._background = Background()
        self.results = Results(settings, ResultStore(database), tokenizers)
        self.registry = Registry(settings, DefinitionStore(database), events)

    async def start(self) -> None:
        """Runs once the database is open, before any server is listed."""
        await self.registry.start()
        self._background.spawn(self.results.keep_expiring())

    async def close(self) -> None:
        """Ends the wrappers' background work."""
        await self._background.close()
        await self.registry.close()

    def tools(self) -> Sequence[Builtin]:
        """The `ce_*` tools that the wrappers themselves offer."""
        return [result_tool(self.results)]

    def around_server(self, server: Downstream, entry: ServerEntry) -> Reviewed:
        named = Named(Permitted(server, entry), entry.tool_prefix, self._settings.separator)
        budgeted = Budgeted(Guarded(SchemaOnError(named)), self.results)
        return Reviewed(Traced(budgeted, self._events), server, self.registry)

    def around_builtins(self, builtins: Sequence[Builtin]) -> Toolset:
        return Traced(Budgeted(self.around_doors(builtins), self.results), self._events)

    def around_doors(self, builtins: Sequence[Builtin]) -> Toolset:
        """For `ce_route`, `ce_read` and `ce_call`, which leave tracing and the budget to what they route or call."""
        return Guarded(SchemaOnError(Builtins(builtins, self._settings.separator)))

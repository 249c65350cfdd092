"""The order of the wrappers, outermost first."""

from collections.abc import Sequence

from contextengine.calls.builtin import Builtin, Builtins
from contextengine.calls.named import Named
from contextengine.calls.policy import Guarded, Permitted
from contextengine.calls.schema_hints import SchemaOnError
from contextengine.calls.traced import Traced
from contextengine.config.servers import ServerEntry
from contextengine.config.settings import Settings
from contextengine.core.events import Events
from contextengine.core.tools import Toolset
from contextengine.models.tokens import Tokenizers
from contextengine.store.database import Database


class CallStack:
    def __init__(self, settings: Settings, events: Events, database: Database, tokenizers: Tokenizers) -> None:
        self._settings = settings
        self._events = events
        self._database = database
        self._tokenizers = tokenizers

    async def start(self) -> None:
        """Runs once the database is open, before any server is listed."""

    async def close(self) -> None:
        """Ends the wrappers' background work."""

    def tools(self) -> Sequence[Builtin]:
        """The `ce_*` tools that the wrappers themselves offer."""
        return []

    def around_server(self, server: Toolset, entry: ServerEntry) -> Toolset:
        named = Named(Permitted(server, entry), entry.tool_prefix, self._settings.separator)
        return Traced(Guarded(SchemaOnError(named)), self._events)

    def around_builtins(self, builtins: Sequence[Builtin]) -> Toolset:
        return Traced(self.around_doors(builtins), self._events)

    def around_doors(self, builtins: Sequence[Builtin]) -> Toolset:
        """For `ce_route`, `ce_read` and `ce_call`, whose traces are named after what they route or call."""
        return Guarded(SchemaOnError(Builtins(builtins, self._settings.separator)))

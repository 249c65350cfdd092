"""The order of the wrappers, outermost first."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

from contextengine.calls.approvals.registry import Registry, Reviewed
from contextengine.calls.builtin import Builtin, Builtins
from contextengine.calls.results.budget import Budgeted, Results
from contextengine.calls.results.tool import result_tool
from contextengine.calls.wrappers.cache import Cached, ResultCache
from contextengine.calls.wrappers.composite import Admitted
from contextengine.calls.wrappers.fallback import Call, FallingBack
from contextengine.calls.wrappers.named import Named
from contextengine.calls.wrappers.policy import Guarded, Permitted, Preapproved, unmatched_rules
from contextengine.calls.wrappers.retry import Retried, RetryBudget
from contextengine.calls.wrappers.schema_hints import SchemaOnError
from contextengine.calls.wrappers.traced import Secrets, Traced, TracedIfRefused
from contextengine.config.servers.entry import ServerEntry
from contextengine.config.settings import Settings
from contextengine.core.background import Background
from contextengine.core.events import Events
from contextengine.core.tools import Toolset
from contextengine.downstream.server import Downstream
from contextengine.models.tokens import Tokenizers
from contextengine.store.catalog.definitions import DefinitionStore
from contextengine.store.database import Database
from contextengine.store.results import ResultStore

log = logging.getLogger(__name__)


class CallStack:
    """Puts the wrappers around each server's tools and the built-in ones."""

    def __init__(
        self, settings: Settings, events: Events, database: Database, tokenizers: Tokenizers, secrets: Secrets
    ) -> None:
        self._secrets = secrets
        self._settings = settings
        self._events = events
        self._background = Background()
        self.results = Results(settings, ResultStore(database), tokenizers)
        self.registry = Registry(settings, DefinitionStore(database), events)
        database.on_reopening.append(self.registry.start_again)
        # By server. They outlast its wrappers, which are made anew whenever its list changes.
        self._caches: defaultdict[str, ResultCache] = defaultdict(ResultCache)
        self._retry_budgets: defaultdict[str, RetryBudget] = defaultdict(RetryBudget)
        self._unmatched: dict[str, list[str]] = {}
        self._call: Call | None = None

    def set_dispatcher(self, call: Call) -> None:
        """The catalog is built on this stack, so its way to call a tool by name is handed in afterwards."""
        self._call = call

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

    def around_server(self, server: Downstream, entry: ServerEntry, watch: Callable[[Toolset], Toolset]) -> Reviewed:
        """`watch` sees each result whole, and only as the tool itself gave it: not from the cache or a fallback."""
        self._log_unmatched_rules(server)
        named: Toolset = Named(Permitted(server, entry), entry.tool_prefix, self._settings.listed_name)
        if self._settings.preapproved:
            named = Preapproved(named, self._settings.preapproved)
        budgeted = Budgeted(
            Guarded(self._resilient(SchemaOnError(watch(named)), entry)), self.results, entry.result_budget
        )
        return Reviewed(Traced(budgeted, self._events, self._secrets), server, self.registry)

    def around_builtins(self, builtins: Sequence[Builtin]) -> Toolset:
        guarded = Guarded(SchemaOnError(Builtins(builtins, self._settings.separator)))
        return Traced(Budgeted(Admitted(guarded, builtins), self.results), self._events, self._secrets)

    def around_meta_tools(self, builtins: Sequence[Builtin]) -> Toolset:
        """For `ce_route`, `ce_read` and `ce_call`, which leave tracing and the budget to what they route or call."""
        tools = Builtins(builtins, self._settings.separator)
        return TracedIfRefused(Guarded(SchemaOnError(tools)), self._events, self._secrets, tools.accepts)

    def _log_unmatched_rules(self, server: Downstream) -> None:
        logged = self._unmatched.get(server.id, [])
        self._unmatched[server.id] = unmatched_rules(server)
        for problem in self._unmatched[server.id]:
            if problem not in logged:
                log.warning("Server %s: %s", server.name, problem)

    def _resilient(self, toolset: Toolset, entry: ServerEntry) -> Toolset:
        """Only what is configured stands on a call's path. A fallback's answer is never cached as the tool's own."""
        if entry.retry:
            toolset = Retried(toolset, entry.retry, self._retry_budgets[entry.name])
        if entry.cache:
            toolset = Cached(toolset, entry, self._caches[entry.name])
        else:
            self._caches.pop(entry.name, None)
        if entry.fallback and self._call:
            toolset = FallingBack(toolset, entry.fallback, self._call)
        return toolset

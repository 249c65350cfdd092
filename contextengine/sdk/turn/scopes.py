"""From the SDK's caller to the context that a turn or a call runs in."""

from collections.abc import Mapping
from dataclasses import replace

from contextengine.core.context import Connection
from contextengine.core.errors import InputError
from contextengine.core.scope import Scope, checked_name, resolve_scope
from contextengine.core.turns import TurnContext
from contextengine.runtime.runtime import Runtime
from contextengine.sdk.turn.request import Caller, ToolCaller, TurnOptions, new_turn_id, texts_of


class Scopes:
    """Turns a method's `role`, `workspace`, `scope` and `entity_id` into the context that it runs in."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._settings = runtime.settings
        # One for each scope, so that a server with `"isolation": "connection"` keeps them apart.
        self._connections = {runtime.settings.scope: runtime.connection}
        self._serves_others = False

    def of(self, caller: Caller) -> Scope:
        _refuse_unknown(caller, Caller.__optional_keys__)
        return self._scope(caller)

    def context(self, caller: Caller, entity_id: str | None) -> TurnContext:
        """For what the application itself does about an entity."""
        return self._context(self.of(caller), entity_id)

    def for_turn(self, options: TurnOptions) -> TurnContext:
        _refuse_unknown(options, TurnOptions.__optional_keys__)
        context = self._context(self._scope(options), options.get("entity_id"))
        self._serves_others |= context.scope != self._settings.scope
        return replace(_confined(context, options.get("other_entities")), turn=new_turn_id())

    def for_call(self, caller: Caller, entity_id: str | None) -> TurnContext:
        """For what runs tools."""
        _refuse_unknown(caller, ToolCaller.__optional_keys__)
        context = self._context(self._scope(caller), entity_id)
        self.check_meant(context.scope, caller)
        return _confined(context, dict(caller).get("other_entities"))

    def check_meant(self, scope: Scope, caller: Caller) -> None:
        if self._serves_others and scope.role is None and caller.get("scope") is None:
            raise InputError(
                "Nothing ran: this engine has assembled for a role or another workspace, and with no role the call "
                "would run as the owner. Use `ctx.execute(call)` or give `role`; `scope=Scope()` means the owner."
            )

    def _scope(self, caller: Caller) -> Scope:
        self._runtime.lifetime.check()
        return resolve_scope(self._settings.scope, caller.get("role"), caller.get("workspace"), caller.get("scope"))

    def _context(self, scope: Scope, entity_id: str | None) -> TurnContext:
        if scope not in self._connections:
            self._connections[scope] = Connection()
        entity = None if entity_id is None else checked_name(entity_id, "entity_id")
        return TurnContext(scope, self._connections[scope], entity=entity)


def _confined(context: TurnContext, others: object) -> TurnContext:
    """A context with an entity reaches only that one, and those that the application has named."""
    named = [checked_name(name, "other_entities") for name in texts_of(others, "other_entities")]
    if context.entity is None:
        return context
    return replace(context, scope=replace(context.scope, entities=None if "*" in named else (context.entity, *named)))


def _refuse_unknown(given: Mapping[str, object], known: frozenset[str]) -> None:
    """A misspelt `role` must not run as the owner."""
    if unknown := sorted(given.keys() - known):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}; there are: {', '.join(sorted(known))}")

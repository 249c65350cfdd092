"""From the SDK's caller to the context that a turn or a call runs in."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from uuid import UUID

from contextengine.core.advice import NOT_RUNNING
from contextengine.core.context import Connection
from contextengine.core.errors import ConfigError
from contextengine.core.scope import Scope
from contextengine.core.turns import InputError, TurnContext
from contextengine.memory.fields import LONGEST_NAME, one_line
from contextengine.runtime.runtime import Runtime
from contextengine.sdk.turn.request import Caller, TurnOptions, new_turn_id


class Scopes:
    """Turns a method's `role`, `workspace`, `scope` and `entity_id` into the context that it runs in."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._settings = runtime.settings
        # One for each scope, so that a server with `"isolation": "connection"` keeps them apart.
        self._connections = {runtime.settings.scope: runtime.connection}
        self._serves_others = False

    def check_running(self) -> None:
        if not self._runtime.running:
            raise ConfigError(NOT_RUNNING)

    def of(self, caller: Caller) -> Scope:
        _refuse_unknown(caller, Caller.__optional_keys__)
        return self._scope(caller)

    def context(self, caller: Caller, entity_id: str | None) -> TurnContext:
        return self._context(self.of(caller), entity_id)

    def for_turn(self, options: TurnOptions) -> TurnContext:
        _refuse_unknown(options, TurnOptions.__optional_keys__)
        context = self._context(self._scope(options), options.get("entity_id"))
        self._serves_others |= context.scope != self._settings.scope
        return replace(context, turn=new_turn_id())

    def for_call(self, caller: Caller, entity_id: str | None) -> TurnContext:
        context = self.context(caller, entity_id)
        if self._serves_others and context.scope.role is None and caller.get("scope") is None:
            raise InputError(
                "Nothing ran: this engine has assembled for a role or another workspace, and with no role the call "
                "would run as the owner. Use `ctx.execute(call)` or give `role`; `scope=Scope()` means the owner."
            )
        return context

    def _scope(self, caller: Caller) -> Scope:
        self.check_running()
        role, workspace, scope = caller.get("role"), caller.get("workspace"), caller.get("scope")
        if scope is None:
            workspace = self._settings.workspace if workspace is None else checked_name(workspace, "workspace")
            return Scope(workspace, self._settings.role if role is None else checked_name(role, "role"))
        if not isinstance(scope, Scope) or role is not None or workspace is not None:
            raise InputError("Give either `scope=Scope(workspace, role)`, or `role` and `workspace`.")
        role = None if scope.role is None else checked_name(scope.role, "role")
        return Scope(checked_name(scope.workspace, "workspace"), role)

    def _context(self, scope: Scope, entity_id: str | None) -> TurnContext:
        if scope not in self._connections:
            self._connections[scope] = Connection()
        entity = None if entity_id is None else checked_name(entity_id, "entity_id")
        return TurnContext(scope, self._connections[scope], entity=entity)


def checked_name(given: object, argument: str) -> str:
    """An empty one is refused, because it would mean the owner, or everyone's entity."""
    name = one_line(str(given)) if isinstance(given, str | int | UUID | PurePath) else ""
    if not 0 < len(name) <= LONGEST_NAME:
        raise InputError(f"`{argument}` is a text of 1 to {LONGEST_NAME} characters.")
    return name


def _refuse_unknown(given: Mapping[str, object], known: frozenset[str]) -> None:
    """A misspelt `role` must not run as the owner."""
    if unknown := sorted(given.keys() - known):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}; there are: {', '.join(sorted(known))}")

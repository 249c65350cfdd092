"""Several roles on one engine. They share its servers and its store, and each sees only what its role may."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from contextengine.core.errors import InputError
from contextengine.core.records import Record
from contextengine.core.scope import Scope, checked_name
from contextengine.memory.conversations.transcripts import Message
from contextengine.memory.recall.finder import Recalled
from contextengine.memory.write.extraction import WrittenBack
from contextengine.sdk.engine import ContextEngine
from contextengine.sdk.synchronous import check_is_async
from contextengine.sdk.turn.results import AssembledContext, ToolResult


@dataclass(frozen=True)
class RoleView:
    """The engine's methods with the scope filled in. No argument can change it."""

    _engine: ContextEngine
    scope: Scope
    system_prompt: str | None

    async def assemble(
        self, message: object = None, history: Iterable[object] | None = None, **options: Any
    ) -> AssembledContext:
        return await self._engine.assemble(message, history, **self._prompted(options), scope=self.scope)

    async def prepare_turn(self, session_id: str, user_message: object = None, **options: Any) -> AssembledContext:
        return await self._engine.prepare_turn(session_id, user_message, **self._prompted(options), scope=self.scope)

    async def commit_assistant_message(self, session_id: str, message: object, **options: Any) -> Message:
        return await self._engine.commit_assistant_message(session_id, message, **options, scope=self.scope)

    async def execute(self, call: object, **options: Any) -> ToolResult:
        return await self._engine.execute(call, **options, scope=self.scope)

    async def process_turn(self, *turn: Any, **options: Any) -> WrittenBack:
        return await self._engine.process_turn(*turn, **options, scope=self.scope)

    async def recall(self, query: str | None = None, **options: Any) -> Recalled:
        return await self._engine.recall(query, **options, scope=self.scope)

    async def accept(self, handoff_id: str) -> Recalled:
        """Closes a handoff to this role, and gives it with its records."""
        return await self._engine.memory.accept(handoff_id, role=self.scope.role, workspace=self.scope.workspace)

    def _prompted(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"system_prompt": self.system_prompt, **options}


class MultiAgentCoordinator:
    """Gives each role its own view of one engine, and passes work between the roles."""

    def __init__(
        self,
        engine: ContextEngine,
        roles: Mapping[str, str | None] | Iterable[str] = (),
        *,
        workspace: str | None = None,
    ) -> None:
        """`roles` are names, or names with each one's system prompt."""
        check_is_async(engine)
        self._engine = engine
        default = engine.runtime.config.settings.workspace
        self._workspace = default if workspace is None else checked_name(workspace, "workspace")
        self._views: dict[str, RoleView] = {}
        for role in [roles] if isinstance(roles, str) else roles:
            self.register(role, system_prompt=roles[role] if isinstance(roles, Mapping) else None)

    def register(self, role: str, *, system_prompt: str | None = None) -> RoleView:
        self._views[role] = RoleView(self._engine, Scope(self._workspace, checked_name(role, "role")), system_prompt)
        return self._views[role]

    def __getitem__(self, role: str) -> RoleView:
        if role not in self._views:
            raise InputError(f"There is no role `{role}`. Register it, or use one of: {', '.join(self._views)}.")
        return self._views[role]

    async def handoff(
        self,
        from_role: str,
        to_role: str,
        summary: str,
        *,
        entity_id: str | None = None,
        open_items: Sequence[str] | None = None,
        records: Sequence[str] | None = None,
    ) -> Record:
        """Leaves work for another role, whose turns show it until it is accepted.

        Of `records`, only those that the receiver may read are passed on.
        """
        return await self._engine.memory.handoff(
            str(self[to_role].scope.role),
            summary,
            entity=entity_id,
            open_items=open_items,
            records=records,
            role=self[from_role].scope.role,
            workspace=self._workspace,
        )

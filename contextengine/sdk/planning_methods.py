"""The engine's methods that make many calls at once. They check their arguments and delegate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from contextengine.core.payloads import Json
from contextengine.planning.pipelines import PipelineRun
from contextengine.planning.planner import Planner
from contextengine.planning.plans.plans import Plans
from contextengine.planning.scripts import ScriptRun
from contextengine.planning.spar.sparring import Spar
from contextengine.routing.router import Router
from contextengine.sdk.conversation_methods import ConversationMethods
from contextengine.sdk.handling import Handled, handle
from contextengine.sdk.turn.request import Caller

Steps = Sequence[Json | str] | Mapping[str, Json]


class PlanningMethods(ConversationMethods):
    """Like `execute`, none of them runs as the owner by omission once the engine has assembled for a role."""

    planner: Planner
    router: Router

    async def pipeline(
        self,
        steps: Steps,
        *,
        outputs: Sequence[str] | Mapping[str, str] | None = None,
        parallel: int | None = None,
        **caller: Unpack[Caller],
    ) -> PipelineRun:
        """Runs the steps. A step's failure is in the run's `outcomes`, and its `outputs` are never shortened."""
        context = self._parts.scopes.for_call(caller, None)
        return await self.planner.pipeline(steps, context, outputs=outputs, parallel=parallel)

    async def script(self, code: str, *, timeout: float | None = None, **caller: Unpack[Caller]) -> ScriptRun:
        """Runs Python in the sandbox. Its failure is the run's `error`."""
        return await self.planner.script(code, self._parts.scopes.for_call(caller, None), timeout=timeout)

    def plans(self, *, entity_id: str | None = None, **caller: Unpack[Caller]) -> Plans:
        """The caller's plans: `create`, `get`, `recent`, `revise`, `run`, `hand_over` and `discard`."""
        return self.planner.plans(self._parts.scopes.for_call(caller, entity_id))

    async def spar(
        self,
        question: str,
        draft: str = "",
        *,
        evidence: Sequence[object] = (),
        plan: str | None = None,
        entity_id: str | None = None,
        **caller: Unpack[Caller],
    ) -> Spar:
        """Whether to answer now or learn more first. For an assembled turn there is `ctx.spar(draft)`."""
        context = self._parts.scopes.for_call(caller, entity_id)
        return await self.planner.spar(question, context, draft=draft, evidence=evidence, plan=plan)

    async def handle(
        self,
        request: str,
        *,
        steps: Steps | None = None,
        constraints: Mapping[str, Any] | Sequence[str] | None = None,
        criteria: Sequence[Json | str] | None = None,
        read_only: bool = False,
        entity_id: str | None = None,
        **caller: Unpack[Caller],
    ) -> Handled:
        """Spars, recalls, retrieves, plans and runs as the request's intent calls for, and then remembers."""
        context = replace(self._parts.scopes.for_call(caller, entity_id), read_only=read_only)
        spec = {"steps": steps, "constraints": constraints, "criteria": criteria}
        return await handle(self._parts, self.router, self.planner, request, spec, context)

"""Plans as the engine offers them: `engine.plans`."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from contextengine.config.settings import Settings
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.events import Events
from contextengine.core.payloads import Json, compact, one_line
from contextengine.core.records import ID_PATTERN, USER
from contextengine.core.tools import BUILTIN_SERVER
from contextengine.memory.memory import Memory, as_caller
from contextengine.packing.forms import clip
from contextengine.planning.executor import Outcome
from contextengine.planning.inner import InnerCalls, traced
from contextengine.planning.plans.drafting import Drafter, revised
from contextengine.planning.plans.plan import Plan
from contextengine.planning.plans.running import adopt_revision, as_memory, resolve_waiting, run_plan
from contextengine.planning.plans.spec import PlanStep, Spec, merged_constraints
from contextengine.planning.steps import listed, no_such_step, parsed, refusing, with_ids
from contextengine.store.plans import Claim, PlanStore, StoredPlan
from contextengine.store.tombstones import under_way

_ID = re.compile(r"p[0-9a-f]{12}")
_LISTED = 50


@dataclass(frozen=True)
class Plans:
    """One caller's plans. Input that the caller has to change raises CallRefused."""

    _context: CallContext
    _settings: Settings
    _events: Events
    _store: PlanStore
    _calls: Callable[[CallContext], InnerCalls]
    _memory: Memory
    _drafter: Drafter

    async def create(
        self,
        goal: str,
        *,
        steps: Any = None,
        constraints: Any = None,
        criteria: Any = None,
        entity: str | None = None,
        background: str = "",
    ) -> Plan:
        """Checks and stores it; nothing runs. With no steps, a model drafts them, and reads `background` too."""
        with traced(self._events, "ce_plan", self._context) as context, under_way():
            calls = self._calls(context)
            with refusing("No plan was made."):
                given = {"constraints": merged_constraints({}, constraints), "steps": with_ids(steps)}
                spec = await revised(parsed(Spec, {"goal": goal}), calls, criteria=criteria, **given)
            entity = one_line(entity or "") or await self._memory.projects.current(context) or USER
            context.scope.check_reaches(entity)
            plan = Plan(f"p{secrets.token_hex(6)}", context.scope, entity, [spec])
            if not spec.steps and self._drafter.model.name:
                plan.versions = [await self._drafter.draft(plan, background, calls) or spec]
            plan.outcomes = {step.id: Outcome() for step in plan.spec.steps}
            await self._store.add(StoredPlan(plan.id, plan.scope, entity, plan.parts()))
            context.connection.note_made(plan.id)
            return plan

    async def get(self, id: str) -> Plan:
        with traced(self._events, "ce_plan", self._context) as context:
            return await asyncio.to_thread(Plan.of, await self._store.get(_checked(id), context.scope))

    async def recent(self) -> list[Json]:
        """The id, goal, status and version of the caller's plans, the last one changed first."""
        with traced(self._events, "ce_plan", self._context) as context:
            heads = await self._store.heads(context.scope, _LISTED)
        return [{"id": id, **{key: head[key] for key in ("goal", "status", "version")}} for id, head in heads.items()]

    async def revise(
        self,
        id: str,
        *,
        goal: str | None = None,
        steps: Any = None,
        remove: Sequence[str] = (),
        constraints: Any = None,
        criteria: Any = None,
    ) -> Plan:
        """Makes a new version. A step with a known id takes on the fields given; any other is added."""
        async with self._claimed(id) as (plan, claim, calls):
            old, ran = plan.spec, {id for id, outcome in plan.outcomes.items() if outcome.values}
            with refusing("The plan is unchanged."):
                changes = {"goal": goal or old.goal, "criteria": old.criteria if criteria is None else criteria}
                changes["constraints"] = merged_constraints(old.constraints, constraints)
                spec = await revised(old, calls, steps=_merged(old, steps, listed(remove)), **changes)
            changed = [name for name in Spec.model_fields if getattr(spec, name) != getattr(old, name)]
            if not changed:
                return plan
            reason = f"the caller changed its {' and '.join(changed)}"
            stale = plan.adopt(spec.model_copy(update={"version": old.version + 1, "reason": reason}))
            await claim.save(plan.parts())
            if again := [step.id for step in old.steps if step.id in stale & ran and calls.may_write(step.tool)]:
                plan.notes.append(f"{', '.join(again)} may have written already, and the next run does so again.")
            await self._follow_constraints(plan, old, claim, calls)
            return plan

    async def run(self, id: str, *, approve: Sequence[str] = (), done: Sequence[str] = ()) -> Plan:
        """Runs what is not finished. A waiting step runs if it is in `approve`, and counts as run if in `done`."""
        async with self._claimed(id) as (plan, claim, calls):
            approve, done = listed(approve), listed(done)
            resolve_waiting(plan, approve, done)
            await claim.save(plan.parts([*approve, *done]))
            if await run_plan(plan, claim, calls, self._drafter, self._settings.plan_revisions):
                await self._remember(plan, calls.context)
            return plan

    async def hand_over(self, id: str, to: str) -> Plan:
        """The role gets the plan and a handoff in memory. A role that gives a plan away no longer sees it."""
        to = one_line(to)
        if not to:
            raise CallRefused("Name the role that is to get the plan.")
        async with self._claimed(id) as (plan, claim, calls):
            giver = plan.scope
            # What memory and corpora answer depends on who asks, so those steps run again for the new role.
            tools = {step.id: calls.tool(step.tool) for step in plan.spec.steps}
            own = [id for id, tool in tools.items() if tool and tool.read_only and tool.server == BUILTIN_SERVER]
            plan.make_stale(id for id in own if plan.outcomes[id].values)
            cited = await asyncio.to_thread(lambda: ID_PATTERN.findall(compact([plan.parts(), str(plan.versions)])))
            for record_id in dict.fromkeys(cited):
                if (record := await self._memory.get(record_id, **as_caller(giver))) and not record.readable_by(to):
                    raise CallRefused(f"The plan draws on {record_id}, which `{to}` may not read. Make a new plan.")
            if self._settings.memory:
                summary = f"Go on with plan {id} (ce_plan shows and runs it): {clip(plan.spec.goal, 1000)}"
                await self._memory.handoff(to, summary, entity=plan.entity, records=plan.sources, **as_caller(giver))
            await claim.save(plan.parts())
            await claim.hand_to(to)
            return replace(plan, scope=claim.plan.scope)

    async def discard(self, id: str) -> None:
        async with self._claimed(id) as (_, claim, _):
            await claim.discard()

    @asynccontextmanager
    async def _claimed(self, id: str) -> AsyncIterator[tuple[Plan, Claim, InnerCalls]]:
        with traced(self._events, "ce_plan", self._context) as context:
            async with self._store.claimed(_checked(id), context.scope) as claim:
                plan = await asyncio.to_thread(Plan.of, claim.plan)
                yield plan, claim, self._calls(replace(context, scope=plan.scope))

    async def _follow_constraints(self, plan: Plan, old: Spec, claim: Claim, calls: InnerCalls) -> None:
        """Revises the steps that depend on a changed constraint but have its old value written out."""
        spec, before = plan.spec, {step.id: step.call for step in old.steps}
        changed = {name for name, value in spec.constraints.items() if old.constraints.get(name, value) != value}
        behind = [
            step
            for step in spec.steps
            if step.call == before.get(step.id)
            and changed & set(step.constraints) - spec.referred_to([step.arguments, step.for_each])
        ]
        if not behind:
            return
        names = ", ".join(step.id for step in behind)
        why = f"The constraints were {compact(old.constraints)}. These steps still follow those: {names}."
        redrafted = await self._drafter.redraft(plan, behind, why, calls) if self._drafter.model.name else None
        if adopt_revision(plan, redrafted, f"the model fitted {names} to the new constraints", calls):
            await claim.save(plan.parts())
        else:
            plan.notes.append(f"Check the arguments of {names}: they do not refer to the constraint that changed.")

    async def _remember(self, plan: Plan, context: CallContext) -> None:
        if not self._settings.memory or context.read_only:
            return
        role, caller = plan.scope.role, as_caller(plan.scope)
        try:
            await self._memory.remember(
                as_memory(plan),
                entity=plan.entity,
                kind="event",
                visibility=None if role is None else [role],
                sources=plan.sources,
                **caller,
            )
        except CallRefused as refusal:
            plan.notes.append(f"The outcome was not remembered. {refusal}")


def _checked(id: str) -> str:
    if not isinstance(id, str) or not _ID.fullmatch(id):
        raise CallRefused("That is no plan's id. ce_plan gives one for a `goal`, and with no arguments lists yours.")
    return id


def _merged(spec: Spec, given: Any, remove: Sequence[str]) -> list[PlanStep]:
    steps = {step.id: step for step in spec.steps}
    if unknown := next((id for id in remove if id not in steps), None):
        raise no_such_step(unknown, list(steps), "`remove`")
    for step in (parsed(PlanStep, step) for step in with_ids(given, steps)):
        fields = {name: getattr(step, name) for name in step.model_fields_set}
        steps[step.id] = steps.get(step.id, step).model_copy(update=fields)
    return [step for id, step in steps.items() if id not in remove]

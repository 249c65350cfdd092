"""`ce_plan`: one tool to make, show, change, run and hand over a plan."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

from pydantic import AliasChoices, Field, WithJsonSchema

from contextengine.calls.builtin import Arguments
from contextengine.calls.results.budget import Results
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json, compact
from contextengine.core.tools import text_result
from contextengine.memory.fields import OptionalName
from contextengine.packing.forms import clip
from contextengine.packing.packer import pack
from contextengine.planning import reports
from contextengine.planning.inner import InnerCalls
from contextengine.planning.pipelines import STEPS_SCHEMA, PipelineRun, step_reports
from contextengine.planning.plans.drafting import Drafter
from contextengine.planning.plans.plan import Plan
from contextengine.planning.plans.plans import Plans
from contextengine.planning.plans.spec import MAX_GOAL, Spec
from contextengine.planning.steps import Ids

DESCRIPTION = (
    "Make a plan for a goal: stored, versioned steps with constraints and acceptance criteria, to run, resume, revise "
    "or hand over. Give `goal`; with `id`, the same fields revise it. It runs only with run: true. A step is as in "
    'ce_pipeline, {id, tool, arguments, for_each?, after?} with "${id.path}" and "${constraints.name}" in arguments, '
    "plus constraints? (names that it depends on) and fallback? ({tool, arguments}). A step with only a description "
    'gets tools suggested. A criterion is a text, or {text, output: "id.path"} with equals, contains, lacks, matches, '
    "min or max. `id` alone shows a plan; no arguments lists them."
)
_SUGGESTED = 3
_STEPS_WITH_SUGGESTIONS = 10
_TEXTS = WithJsonSchema({"type": "array", "items": {"type": "string"}})
_CRITERION = {"anyOf": [{"type": "string"}, {"type": "object", "additionalProperties": True}]}


class PlanArguments(Arguments):
    id: OptionalName = Field(None, validation_alias=AliasChoices("id", "plan", "plan_id"))
    goal: str | None = Field(None, max_length=MAX_GOAL)
    constraints: Annotated[Any, WithJsonSchema({"type": "object", "additionalProperties": True})] = None
    criteria: Annotated[Any, WithJsonSchema({"type": "array", "items": _CRITERION})] = Field(
        None, validation_alias=AliasChoices("criteria", "acceptance_criteria")
    )
    steps: Annotated[Any, STEPS_SCHEMA] = None
    remove: Annotated[Ids, _TEXTS] = Field(default_factory=list, description="Step ids")
    run: bool = False
    approve: Annotated[Ids, _TEXTS] = Field(default_factory=list, description="Waiting steps to run")
    done: Annotated[Ids, _TEXTS] = Field(default_factory=list, description="Steps to count as finished")
    wanted: reports.Outputs | None = Field(None, validation_alias=AliasChoices("outputs", "output"))
    version: int | None = Field(None, ge=1, description="Show this one")
    to: OptionalName = Field(None, description="Hand it to this role")
    discard: bool = False
    entity: OptionalName = Field(None, description="Whose memory it uses")


@dataclass
class PlanTool:
    """Turns `ce_plan`'s arguments into calls on `Plans`, and the plan into the tool's answer."""

    plans: Callable[[CallContext], Plans]
    drafter: Drafter
    results: Results

    async def call(self, given: PlanArguments, calls: InnerCalls) -> Json:
        plans, context = self.plans(calls.outer), calls.outer
        spec = {name: value for name in ("steps", "constraints", "criteria") if (value := getattr(given, name))}
        revises = given.id and (spec or given.goal or given.remove)
        runs = bool(given.run or given.approve or given.done)
        if context.read_only and (revises or given.approve or given.done or given.to or given.discard):
            raise CallRefused("ce_read can make, show and run a plan, but not change one. Use ce_call.")
        if given.id and given.discard:
            await plans.discard(given.id)
            return text_result(f"Plan {given.id} is discarded. What its steps did is not undone.")
        if given.id and revises:
            plan = await plans.revise(given.id, goal=given.goal, remove=given.remove, **spec)
        elif given.id:
            plan = await plans.get(given.id)
        elif given.goal:
            plan = await plans.create(given.goal, entity=given.entity, **spec)
        elif spec or runs or given.to or given.discard:
            raise CallRefused("Give a `goal` to make a plan, or the `id` of one.")
        else:
            return _listing(await plans.recent())
        if given.version:
            return _version(plan, given.version)
        notes = plan.notes
        try:
            reports.wanted(given.wanted, plan.spec.needs)
            if runs:
                plan = await plans.run(plan.id, approve=given.approve, done=given.done)
                notes = [*notes, *plan.notes]
            if given.to:
                plan = await plans.hand_over(plan.id, given.to)
                notes = [*notes, f"The role `{given.to}` now holds it."]
        except CallRefused as refusal:  # what was made or run before it has to be told all the same
            return {**await self._answer(replace(plan, notes=[str(refusal), *notes]), None, calls), "isError": True}
        answer = await self._answer(replace(plan, notes=notes), given.wanted, calls, with_spec=not runs)
        return {**answer, "isError": True} if runs and plan.status in ("failed", "draft") else answer

    async def _answer(self, plan: Plan, wanted: Json | None, calls: InnerCalls, *, with_spec: bool = False) -> Json:
        """Without `with_spec`, only the steps that the caller has to decide on are spelt out."""
        spec, scope = plan.spec, calls.context.scope
        asked = reports.wanted(wanted, spec.needs)
        found, problems = await asyncio.to_thread(reports.collected, asked, spec.steps, plan.outcomes)
        run = PipelineRun([*spec.steps], plan.outcomes, found, asked, problems)
        steps, about = await step_reports(run, scope, self.results)
        lines = [str(plan)]
        if with_spec and spec.constraints:
            lines.append(f"Constraints: {clip(compact(spec.constraints), 2000)}")
        for step, line in zip(spec.steps, steps, strict=True):
            lines.append(line)
            if step.id in plan.waiting or (with_spec and plan.outcomes[step.id].status != "ok"):
                rest = step.model_dump(exclude_defaults=True, exclude={"id", "tool"})
                if rest:
                    lines.append(f"  {clip(compact(rest), 1000)}")
        lines += [*_criteria(plan), *problems, *plan.notes, *_next(plan), *await self._suggestions(plan, calls)]
        meta = {
            "id": plan.id,
            "version": spec.version,
            "status": plan.status,
            "waiting": plan.waiting,
            "criteria": [asdict(verdict) for verdict in plan.verdicts or ()],
        }
        body = await asyncio.to_thread(reports.rendered, asked, found)
        head = "\n".join(lines)
        return await reports.answer(self.results, scope, head, body, shorten=calls.depth == 1, plan=meta, steps=about)

    async def _suggestions(self, plan: Plan, calls: InnerCalls) -> list[str]:
        spec, lines = plan.spec, []
        wants = {step.id: step.description for step in spec.steps if not step.tool} if spec.steps else {"": spec.goal}
        wants = dict(list(wants.items())[:_STEPS_WITH_SUGGESTIONS])
        for id, words in wants.items():
            cards = (await self.drafter.tools_for(words, calls))[: _SUGGESTED if id else None]
            shown = [form.text for _, form in pack(cards, self.results.settings.route_budget // len(wants)).chosen]
            lines += [f"Tools for {id or 'the goal'}:", *(shown or ["None was found. Try ce_route with other words."])]
        return lines


def _criteria(plan: Plan) -> list[str]:
    if plan.verdicts is None:
        return [f"Criterion: {clip(str(criterion), 200)}" for criterion in plan.spec.criteria]
    lines = []
    for verdict in plan.verdicts:
        why = ": ".join(filter(None, [verdict.by and f"by {verdict.by}", verdict.reason]))
        lines.append(f"Criterion {verdict.status}: {clip(verdict.criterion, 200)} ({why})")
    return lines


def _next(plan: Plan) -> list[str]:
    def call(**arguments: Any) -> str:
        return f"ce_plan {compact({'id': plan.id, **arguments})}"

    lines = []
    if unsure := [id for id in plan.waiting if plan.outcomes[id].unsure]:
        lines.append(
            f"{', '.join(unsure)} got no answer, and is not repeated unasked. Find out whether it had its effect. "
            f"If so: {call(done=unsure)}. If not: {call(approve=unsure)}"
        )
    if new := [id for id in plan.waiting if id not in unsure]:
        lines.append(f"A revision made {', '.join(new)} a new writing step. To let it run: {call(approve=new)}")
    advice = {
        "draft": "Call ce_plan with this id and `steps` that each have a `tool` and its `arguments`.",
        "ready": f"To run it: {call(run=True)}",
        "failed": "Change it with this id and `steps`, or run it again. Finished steps are not redone.",
    }
    if not plan.steps_that_are("failed"):
        advice["failed"] = "Every step has finished. Change it with this id and `steps`, `constraints` or `criteria`."
    return [*lines, advice[plan.status]] if plan.status in advice else lines


def _listing(plans: list[Json]) -> Json:
    lines = [f"{plan['id']} v{plan['version']}, {plan['status']}: {clip(plan['goal'], 160)}" for plan in plans]
    about = [{key: plan[key] for key in ("id", "version", "status")} for plan in plans]
    return text_result("\n".join(lines) or "There are no plans. Give a `goal` to make one.", plans=about)


def _version(plan: Plan, number: int) -> Json:
    if number > len(plan.versions):
        raise CallRefused(f"Plan {plan.id} has the versions 1 to {len(plan.versions)}.")
    spec: Spec = plan.versions[number - 1]
    return text_result(compact({"version": number, **spec.model_dump(exclude_defaults=True)}))

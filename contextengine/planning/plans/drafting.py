"""Drafting and revising a plan's steps with the model, and the prompts for that."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from contextengine.config.settings import Settings
from contextengine.core.blocks import Block
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json, compact
from contextengine.memory.memory import Memory, as_caller
from contextengine.memory.model import MemoryModel
from contextengine.memory.recall.finder import bearing_on
from contextengine.memory.recall.rendering import Hit, line
from contextengine.packing.forms import clip
from contextengine.packing.packer import pack
from contextengine.planning.inner import InnerCalls
from contextengine.planning.plans.plan import Plan
from contextengine.planning.plans.spec import PlanStep, Spec, check_calls, merged_constraints
from contextengine.planning.references import as_text
from contextengine.planning.steps import parsed, with_ids
from contextengine.routing.router import Router

_NO_STEPS = ("ce_plan", "ce_spar", "ce_pipeline")
_TOOL_TOKENS = 6000
_ANSWER_TOKENS = 4000
_RECORD_CHARACTERS = 1500
_MOST_QUERIES = 6
_TRIES = 2
_OUTPUT_CHARACTERS = 24_000
_STEPS = """A step is {"id", "tool", "arguments", "description", "after": [ids to wait for], "for_each", \
"constraints": [names of the constraints that it depends on]}. Use only the tools shown, by their exact names. In \
arguments, "${id}" or "${id.path[0]}" is an earlier step's output, and "${constraints.name}" a constraint's value: \
refer to a constraint rather than copy it. "for_each" is a list, or a reference to one, and calls the tool once per \
"${item}". Write nothing that the goal does not ask for."""

DRAFT = f"""Plan the tool calls that reach the goal. Answer with one JSON object: \
{{"constraints": {{name: value}}, "criteria": [...], "steps": [...]}}. Add the constraints that the goal or memory \
states and that are not listed yet. {_STEPS} A criterion says when the goal is reached. Where a program can check it, \
write {{"text", "output": "id.path"}} with any of "equals", "contains", "lacks", "matches" (a regular expression), \
"min" and "max"; otherwise only its text."""

REVISE = f"""A plan of tool calls cannot go on as it is. Answer with one JSON object, {{"steps": [...]}}, that \
replaces all the unfinished steps. Never repeat a finished step; refer to its output. Keep the id of a step that \
has the same purpose as before, since criteria refer to it. If nothing can help, give no steps. {_STEPS}"""

JUDGE = """Judge each numbered criterion by the steps' outputs alone. Answer with one JSON object: \
{"verdicts": [{"criterion": number, "met": true, false or null if the outputs do not tell, "reason": a few words}]}."""


class PlanModel(MemoryModel):
    """The model for plans: `plan_model`, or else memory's."""

    @property
    def name(self) -> str | None:
        return self._settings.plan_model or super().name


@dataclass
class Drafter:
    """Has the model draft or revise a plan's steps, from the tools that the router finds."""

    settings: Settings
    router: Router
    memory: Memory
    model: PlanModel

    async def tools_for(self, query: str, calls: InnerCalls) -> list[Block]:
        """The cards of the routed tools that a step can call, best first."""
        cards = [card for card in await self.router.offer(query, calls.context) if card.kind == "tool"]
        found = ((card, calls.tool(card.id)) for card in cards)
        return [card for card, tool in found if tool and not tool.ask and tool.original not in _NO_STEPS]

    async def draft(self, plan: Plan, background: str, calls: InnerCalls) -> Spec | None:
        """The model's first version of the plan. The caller's own constraints and criteria win over the model's."""
        spec, remembered = plan.spec, ""
        if self.settings.memory:
            recalled = await self.memory.recall(spec.goal, **as_caller(plan.scope, plan.entity))
            # A restricted record limits who can be handed the plan, so it has to be on the subject.
            near = bearing_on(spec.goal, recalled.records)
            used = [record for record in recalled.records if record.visibility is None or record in near]
            plan.sources = [record.id for record in used]
            remembered = "".join(f"Memory: {clip(line(Hit(record)), _RECORD_CHARACTERS)}\n" for record in used)

        def drafted(answer: Json) -> Json:
            constraints = {**merged_constraints({}, answer.get("constraints")), **spec.constraints}
            criteria = spec.criteria or answer.get("criteria")
            return {"constraints": constraints, "criteria": criteria, "steps": with_ids(answer["steps"])}

        return await self._ask("plan_draft", DRAFT, plan, calls, [], remembered + background, drafted)

    async def redraft(self, plan: Plan, failing: Sequence[PlanStep], why: str, calls: InnerCalls) -> Spec | None:
        """The model's revision of the unfinished steps. Those that are finished or wait for the caller stay."""
        finished = {step.id for step in plan.steps_that_are("ok")}
        fixed = {step.id: step for step in plan.spec.steps if step.id in finished or step.id in plan.waiting}

        def redrafted(answer: Json) -> Json:
            new = [parsed(PlanStep, step) for step in with_ids(answer["steps"], plan.outcomes)]
            return {"steps": [*fixed.values(), *(step for step in new if step.id not in fixed)]}

        queries = [step.description or step.tool for step in failing]
        return await self._ask("plan_revision", REVISE, plan, calls, queries, why, redrafted)

    async def _ask(
        self,
        purpose: str,
        task: str,
        plan: Plan,
        calls: InnerCalls,
        queries: Sequence[str],
        more: str,
        changes: Callable[[Json], Json],
    ) -> Spec | None:
        """Asks the model for changes to the spec. An invalid answer is sent back once, with what is wrong with it."""
        offers = [await self.tools_for(query, calls) for query in [plan.spec.goal, *queries][:_MOST_QUERIES]]
        cards = pack(list({card.id: card for offer in offers for card in offer}.values()), _TOOL_TOKENS)
        tools = "\n\n".join(form.text for _, form in cards.chosen)
        material = f"Tools:\n{tools}\n\n{await asyncio.to_thread(describe_plan, plan)}\n\n{more}"
        problem = "It gave no steps, or no usable answer."
        for _ in range(_TRIES):
            answer = await self.model.json(purpose, plan.scope, task, material, _ANSWER_TOKENS, asked_for=task is DRAFT)
            if not answer or not answer.get("steps"):
                break
            try:
                return await revised(plan.spec, calls, **changes(answer))
            except (CallRefused, ValueError) as refusal:
                problem = clip(str(refusal), 600)
                material += f"\n\nYour answer was {clip(compact(answer), 8000)}\nIt was refused: {problem}"
        plan.notes.append(f"The model's steps were not taken. {problem}")
        return None


async def revised(spec: Spec, calls: InnerCalls, **changes: Any) -> Spec:
    """The spec with these changes, checked. A step that has not changed is not checked against the catalog again."""
    given = {name: getattr(spec, name) for name in Spec.model_fields} | changes
    new = await asyncio.to_thread(parsed, Spec, given)
    await asyncio.to_thread(new.check)
    known = {step.id: step for step in spec.steps}
    await check_calls([step for step in new.steps if step != known.get(step.id)], calls)
    return new


def describe_plan(plan: Plan) -> str:
    spec = plan.spec
    lines = [f"Goal: {spec.goal}", f"Constraints: {compact(spec.constraints)}"]
    lines += [f"Criterion: {compact(criterion.model_dump(exclude_unset=True))}" for criterion in spec.criteria]
    share = _OUTPUT_CHARACTERS // max(len(spec.steps), 1)
    for step in spec.steps:
        outcome = plan.outcomes[step.id]
        lines.append(f"Step {clip(compact(step.model_dump(exclude_defaults=True)), max(share, 400))}")
        if outcome.status == "ok":
            lines.append(f"  finished, with the output: {clip(as_text(outcome.output(step)), share)}")
        else:
            lines.append(f"  {outcome.status} {clip(outcome.error, share)}")
    return "\n".join(lines)

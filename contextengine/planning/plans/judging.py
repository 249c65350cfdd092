"""Judges a run, criterion by criterion."""

import asyncio

from contextengine.core.payloads import as_object
from contextengine.packing.forms import clip
from contextengine.planning.plans import prompts
from contextengine.planning.plans.criteria import Verdict, checked
from contextengine.planning.plans.drafting import PlanModel
from contextengine.planning.plans.plan import Plan

_ANSWER_TOKENS = 2000


async def judge(plan: Plan, model: PlanModel) -> list[Verdict]:
    criteria, values, names = dict(enumerate(plan.spec.criteria, 1)), plan.values, plan.spec.names
    verdicts = await asyncio.to_thread(lambda: {n: checked(c, values, names) for n, c in criteria.items() if c.output})
    rest = {number: str(criterion) for number, criterion in criteria.items() if not criterion.output}
    if rest and model.name:
        verdicts |= await _by_model(plan, rest, model)
    why = "the model gave no verdict" if model.name else "it has no `output` to check, and there is no model"
    return [verdicts.get(number) or Verdict(rest[number], "not checked", None, why) for number in criteria]


async def _by_model(plan: Plan, criteria: dict[int, str], model: PlanModel) -> dict[int, Verdict]:
    asked = "\n".join(f"{number}. {words}" for number, words in criteria.items())
    material = f"{await asyncio.to_thread(prompts.of_plan, plan)}\n\nJudge these:\n{asked}"
    answer = await model.json("plan_judgement", plan.scope, prompts.JUDGE, material, _ANSWER_TOKENS) or {}
    given = answer["verdicts"] if isinstance(answer.get("verdicts"), list) else []
    by_number = {str(said.get("criterion")): said for said in map(as_object, given)}
    verdicts = {}
    for number, words in criteria.items():
        if isinstance(met := (said := by_number.get(str(number), {})).get("met"), bool):
            reason = clip(str(said.get("reason") or ""), 200)
            verdicts[number] = Verdict(words, "met" if met else "not met", "model", reason)
    return verdicts


def as_memory(plan: Plan) -> str:
    """Without outputs or reasons, which may quote them: memory outlasts the plan."""
    done = f"{len(plan.outputs)} of {len(plan.outcomes)} steps finished"
    failed = [f"Step {step.id} ({step.tool}) failed." for step in plan.steps_that_are("failed")[:10]]
    verdicts = [f"{clip(verdict.criterion, 200)}: {verdict.status}." for verdict in plan.verdicts or ()]
    return " ".join([f"Plan {plan.id} ({clip(plan.spec.goal, 1000)}): {plan.status}, {done}.", *failed, *verdicts])

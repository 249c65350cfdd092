"""One run of a plan: execute the steps, revise those that failed, and judge the outcome by its criteria."""

import asyncio
from collections.abc import Collection, Sequence

from contextengine.core.errors import CallRefused
from contextengine.core.payloads import as_object
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.packing.forms import clip
from contextengine.planning.executor import Outcome, StepExecutor
from contextengine.planning.inner import InnerCalls
from contextengine.planning.plans.criteria import Verdict, checked
from contextengine.planning.plans.drafting import JUDGE, Drafter, PlanModel, describe_plan, revised
from contextengine.planning.plans.plan import Plan
from contextengine.planning.plans.spec import PlanStep, Spec
from contextengine.planning.references import CONSTRAINTS
from contextengine.planning.steps import listed, no_such_step
from contextengine.search.analyser import terms
from contextengine.store.plans import Claim

_ANSWER_TOKENS = 2000
_ALIKE = 0.7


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
    material = f"{await asyncio.to_thread(describe_plan, plan)}\n\nJudge these:\n{asked}"
    answer = await model.json("plan_judgement", plan.scope, JUDGE, material, _ANSWER_TOKENS) or {}
    given = answer["verdicts"] if isinstance(answer.get("verdicts"), list) else []
    by_number = {str(said.get("criterion")): said for said in map(as_object, given)}
    verdicts = {}
    for number, words in criteria.items():
        said = by_number.get(str(number), {})
        if isinstance(said.get("met"), bool):
            reason = clip(str(said.get("reason") or ""), 200)
            verdicts[number] = Verdict(words, "met" if said["met"] else "not met", "model", reason)
    return verdicts


def as_memory(plan: Plan) -> str:
    """The plan's outcome as a text for memory. It has no outputs, nor reasons that may quote them."""
    done = f"{len(plan.outputs)} of {len(plan.outcomes)} steps finished"
    failed = [f"Step {step.id} ({step.tool}) failed." for step in plan.steps_that_are("failed")[:10]]
    verdicts = [f"{clip(verdict.criterion, 200)}: {verdict.status}." for verdict in plan.verdicts or ()]
    return " ".join([f"Plan {plan.id} ({clip(plan.spec.goal, 1000)}): {plan.status}, {done}.", *failed, *verdicts])


async def repair(plan: Plan, failed: Sequence[PlanStep], drafter: Drafter, calls: InnerCalls) -> bool:
    """Gives the plan a new version, if there is anything to try."""
    swaps = {
        step.id: swap for step in failed if (swap := _fallback(step) or await _equivalent(plan, step, drafter, calls))
    }
    if swaps:
        replaced = [step for step in failed if step.id in swaps]
        told = [f"{step.id} failed, so {swaps[step.id].tool} replaces {step.tool}" for step in replaced]
        try:
            spec = await revised(plan.spec, calls, steps=[swaps.get(step.id, step) for step in plan.spec.steps])
        except CallRefused as refusal:
            plan.notes.append(f"A replacement was not taken. {refusal}")
        else:
            return adopt_revision(plan, spec, "; ".join(told), calls)
    if not drafter.model.name:
        return False
    names = ", ".join(step.id for step in failed)
    redrafted = await drafter.redraft(plan, failed, f"These steps failed: {names}.", calls)
    return adopt_revision(plan, redrafted, f"{names} failed, so the model revised the rest", calls)


def adopt_revision(plan: Plan, spec: Spec | None, reason: str, calls: InnerCalls) -> bool:
    """Adopts a revision that the caller has not seen. The writes that it adds or alters wait for approval."""
    before = {step.id: step.call for step in plan.spec.steps}
    if spec is None or before == {step.id: step.call for step in spec.steps}:
        return False
    plan.adopt(spec.model_copy(update={"version": plan.spec.version + 1, "reason": reason}))
    changed = (step for step in spec.steps if step.tool and step.call != before.get(step.id))
    plan.unapproved |= {step.id for step in changed if calls.may_write(step.tool)}
    plan.notes.append(f"Revised to v{plan.spec.version}: {reason}.")
    return True


def _fallback(step: PlanStep) -> PlanStep | None:
    if step.fallback is None:
        return None
    arguments = step.arguments if step.fallback.arguments is None else step.fallback.arguments
    return step.model_copy(update={"tool": step.fallback.tool, "arguments": arguments, "fallback": None})


async def _equivalent(plan: Plan, step: PlanStep, drafter: Drafter, calls: InnerCalls) -> PlanStep | None:
    """A routed tool that has not been tried for this step, does the same, and takes the same arguments."""
    if not (own := calls.tool(step.tool)):
        return None
    names = {old.tool for spec in plan.versions for old in spec.steps if old.id == step.id}
    tried = {found.name for name in names if (found := calls.tool(name))}
    for card in await drafter.tools_for(f"{own.original} {own.description[:500]}", calls):
        other = None if card.id in tried else calls.tool(card.id)
        if other and _does_the_same(other, own) and _takes(other, step.arguments):
            return step.model_copy(update={"tool": card.id})
    return None


def _does_the_same(other: Tool, own: Tool) -> bool:
    """Whether another server's tool is equivalent. Two tools of one server are taken to differ for a reason."""
    if other.server in (own.server, BUILTIN_SERVER) or other.read_only != own.read_only:
        return False
    words, others = set(terms(own.description)), set(terms(other.description))
    return other.original == own.original or len(words & others) > _ALIKE * len(words | others)


def _takes(tool: Tool, arguments: Collection[str]) -> bool:
    known = as_object(tool.schema.get("properties"))
    required = listed(tool.schema.get("required"))
    return all(name in known for name in arguments) and all(name in arguments for name in required)


def resolve_waiting(plan: Plan, approve: Sequence[str], done: Sequence[str]) -> None:
    """Applies the caller's decisions on waiting steps: `approve` lets one run, `done` counts it as finished."""
    for name, ids in (("`approve`", approve), ("`done`", done)):
        if unknown := next((id for id in ids if id not in plan.outcomes), None):
            raise no_such_step(unknown, list(plan.outcomes), name)
    for id in [*approve, *done]:
        plan.unapproved.discard(id)
        outcome = plan.outcomes[id]
        if id in done and outcome.status != "ok":
            # The items of a mapped step that were never sent are still to do.
            outcome.values = dict.fromkeys(outcome.unsure or outcome.calls) | outcome.values
            finished = outcome.values.keys() >= set(outcome.calls)
            plan.outcomes[id] = Outcome("ok" if finished else "pending", "", outcome.calls, outcome.values)
            plan.verdicts = None
        outcome.unsure.clear()


async def run_plan(plan: Plan, claim: Claim, calls: InnerCalls, drafter: Drafter, revisions: int) -> bool:
    """Returns whether there is a new outcome."""
    saving = asyncio.Lock()

    async def checkpoint(id: str) -> None:
        async with saving:  # so that an older state never lands after a newer one
            await claim.save(plan.parts([id]))

    if plan.verdicts is not None and not plan.steps_that_are("pending", "failed", "skipped", "stale"):
        return False
    plan.verdicts = None
    failed: list[str] = []
    while True:
        held = {*plan.waiting, *failed, *(step.id for step in plan.spec.steps if not step.tool)}
        executor = StepExecutor(plan.spec.steps, calls, plan.outcomes, {CONSTRAINTS: plan.spec.constraints}, checkpoint)
        await executor.run(held)
        # A write that `ce_read` refused needs no other tool, only `ce_call`.
        repairable = [
            step
            for step in plan.steps_that_are("failed")
            if step.id not in plan.waiting and not (calls.context.read_only and calls.may_write(step.tool))
        ]
        if repairable and not revisions:
            plan.notes.append("No further revision was tried (`plan_revisions`).")
        if not (repairable and revisions and await repair(plan, repairable, drafter, calls)):
            break
        revisions -= 1
        failed = [step.id for step in plan.steps_that_are("failed")]
        await claim.save(plan.parts())
    plan.notes += calls.notes()
    if plan.status in ("done", "failed"):
        plan.verdicts = await judge(plan, drafter.model)
    await claim.save(plan.parts([]))
    return plan.verdicts is not None

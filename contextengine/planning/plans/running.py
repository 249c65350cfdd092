"""One run of a plan: execute, revise what failed, judge."""

import asyncio
from collections.abc import Sequence

from contextengine.planning.executor import Outcome, StepExecutor
from contextengine.planning.inner import InnerCalls
from contextengine.planning.plans.drafting import Drafter
from contextengine.planning.plans.judging import judge
from contextengine.planning.plans.plan import Plan
from contextengine.planning.plans.revising import repair
from contextengine.planning.references import CONSTRAINTS
from contextengine.planning.steps import no_such_step
from contextengine.store.plans import Claim


def settle(plan: Plan, approve: Sequence[str], done: Sequence[str]) -> None:
    """The caller's word on waiting steps: run it, or count it as finished."""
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
        await StepExecutor(plan.spec.steps, calls, plan.outcomes, {CONSTRAINTS: plan.spec.constraints}, checkpoint).run(
            held
        )
        # A write that `ce_read` refused needs no other tool, only the other door.
        mendable = [
            step
            for step in plan.steps_that_are("failed")
            if step.id not in plan.waiting and not (calls.context.read_only and calls.may_write(step.tool))
        ]
        if mendable and not revisions:
            plan.notes.append("No further revision was tried (`plan_revisions`).")
        if not (mendable and revisions and await repair(plan, mendable, drafter, calls)):
            break
        revisions -= 1
        failed = [step.id for step in plan.steps_that_are("failed")]
        await claim.save(plan.parts())
    plan.notes += calls.notes()
    if plan.status in ("done", "failed"):
        plan.verdicts = await judge(plan, drafter.model)
    await claim.save(plan.parts([]))
    return plan.verdicts is not None

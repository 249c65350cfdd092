"""What the engine tries when a step fails: its fallback, a tool that does the same, and then the model's steps."""

from collections.abc import Collection, Sequence

from contextengine.core.errors import CallRefused
from contextengine.core.payloads import as_object
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.planning.inner import InnerCalls
from contextengine.planning.plans.drafting import Drafter, revised
from contextengine.planning.plans.plan import Plan
from contextengine.planning.plans.spec import PlanStep, Spec
from contextengine.planning.steps import listed
from contextengine.search.analyser import terms

_ALIKE = 0.7


async def repair(plan: Plan, failed: Sequence[PlanStep], drafter: Drafter, calls: InnerCalls) -> bool:
    """Gives the plan a new version, if there is anything to try."""
    swaps = {step.id: swap for step in failed if (swap := _fallback(step) or await _twin(plan, step, drafter, calls))}
    if swaps:
        told = [
            f"{step.id} failed, so {swaps[step.id].tool} replaces {step.tool}" for step in failed if step.id in swaps
        ]
        try:
            spec = await revised(plan.spec, calls, steps=[swaps.get(step.id, step) for step in plan.spec.steps])
        except CallRefused as refusal:
            plan.notes.append(f"A replacement was not taken. {refusal}")
        else:
            return take_on(plan, spec, "; ".join(told), calls)
    if not drafter.model.name:
        return False
    names = ", ".join(step.id for step in failed)
    redrafted = await drafter.redraft(plan, failed, f"These steps failed: {names}.", calls)
    return take_on(plan, redrafted, f"{names} failed, so the model revised the rest", calls)


def take_on(plan: Plan, spec: Spec | None, reason: str, calls: InnerCalls) -> bool:
    """A revision that the caller has not seen. The writes that it adds or alters wait for the caller."""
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


async def _twin(plan: Plan, step: PlanStep, drafter: Drafter, calls: InnerCalls) -> PlanStep | None:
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
    """On one server, two tools with the same arguments differ for a reason, as staged and unstaged changes do."""
    if other.server in (own.server, BUILTIN_SERVER) or other.read_only != own.read_only:
        return False
    words, others = set(terms(own.description)), set(terms(other.description))
    return other.original == own.original or len(words & others) > _ALIKE * len(words | others)


def _takes(tool: Tool, arguments: Collection[str]) -> bool:
    known = as_object(tool.schema.get("properties"))
    required = listed(tool.schema.get("required"))
    return all(name in known for name in arguments) and all(name in arguments for name in required)

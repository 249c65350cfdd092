"""`engine.handle`: one request carried through the engine's parts, under one trace."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from contextengine.core.errors import InputError
from contextengine.core.payloads import Json
from contextengine.core.tools import result_text
from contextengine.core.trace import Span, open_trace, trace
from contextengine.core.turns import TurnContext
from contextengine.memory.memory import as_caller
from contextengine.memory.recall.finder import Recalled
from contextengine.memory.write.extraction import WrittenBack
from contextengine.models.prices import price
from contextengine.planning.planner import Planner
from contextengine.planning.plans.plan import Plan
from contextengine.planning.plans.spec import MAX_GOAL
from contextengine.planning.references import as_text
from contextengine.planning.sparring import Spar
from contextengine.routing.router import Route
from contextengine.runtime.runtime import Runtime
from contextengine.sdk.turn.write_back import write_back

_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@dataclass(frozen=True)
class Handled:
    """What was found and done. The engine never calls the agent's model, so it holds no answer in words."""

    intents: Sequence[str]
    tools: list[str]
    """The routed ones, best first."""
    spar: Spar
    """What was missing, contradictory or stale before anything ran."""
    recalled: Recalled
    passages: str
    plan: Plan | None
    remembered: WrittenBack
    trace_id: str
    cost_usd: float | None
    """Of the engine's own model calls. None if a model has no known price."""

    def __str__(self) -> str:
        """For a prompt, as in `assemble(memory=str(handled))`."""
        parts = [self.recalled.text if self.recalled.records else "", self.passages]
        if plan := self.plan:
            parts.append("\n".join([str(plan), *(f"{id}: {as_text(value)}" for id, value in plan.outputs.items())]))
        return "\n\n".join(filter(None, parts)) or str(self.spar)


async def handle(runtime: Runtime, request: str, spec: Json, context: TurnContext) -> Handled:
    if not isinstance(request, str) or not 0 < len(request.strip()) <= MAX_GOAL:
        raise InputError(f"`request` is a text of 1 to {MAX_GOAL:,} characters.")
    planner = runtime.planner
    with trace(runtime.events, "turn", "handle", context) as root:
        route = await runtime.router.route(runtime.redact(request), context)
        spar = await planner.spar(request, context)
        recalled, passages, plan, remembered = Recalled(""), "", None, WrittenBack()
        if runtime.settings.memory:
            recalled = await runtime.memory.recall(request, **as_caller(context.scope, context.entity))
        if "documents" in route.intents or not route.intents:
            passages = await _retrieve(runtime, request, context)
        if spec["steps"] or "plan" in route.intents or _calls_for_tools(route, planner):
            plans = planner.plans(context)
            plan = await plans.create(request, background=passages, **spec)
            disputed = any((finding.kind, finding.place) == ("contradictory", "memory") for finding in spar.findings)
            if not plan.spec.steps and "plan" not in route.intents:  # the model found nothing to call
                await plans.discard(plan.id)
                plan = None
            elif disputed:
                plan.notes.append("It has not run, because memory is in conflict about the request.")
            elif plan.status == "ready":
                plan = await plans.run(plan.id)
        if not context.read_only:
            steps = plan.steps_that_are("ok") if plan else []
            results = [(step.tool, as_text(plan.outcomes[step.id].output(step))) for step in steps if plan]
            remembered = await write_back(runtime, context, request, None, results, None)
        opened = open_trace()
        assert opened is not None
        cost = await asyncio.to_thread(_cost, [step for step in opened.spans if step.started >= root.started])
        root.attributes.update(intents=[*route.intents], cost_usd=cost)
    tools = [match.tool.name for match in route.matches]
    return Handled(route.intents, tools, spar, recalled, passages, plan, remembered, opened.id, cost)


def _calls_for_tools(route: Route, planner: Planner) -> bool:
    return planner.has_model and not route.intents and bool(route.matches)


async def _retrieve(runtime: Runtime, request: str, context: TurnContext) -> str:
    if not runtime.catalog.of(context.scope).inventory.find("ce_search"):
        return ""
    found = await runtime.call("ce_search", {"query": runtime.redact(request)[:MAX_GOAL]}, context)
    return result_text(found) if found.get("_meta", {}).get("contextengine/passages") else ""


def _cost(spans: Sequence[Span]) -> float | None:
    calls = [step.attributes for step in spans if step.name == "model" and _USAGE[0] in step.attributes]
    prices = [price(call["model"], *(call[name] for name in _USAGE)) for call in calls]
    return None if None in prices else sum(filter(None, prices), 0.0)

"""`ce_pipeline`: a graph of calls in, only the wanted outputs back."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field, WithJsonSchema

from contextengine.calls.builtin import Arguments
from contextengine.calls.results.budget import Results
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.planning import reports
from contextengine.planning.executor import Outcome, StepExecutor, check_tools
from contextengine.planning.inner import InnerCalls
from contextengine.planning.references import as_template
from contextengine.planning.steps import MAX_STEPS, Step, needs_of, refusing, with_ids

DESCRIPTION = (
    "Run a pipeline: chain or batch several tool calls in one turn, in parallel where they can, and get back only the "
    'outputs you name. A step is {id, tool, arguments, for_each?, after?}. In arguments, "${id}" or "${id.path[0]}" '
    "(JSONPath) is an earlier step's output. for_each is a list or such a reference (text counts by lines) and calls "
    'the tool once per "${item}"; "${id[index]}" pairs it with another list. after lists ids to wait for. '
    "A failure skips only the steps that depend on it. ce_read can run it if every step only reads."
)
STEPS_SCHEMA = WithJsonSchema({"type": "array", "items": {"type": "object", "additionalProperties": True}})


class PipelineArguments(Arguments):
    steps: Annotated[list[Step], Field(min_length=1, max_length=MAX_STEPS), BeforeValidator(with_ids), STEPS_SCHEMA]
    wanted: reports.Outputs | None = Field(
        None,
        validation_alias=AliasChoices("outputs", "output", "return"),
        description="Ids or id.path. Default: the last steps",
    )
    parallel: int | None = Field(None, ge=1, description="Calls at once, at most")


@dataclass(frozen=True)
class PipelineRun:
    """What a pipeline did: each step's outcome, and the outputs."""

    steps: list[Step]
    outcomes: dict[str, Outcome]
    outputs: Json
    """Those that were asked for, by name."""
    asked: Json
    notes: list[str]

    @property
    def ok(self) -> bool:
        return all(outcome.status == "ok" for outcome in self.outcomes.values())


async def run_pipeline(given: PipelineArguments, calls: InnerCalls) -> PipelineRun:
    with refusing("No step ran."):
        asked = reports.wanted(given.wanted, await asyncio.to_thread(needs_of, given.steps))
        await check_tools(given.steps, calls)
    outcomes = {step.id: Outcome() for step in given.steps}
    await StepExecutor(given.steps, calls, outcomes).run()
    found, problems = await asyncio.to_thread(reports.collected, asked, given.steps, outcomes)
    return PipelineRun(given.steps, outcomes, found, asked, [*calls.notes(), *problems])


async def step_reports(run: PipelineRun, scope: Scope, results: Results) -> tuple[list[str], list[Json]]:
    """A line and an entry of `_meta` for each step. An output that is not shown is kept for `ce_result`."""
    shown = [run.asked[name] for name in run.outputs]
    lines, about = [], []
    for step in run.steps:
        outcome = run.outcomes[step.id]
        entry: dict[str, Any] = {"id": step.id, "tool": step.tool, "status": outcome.status}
        line = f"{step.id} ({step.tool or 'no tool yet'}): {reports.told(step, outcome)}"
        left_out = outcome.values and as_template(step.id) not in shown
        if left_out and (id := await reports.kept(results, outcome.output(step), scope)):
            entry["result"] = id
            line += f" [ce_result id {id}]"
        lines.append(line)
        about.append(entry)
    return lines, about


async def pipeline_result(run: PipelineRun, calls: InnerCalls, results: Results) -> Json:
    scope = calls.context.scope
    lines, about = await step_reports(run, scope, results)
    done = sum(outcome.status == "ok" for outcome in run.outcomes.values())
    heading = [] if run.ok else [f"{done} of {len(run.steps)} steps succeeded. Do not repeat the writes that ran."]
    body = await asyncio.to_thread(reports.rendered, run.asked, run.outputs)
    head = "\n".join([*heading, *lines, *run.notes])
    result = await reports.answer(results, scope, head, body, shorten=calls.depth == 1, steps=about)
    return result if run.ok else {**result, "isError": True}

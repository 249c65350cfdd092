"""The executor of steps, which pipelines and plans share."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from contextengine.core.errors import CallRefused, ContextEngineError, ServerUnavailable
from contextengine.core.payloads import Json, digest
from contextengine.core.trace import span
from contextengine.planning.inner import CallFailed, InnerCalls
from contextengine.planning.references import INDEX, ITEM, as_list, filled
from contextengine.planning.steps import Step, needs_of

Status = Literal["pending", "ok", "failed", "skipped", "stale"]


@dataclass
class Outcome:
    """What became of one step. Its calls are keyed by the item that each is for, so that none is made twice."""

    status: Status = "pending"
    error: str = ""
    calls: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    """Of the calls that succeeded."""
    unsure: list[str] = field(default_factory=list)
    """The writing calls that were sent and not answered."""

    def output(self, step: Step) -> Any:
        values = [self.values.get(call) for call in self.calls]
        return values if step.for_each is not None else next(iter(values), None)


class StepExecutor:
    """Runs steps, each as soon as those that it needs are done, and records their outcomes."""

    def __init__(
        self,
        steps: Sequence[Step],
        calls: InnerCalls,
        outcomes: dict[str, Outcome],
        given: Mapping[str, Any] | None = None,
        checkpoint: Callable[[str], Awaitable[None]] | None = None,
    ) -> None:
        """`checkpoint` gets a step's id before and after each of its writes, and when it ends."""
        self._steps = {step.id: step for step in steps}
        self._given = given or {}
        self._needs = needs_of(steps, self._given)
        self._calls = calls
        self._outcomes = outcomes
        self._checkpoint = checkpoint

    async def run(self, held: Collection[str] = ()) -> None:
        """Runs every step that is not done yet, but for those that are held and what depends on them."""
        due = [id for id in self._needs if id not in held and self._outcomes[id].status != "ok"]
        self._calls.progress.expect(len(due))
        tasks: dict[str, asyncio.Task[None]] = {}
        try:
            async with asyncio.TaskGroup() as group:
                for id in due:
                    earlier = [tasks[name] for name in self._needs[id] if name in tasks]
                    tasks[id] = group.create_task(self._run_step(self._steps[id], earlier))
        except ExceptionGroup as failures:  # such as a checkpoint that could not be written
            raise _first(failures) from None

    async def _run_step(self, step: Step, earlier: Sequence[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier)
        outcome = self._outcomes[step.id]
        if unmet := [name for name in self._needs[step.id] if self._outcomes[name].status != "ok"]:
            outcome.status, outcome.error = "skipped", f"it needs {', '.join(unmet)}"
        else:
            with span("step", calls=step.tool[:100]) as traced:
                outcome.status = "pending"
                outcome.error = await self._perform(step, outcome)
                outcome.status = traced.attributes["status"] = "failed" if outcome.error else "ok"
        await self._save_checkpoint(step)
        self._calls.progress.advance(f"{step.id}: {outcome.status}")

    async def _perform(self, step: Step, outcome: Outcome) -> str:
        """The first error, if there was one. One item's failure does not stop the others."""
        try:
            prepared = await asyncio.to_thread(self._prepare, step)
            outcome.calls = list(prepared)
            outcome.values = {key: value for key, value in outcome.values.items() if key in prepared}
            due = [key for key in prepared if key not in outcome.values]
            self._calls.reserve(len(due))
        except ContextEngineError as error:
            return f"{CallFailed(str(error))} It was not called."
        async with asyncio.TaskGroup() as group:
            made = [group.create_task(self._call(step, outcome, key, prepared[key])) for key in due]
        return next(filter(None, (task.result() for task in made)), "")

    def _prepare(self, step: Step) -> dict[str, Json]:
        """Every call's arguments, before the first is made."""
        values = {**self._given, **{id: self._outcomes[id].output(self._steps[id]) for id in self._needs[step.id]}}
        if step.for_each is None:
            return {"": filled(step.arguments, values)}
        items, prepared = as_list(filled(step.for_each, values)), {}
        if len(items) > self._calls.limit:
            raise CallRefused(f"Its {len(items):,} items pass the limit of {self._calls.limit:,} (`max_inner_calls`).")
        seen: Counter[str] = Counter()
        for index, item in enumerate(items):
            seen[mark := digest(item)[:16]] += 1
            prepared[f"{mark}-{seen[mark]}"] = filled(step.arguments, {**values, ITEM: item, INDEX: index})
        return prepared

    async def _call(self, step: Step, outcome: Outcome, key: str, arguments: Json) -> str:
        async with self._calls.slots:
            error, unsure = "", False
            if writes := self._calls.may_write(step.tool):
                outcome.unsure.append(key)
                await self._save_checkpoint(step)
            try:
                outcome.values[key] = await self._calls.make(step.tool, arguments)
            except CallFailed as failure:
                error, unsure = str(failure), failure.unsure
            if writes and not unsure:
                outcome.unsure.remove(key)
            if step.for_each is not None:
                if writes:
                    await self._save_checkpoint(step)
                self._calls.progress.advance_partly(f"{step.id}: {len(outcome.values)} of {len(outcome.calls)}")
            return error

    async def _save_checkpoint(self, step: Step) -> None:
        if self._checkpoint:
            await self._checkpoint(step.id)


async def check_tools(steps: Sequence[Step], calls: InnerCalls) -> None:
    """Refuses a tool that no step could reach. A server that is down fails only its own steps, when they run."""
    for name, step in {step.tool: step for step in reversed(steps)}.items():
        try:
            tool = await calls.catalog.resolve(name, calls.context)
        except ServerUnavailable:
            continue
        except CallRefused as refusal:
            raise CallRefused(f"Step `{step.id}`: {refusal}") from None
        if tool.ask:
            raise CallRefused(f"Step `{step.id}`: `{tool.name}` needs the user's approval, so call it directly.")


def _first(failure: Exception) -> Exception:
    return _first(failure.exceptions[0]) if isinstance(failure, ExceptionGroup) else failure

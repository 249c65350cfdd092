"""Pipelines, scripts and plans, as the engine offers them: `engine.planner`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from contextengine.calls.builtin import Builtin
from contextengine.calls.composite import Composite
from contextengine.calls.stack import CallStack
from contextengine.config.model import Config
from contextengine.core.background import Background
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import CallRefused
from contextengine.core.events import Events
from contextengine.core.payloads import Json
from contextengine.core.tools import BUILTIN_SERVER, error_result
from contextengine.core.trace import open_trace, trace
from contextengine.memory.memory import Memory
from contextengine.models.llm import LanguageModels
from contextengine.planning import pipelines, scripts, sparring
from contextengine.planning.inner import InnerCalls
from contextengine.planning.pipelines import PipelineArguments, PipelineRun
from contextengine.planning.plans import tool as plan_tool
from contextengine.planning.plans.drafting import Drafter, PlanModel
from contextengine.planning.plans.plans import Plans
from contextengine.planning.plans.tool import PlanArguments, PlanTool
from contextengine.planning.scripts import Script, ScriptArguments, ScriptRun
from contextengine.planning.sparring import Spar, SparArguments, Sparring
from contextengine.planning.steps import parsed
from contextengine.retrieval.documents.library import Library
from contextengine.routing.catalog import Catalog
from contextengine.routing.router import Router
from contextengine.store.database import Database
from contextengine.store.plans import PlanStore
from contextengine.store.records import RecordStore

Run = Callable[[Any, CallContext], Awaitable[Json]]


class Planner:
    """With no `context`, a method runs in the configured scope. What the caller has to change raises CallRefused."""

    def __init__(
        self,
        config: Config,
        database: Database,
        events: Events,
        stack: CallStack,
        catalog: Catalog,
        router: Router,
        memory: Memory,
        library: Library,
        models: LanguageModels,
    ) -> None:
        self._settings = settings = config.settings
        self._events = events
        self._catalog = catalog
        self._results = stack.results
        self._connection = Connection()
        self._sandboxes = asyncio.Semaphore(scripts.MAX_SANDBOXES)
        self._background = Background()
        model = PlanModel(settings, models)
        drafter = Drafter(settings, router, memory, model)
        self.plans = plans = Plans(settings, PlanStore(database), catalog, memory, drafter, self._traced)
        self._plan_tool = PlanTool(plans, drafter, stack.results)
        self._sparring = Sparring(settings, catalog, memory, RecordStore(database), stack.results, plans, model)
        stack.reach_fallbacks_by(catalog.call)

    def tools(self) -> list[Builtin]:
        return [
            Composite("ce_pipeline", pipelines.DESCRIPTION, PipelineArguments, _answering(self._pipeline), "destroys"),
            Composite("ce_script", scripts.DESCRIPTION, ScriptArguments, _answering(self._script), "destroys"),
            Composite("ce_plan", plan_tool.DESCRIPTION, PlanArguments, _answering(self._plan), "destroys"),
            Builtin("ce_spar", sparring.DESCRIPTION, SparArguments, _answering(self._spar), "reads"),
        ]

    def start(self) -> None:
        self._background.spawn(self.plans.keep_expiring())

    async def close(self) -> None:
        await self._background.close()

    async def pipeline(
        self,
        steps: Sequence[Json] | Mapping[str, Json],
        context: CallContext | None = None,
        *,
        outputs: Sequence[str] | Mapping[str, str] | None = None,
        parallel: int | None = None,
    ) -> PipelineRun:
        """Runs the steps. A step's failure is in the run's `outcomes`, and its `outputs` are never shortened."""
        given = parsed(PipelineArguments, {"steps": steps, "outputs": outputs, "parallel": parallel})
        with self._traced("ce_pipeline", context) as context:
            return await pipelines.run_pipeline(given, self._calls(context, given.parallel))

    async def script(self, code: str, context: CallContext | None = None, *, timeout: float | None = None) -> ScriptRun:
        """Runs Python in the sandbox. Its failure is the run's `error`."""
        given = parsed(ScriptArguments, {"code": code, "timeout": timeout})
        with self._traced("ce_script", context) as context:
            return await self._run_script(given, self._calls(context))

    async def spar(
        self,
        question: str,
        context: CallContext | None = None,
        *,
        draft: str = "",
        evidence: Sequence[Any] = (),
        plan: str | None = None,
        entity: str | None = None,
    ) -> Spar:
        """Whether to answer now. `evidence` is what tools have said: texts, results, or the ids of stored ones."""
        given = {"question": question, "draft": draft, "evidence": evidence, "plan": plan, "entity": entity}
        with self._traced("ce_spar", context) as context:
            return await self._sparring.spar(parsed(SparArguments, given), context)

    async def _plan(self, given: PlanArguments, context: CallContext) -> Json:
        return await self._plan_tool.call(given, self._calls(context))

    async def _spar(self, given: SparArguments, context: CallContext) -> Json:
        return (await self._sparring.spar(given, context)).as_result()

    async def _pipeline(self, given: PipelineArguments, context: CallContext) -> Json:
        calls = self._calls(context, given.parallel)
        return await pipelines.pipeline_result(await pipelines.run_pipeline(given, calls), calls, self._results)

    async def _script(self, given: ScriptArguments, context: CallContext) -> Json:
        calls = self._calls(context)
        return await scripts.script_result(await self._run_script(given, calls), calls, self._results)

    async def _run_script(self, given: ScriptArguments, calls: InnerCalls) -> ScriptRun:
        longest = self._settings.script_timeout
        return await Script(calls, self._sandboxes, min(given.timeout or longest, longest)).run(given.code)

    def _calls(self, context: CallContext, parallel: int | None = None) -> InnerCalls:
        return InnerCalls(self._settings, self._catalog, context, parallel)

    @contextmanager
    def _traced(self, tool: str, context: CallContext | None) -> Iterator[CallContext]:
        context = context or CallContext(self._settings.scope, self._connection)
        # Within a trace, the caller's own span says what this is.
        about = {"server": BUILTIN_SERVER, "tool": tool}
        with nullcontext() if open_trace() else trace(self._events, "call", tool, context, **about):
            yield context


def _answering(run: Run) -> Run:
    async def call(given: Any, context: CallContext) -> Json:
        try:
            return await run(given, context)
        except CallRefused as refusal:  # as a result, because an exception's words would go into the trace
            return error_result(str(refusal))

    return call

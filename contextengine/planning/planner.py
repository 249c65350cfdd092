"""Pipelines, scripts and plans, as tools and for the SDK."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from contextengine.calls.builtin import Builtin
from contextengine.calls.quotas import Quotas
from contextengine.calls.results.budget import Results
from contextengine.calls.wrappers.composite import Composite
from contextengine.catalog.dispatcher import Catalog
from contextengine.config.model import Config
from contextengine.core.background import Background, repeat
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.events import Events
from contextengine.core.optional import MONTY
from contextengine.core.payloads import Json, well_formed_json
from contextengine.core.tools import error_result
from contextengine.memory.memory import Memory
from contextengine.models.llm import LanguageModels
from contextengine.planning import pipelines, scripts, sparring
from contextengine.planning.inner import InnerCalls, traced
from contextengine.planning.pipelines import PipelineArguments, PipelineRun
from contextengine.planning.plans import tool as plan_tool
from contextengine.planning.plans.drafting import Drafter, PlanModel
from contextengine.planning.plans.plans import Plans
from contextengine.planning.plans.tool import PlanArguments, PlanTool
from contextengine.planning.scripts import Script, ScriptArguments, ScriptRun
from contextengine.planning.sparring import Spar, SparArguments, Sparring
from contextengine.planning.steps import parsed
from contextengine.routing.router import Router
from contextengine.store.database import Database
from contextengine.store.plans import PlanStore
from contextengine.store.records.queries import RecordStore

_EXPIRY_SECONDS = 3600

Run = Callable[[Any, CallContext], Awaitable[Json]]


class Planner:
    """Runs pipelines, scripts, plans and spars, for their `ce_*` tools and for the SDK.

    Input that the caller has to change raises CallRefused.
    """

    def __init__(
        self,
        config: Config,
        database: Database,
        events: Events,
        results: Results,
        catalog: Catalog,
        router: Router,
        memory: Memory,
        models: LanguageModels,
        quotas: Quotas,
    ) -> None:
        self._settings = settings = config.settings
        self._events = events
        self._catalog = catalog
        self._quotas = quotas
        self._results = results
        self._sandboxes = asyncio.Semaphore(scripts.MAX_SANDBOXES)
        self._background = Background()
        self._memory = memory
        self._store = PlanStore(database)
        model = PlanModel(settings, models)
        self._drafter = Drafter(settings, router, memory, model)
        self._plan_tool = PlanTool(self.plans, self._drafter, results)
        self._sparring = Sparring(settings, catalog, memory, RecordStore(database), results, self.plans, model)

    def tools(self) -> list[Builtin]:
        about_scripts = scripts.DESCRIPTION if MONTY.installed else scripts.DESCRIPTION_WHEN_OFF
        return [
            Composite("ce_pipeline", pipelines.DESCRIPTION, PipelineArguments, _as_tool(self._pipeline), "destroys"),
            Composite("ce_script", about_scripts, ScriptArguments, _as_tool(self._script), "destroys"),
            Composite("ce_plan", plan_tool.DESCRIPTION, PlanArguments, _as_tool(self._plan), "destroys"),
            Builtin("ce_spar", sparring.DESCRIPTION, SparArguments, _as_tool(self._spar), "reads"),
        ]

    def start(self) -> None:
        def pause() -> float:
            return min(self._settings.plan_ttl, _EXPIRY_SECONDS)

        self._background.spawn(repeat(lambda: self._store.expire(self._settings.plan_ttl), pause))

    async def close(self) -> None:
        await self._background.close()

    @property
    def has_model(self) -> bool:
        return self._drafter.model.name is not None

    def plans(self, context: CallContext) -> Plans:
        return Plans(context, self._settings, self._events, self._store, self._calls, self._memory, self._drafter)

    async def pipeline(
        self,
        steps: Sequence[Json | str] | Mapping[str, Json],
        context: CallContext,
        *,
        outputs: Sequence[str] | Mapping[str, str] | None = None,
        parallel: int | None = None,
    ) -> PipelineRun:
        given = parsed(PipelineArguments, {"steps": steps, "outputs": outputs, "parallel": parallel})
        with traced(self._events, "ce_pipeline", context):
            return await pipelines.run_pipeline(given, self._calls(context, given.parallel))

    async def script(self, code: str, context: CallContext, *, timeout: float | None = None) -> ScriptRun:
        given = parsed(ScriptArguments, {"code": code, "timeout": timeout})
        with traced(self._events, "ce_script", context):
            return await self._run_script(given, self._calls(context))

    async def spar(
        self,
        question: str,
        context: CallContext,
        *,
        draft: str = "",
        evidence: Sequence[Any] = (),
        plan: str | None = None,
        background: Sequence[str] = (),
    ) -> Spar:
        """`evidence` is what tools said on the question, and `background` whatever else the model has before it."""
        given = {"question": question, "draft": draft, "evidence": evidence, "plan": plan}
        with traced(self._events, "ce_spar", context):
            return await self._sparring.spar(parsed(SparArguments, given), context, background)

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
        return await Script(calls, self._results, self._sandboxes, min(given.timeout or longest, longest)).run(
            given.code
        )

    def _calls(self, context: CallContext, parallel: int | None = None) -> InnerCalls:
        return InnerCalls(self._settings, self._catalog, self._quotas, context, parallel)


def _as_tool(run: Run) -> Run:
    async def call(given: Any, context: CallContext) -> Json:
        try:
            result = await run(given, context)
        except CallRefused as refusal:  # as a result, because an exception's words would go into the trace
            result = error_result(str(refusal))
        # A lone surrogate in one output would make a Python client reject the whole result.
        well_formed_result: Json = await asyncio.to_thread(well_formed_json, result)
        return well_formed_result

    return call

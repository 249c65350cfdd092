"""Pipelines, scripts and plans, as the engine offers them: `engine.planner`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import ValidationError

from contextengine.calls.builtin import Arguments, Builtin
from contextengine.calls.composite import Composite
from contextengine.calls.stack import CallStack
from contextengine.config.model import Config
from contextengine.config.problems import describe
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import CallRefused
from contextengine.core.events import Events
from contextengine.core.payloads import Json
from contextengine.core.tools import BUILTIN_SERVER, error_result
from contextengine.core.trace import trace
from contextengine.memory.memory import Memory
from contextengine.models.llm import LanguageModels
from contextengine.planning import pipelines, scripts
from contextengine.planning.inner import InnerCalls
from contextengine.planning.pipelines import PipelineArguments, PipelineRun
from contextengine.planning.scripts import Script, ScriptArguments, ScriptRun
from contextengine.retrieval.documents.library import Library
from contextengine.routing.catalog import Catalog
from contextengine.routing.router import Router
from contextengine.store.database import Database

A = TypeVar("A", bound=Arguments)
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
        self._settings = config.settings
        self._events = events
        self._catalog = catalog
        self._results = stack.results
        self._connection = Connection()
        self._sandboxes = asyncio.Semaphore(scripts.MAX_SANDBOXES)
        stack.reach_fallbacks_by(catalog.call)

    def tools(self) -> list[Builtin]:
        return [
            Composite("ce_pipeline", pipelines.DESCRIPTION, PipelineArguments, _answering(self._pipeline), "destroys"),
            Composite("ce_script", scripts.DESCRIPTION, ScriptArguments, _answering(self._script), "destroys"),
        ]

    async def close(self) -> None:
        """Nothing here outlives the call that started it."""

    async def pipeline(
        self,
        steps: Sequence[Json] | Mapping[str, Json],
        context: CallContext | None = None,
        *,
        outputs: Sequence[str] | Mapping[str, str] | None = None,
        parallel: int | None = None,
    ) -> PipelineRun:
        """Runs the steps. A step's failure is in the run's `outcomes`, and its `outputs` are never shortened."""
        given = _parsed(PipelineArguments, steps=steps, outputs=outputs, parallel=parallel)
        with self._traced("ce_pipeline", context) as context:
            return await pipelines.run_pipeline(given, self._calls(context, given.parallel))

    async def script(self, code: str, context: CallContext | None = None, *, timeout: float | None = None) -> ScriptRun:
        """Runs Python in the sandbox. Its failure is the run's `error`."""
        given = _parsed(ScriptArguments, code=code, timeout=timeout)
        with self._traced("ce_script", context) as context:
            return await self._run_script(given, self._calls(context))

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
        with trace(self._events, "call", tool, context, server=BUILTIN_SERVER, tool=tool):
            yield context


def _parsed(model: type[A], **given: Any) -> A:
    try:
        return model.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise CallRefused(f"Invalid arguments: {describe(error, model)}") from None


def _answering(run: Run) -> Run:
    async def call(given: Any, context: CallContext) -> Json:
        try:
            return await run(given, context)
        except CallRefused as refusal:  # as a result, because an exception's words would go into the trace
            return error_result(str(refusal))

    return call

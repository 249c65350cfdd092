"""`ContextEngine`, the SDK's one class. Its methods check their arguments and delegate."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self, Unpack, get_args

from contextengine.config.arguments import MCPServer, Place, with_arguments, with_servers, without_server
from contextengine.config.loading import load_config
from contextengine.config.model import Config
from contextengine.core.blocks import Ref, Source
from contextengine.core.context import CallContext
from contextengine.core.errors import ConfigError, InputError, ServerUnavailable
from contextengine.core.payloads import Json, compact
from contextengine.core.records import USER, new_id
from contextengine.core.scope import Scope, checked_name
from contextengine.core.turns import PhaseFinished
from contextengine.memory.conversations.evidence import Evidence, EvidenceKind, Ingestion
from contextengine.memory.conversations.transcripts import Message, Session, Transcript
from contextengine.memory.memory import as_caller
from contextengine.memory.projects import main_name
from contextengine.memory.recall.finder import Recalled
from contextengine.memory.write.extraction import WrittenBack
from contextengine.models.anthropic_tokens import AnthropicTokenizer
from contextengine.models.llm import LLMClient
from contextengine.models.messages.parts import redacted_value
from contextengine.models.messages.reading import read_messages, read_said, read_usage
from contextengine.models.messages.values import plain
from contextengine.planning.pipelines import PipelineRun
from contextengine.planning.plans.plans import Plans
from contextengine.planning.scripts import ScriptRun
from contextengine.planning.sparring import Spar
from contextengine.runtime.runtime import Redactor, Runtime
from contextengine.sdk.handling import Handled, handle
from contextengine.sdk.turn.assembler import Assembler, Scorer
from contextengine.sdk.turn.counting import Counter, TokenizerChoice, tokenizers_for
from contextengine.sdk.turn.executor import ToolExecutor
from contextengine.sdk.turn.offers import Offers
from contextengine.sdk.turn.prefix_cache import PrefixCache
from contextengine.sdk.turn.replay import Archive, Replay
from contextengine.sdk.turn.request import (
    Caller,
    Refs,
    ToolCaller,
    TurnOptions,
    TurnRequest,
    new_turn_id,
    refs_of,
    texts_of,
)
from contextengine.sdk.turn.results import AssembledContext, ToolResult
from contextengine.sdk.turn.scopes import Scopes
from contextengine.sdk.turn.tools import ToolChoice
from contextengine.sdk.turn.write_back import evidence_text, readers_and_expiry, spoken, write_back
from contextengine.store.records.queries import RecordStore
from contextengine.store.turns.archive import TurnStore
from contextengine.telemetry.sinks import Sink

Steps = Sequence[Json | str] | Mapping[str, Json]

_TASK_CHARACTERS = 8000


class ContextEngine:
    """Packs tools, memory, history and documents into one budget, for an agent that calls its own model.

    Use it with `async with`, or call `start` and `close`. Any other keyword is a setting of the config file, and what
    is given here wins over `config`. The methods take `role=` and `workspace=`, or a whole `scope=`. Once the engine
    has assembled for a role, those that run tools no longer act as the owner by omission.
    """

    def __init__(
        self,
        mcps: Iterable[MCPServer] | None = None,
        *,
        model: str | None = None,
        budget: int | None = None,
        system_prompt: str | None = None,
        reserved_output: int | None = None,
        memory_budget: int | None = None,
        compaction_threshold: int | None = None,
        compaction_keep_recent: int | None = None,
        router_model: str | None = None,
        memory_model: str | None = None,
        cache_dir: Place | None = None,
        memory_store: Place | None = None,
        anthropic_client: Any = None,
        openai_client: Any = None,
        llm_client: LLMClient | None = None,
        tokenizer: TokenizerChoice | None = None,
        redactor: Redactor | None = None,
        scorer: Scorer | None = None,
        telemetry_sinks: Iterable[Sink] | None = None,
        sources: Iterable[Source] | None = None,
        config: Config | None = None,
        **other_settings: Any,
    ) -> None:
        given = {
            "model": model,
            "budget": budget,
            "system_prompt": system_prompt,
            "reserved_output": reserved_output,
            "memory_budget": memory_budget,
            "compaction_threshold": compaction_threshold,
            "compaction_keep_recent": compaction_keep_recent,
            "router_model": router_model,
            "memory_model": memory_model,
            **other_settings,
        }
        for name, function in {"redactor": redactor, "scorer": scorer}.items():
            if function is not None and not callable(function):
                raise ConfigError(f"`{name}` is a function.")
        config = with_arguments(config, mcps or (), cache_dir, memory_store, given)
        tokenizers, remote = tokenizers_for(config.settings, tokenizer, anthropic_client)
        runtime = Runtime(
            config,
            tokenizers=tokenizers,
            llm_client=llm_client,
            anthropic_client=anthropic_client,
            openai_client=openai_client,
            redactor=redactor,
            sinks=telemetry_sinks or (),
        )
        self._use(runtime, remote, scorer, sources or ())

    @classmethod
    def from_config(cls, path: Place | None = None, *, data_dir: Place | None = None, **arguments: Any) -> Self:
        """From an `mcpServers` file, the user's own if no path is given, and any of the constructor's arguments."""
        return cls(config=config_at(path, data_dir), **arguments)

    @classmethod
    def around(cls, runtime: Runtime) -> Self:
        """An engine on a runtime that is already there: the HTTP API uses the proxy's."""
        engine = cls.__new__(cls)
        engine._use(runtime, None, None, ())
        return engine

    def _use(
        self, runtime: Runtime, remote: AnthropicTokenizer | None, scorer: Scorer | None, sources: Iterable[Source]
    ) -> None:
        self.runtime = runtime
        self.memory, self.events, self.library = runtime.memory, runtime.events, runtime.library
        self.sources: list[Source] = [runtime.library, *sources]
        """Asked in every turn, beside tools, memory and history."""
        settings, projects, database = runtime.settings, runtime.memory.projects, runtime.database
        self._home = projects.configured or USER
        self._scopes = Scopes(runtime)
        turns, records = TurnStore(database), RecordStore(database)
        self._archive = Archive(settings, turns, records, runtime.redact)
        self._executor = ToolExecutor(
            settings,
            self.events,
            runtime.catalog,
            runtime.call,
            runtime.stack.results,
            runtime.evidence,
            projects,
            runtime.lifetime,
        )
        self._assembler = Assembler(
            settings,
            self.events,
            Counter(settings, runtime.tokenizers, remote),
            ToolChoice(settings, runtime.fleet, runtime.catalog, runtime.router, runtime.redact),
            Offers(settings, self.memory, runtime.evidence, lambda: self.sources),
            runtime.recaps,
            runtime.stack.results,
            self._executor,
            self._archive,
            scorer,
            PrefixCache(settings, turns, records, runtime.redact),
            runtime.planner.spar,
        )

    @property
    def model(self) -> str | None:
        """The agent's model, as it was given."""
        return self.runtime.settings.model

    async def start(self) -> None:
        await self.runtime.start()

    async def close(self) -> None:
        await self.runtime.close()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def add_mcp(self, server: MCPServer) -> None:
        """Returns once its tools can be offered. If it cannot be reached, it is not added: ServerUnavailable."""
        await self.runtime.change_servers(lambda config: with_servers(config, [server]))
        if added := self.runtime.fleet.get(server.name):
            try:
                await added.up_to_date()
            except ServerUnavailable:
                await self.remove_mcp(server.name)
                raise

    async def remove_mcp(self, name: str) -> None:
        await self.runtime.change_servers(lambda config: without_server(config, name))

    async def call(self, name: str, arguments: Any = None, context: CallContext | None = None) -> Json:
        return await self.runtime.call(name, arguments, context)

    async def warm_up(self) -> None:
        await self.runtime.warm_up()

    async def assemble(
        self, message: object = None, history: Iterable[object] | None = None, **options: Unpack[TurnOptions]
    ) -> AssembledContext:
        """The prompt for a message, within the budget. After tool calls, give the history with their results last."""
        return await self._assembler.assemble(self._turn(message, history, options))

    async def stream_assemble(
        self, message: object = None, history: Iterable[object] | None = None, **options: Unpack[TurnOptions]
    ) -> AsyncIterator[PhaseFinished | AssembledContext]:
        """Each phase as it finishes, and then the context."""
        request = self._turn(message, history, options)
        finished: asyncio.Queue[PhaseFinished | None] = asyncio.Queue()
        unsubscribe = self.events.subscribe(
            PhaseFinished, lambda phase: finished.put_nowait(phase) if phase.turn == request.turn else None
        )
        assembling = asyncio.create_task(self._assembler.assemble(request))
        assembling.add_done_callback(lambda _: finished.put_nowait(None))
        try:
            while phase := await finished.get():
                yield phase
            yield await assembling
        finally:
            unsubscribe()
            assembling.cancel()
            await asyncio.gather(assembling, return_exceptions=True)

    async def refine_tools_for_followup(
        self, context: AssembledContext, query: object = None, *, required_tools: Sequence[str] | None = None
    ) -> AssembledContext:
        """The same prompt with more tools, for what the model has said that it needs next. None leaves or moves."""
        self.runtime.lifetime.check()
        if not isinstance(context, AssembledContext):
            raise InputError("Give the context that `assemble` returned, and then what is needed next.")
        earlier, required = context._request, texts_of(required_tools, "required_tools")
        request = replace(
            earlier, context=replace(earlier.context, turn=new_turn_id()), required_tools=required, began=time.time()
        )
        return await self._assembler.refine(context, request, spoken(query, "assistant"))

    async def execute(self, call: object, *, entity_id: str | None = None, **caller: Unpack[ToolCaller]) -> ToolResult:
        """Runs a tool call in the shape of Anthropic, OpenAI or LangChain."""
        return await self._executor.execute(call, self._scopes.for_call(caller, entity_id))

    async def process_turn(
        self,
        entity_id: str | None = None,
        user_message: object = None,
        assistant_response: object = None,
        tool_results: Iterable[object] | None = None,
        *,
        visibility: Sequence[str] | None = None,
        **caller: Unpack[Caller],
    ) -> WrittenBack:
        """Remembers what is worth it of a finished turn: facts and events with a `memory_model`, else the turn."""
        context = self._scopes.context(caller, entity_id)
        return await write_back(self.runtime, context, user_message, assistant_response, tool_results, visibility)

    async def replay(self, turn_id: str, **caller: Unpack[Caller]) -> Replay:
        """Packs a past turn's blocks again, and names what of them was erased or has expired since."""
        return await self._archive.replay(self._scopes.of(caller), turn_id)

    async def prepare_turn(
        self, session_id: str, user_message: object = None, **options: Unpack[TurnOptions]
    ) -> AssembledContext:
        """Appends the message, or the results of tool calls, to a stored conversation and assembles the prompt.

        If it raises, nothing was appended, so the same call can be made again.
        """
        said, id = read_said(user_message, "user"), new_id()
        session = self._session(
            replace(self._scopes.for_turn(options).scope, entities=None), session_id, options.get("entity_id")
        )
        transcript = await self.runtime.conversations.resume(session)
        stored = [{"role": m.role, "content": m.content, "refs": [Ref(m.id), *m.refs]} for m in transcript.messages]
        cited = await self.runtime.evidence.existing(session.scope, _evidence_of(user_message))
        is_default = session.home in (transcript.entity, main_name(transcript.entity)) and not session.entity
        messages = [*stored, *({**message, "refs": [Ref(id), *cited]} for message in said)]
        request = self._request(messages, {**options, "entity_id": None if is_default else transcript.entity})
        context = replace(request.context, session=session.id)
        request = replace(request, context=context, task_state=transcript.task_state, may_prefill=False)
        assembled = await self._assembler.assemble(request)
        for message in said:
            await self.runtime.conversations.append(session, message, id, {"refs": cited})
        return assembled

    async def commit_assistant_message(
        self, session_id: str, message: object, *, refs: Refs = None, usage: object = None, **caller: Unpack[Caller]
    ) -> Message:
        """Records an answer: a text, or the provider's response, whose tool calls and usage are kept with it."""
        session = await self._existing(caller, session_id)
        if not (said := read_said(message, "assistant")):
            raise InputError("The answer is empty, so there is nothing to record.")
        about = await self._about(session.scope, refs, usage or message)
        return await self.runtime.conversations.append(session, said[0], new_id(), about)

    async def commit_assistant_chunk(
        self, session_id: str, text: str, index: int, *, stream_id: str = "answer", **caller: Unpack[Caller]
    ) -> bool:
        """Chunks count from 0 and may come in any order. False if this one was there already."""
        session, stream = await self._existing(caller, session_id), checked_name(stream_id, "stream_id")
        return await self.runtime.conversations.add_chunk(session, stream, index, text)

    async def finalize_assistant_message(
        self,
        session_id: str,
        *,
        refs: Refs = None,
        usage: object = None,
        stream_id: str = "answer",
        allow_gaps: bool = False,
        **caller: Unpack[Caller],
    ) -> Message:
        """Joins the chunks into the answer. If one is missing it raises StreamGapError, and keeps the rest."""
        session, stream = await self._existing(caller, session_id), checked_name(stream_id, "stream_id")
        about = await self._about(session.scope, refs, usage)
        return await self.runtime.conversations.finalize(session, stream, new_id(), about, allow_gaps=allow_gaps)

    async def set_task_state(
        self, session_id: str, state: Mapping[str, object] | str | None, **caller: Unpack[Caller]
    ) -> None:
        """Replaces what every turn of the conversation is told about its task. None clears it."""
        session, value = await self._existing(caller, session_id), plain(state or "")
        if len(compact(value)) > _TASK_CHARACTERS:
            raise InputError(f"A task state has at most {_TASK_CHARACTERS:,} characters. Keep the rest as evidence.")
        value = redacted_value(value, self.runtime.redact)
        text = value.replace("\0", "") if isinstance(value, str) else compact(value)
        await self.runtime.conversations.set_task_state(session, text)

    async def conversation(self, session_id: str, **caller: Unpack[Caller]) -> Transcript:
        """Its entity, its task state and every message, as stored."""
        return await self.runtime.conversations.load(await self._existing(caller, session_id))

    async def recall(
        self,
        query: str | None = None,
        *,
        session_id: str | None = None,
        entity_id: str | None = None,
        limit: int = 10,
        deep: bool = False,
        **caller: Unpack[Caller],
    ) -> Recalled:
        """Searches an entity's memory and the messages of its stored conversations, or of only one session."""
        context = self._scopes.context(caller, entity_id)
        scope, entity, messages = context.scope, context.entity, None
        if session_id is not None:
            session = await self._existing(caller, session_id)
            transcript = await self.runtime.conversations.load(session)
            scope, entity = session.scope, entity or transcript.entity
            messages = {message.id for message in transcript.messages}
        self._scopes.check_meant(scope, caller)
        return await self.memory.recall(
            query, entity=entity, limit=limit, deep=deep, messages=messages, **as_caller(scope)
        )

    async def ingest(
        self,
        content: object,
        *,
        source: str | None = None,
        kind: EvidenceKind = "document",
        entity_id: str | None = None,
        tool_call_id: str | None = None,
        usage: object = None,
        visibility: Sequence[str] | None = None,
        expires: datetime | timedelta | str | None = None,
        **caller: Unpack[Caller],
    ) -> Evidence:
        """Keeps a text, a JSON value or a model's response as evidence, for the caller's role and `visibility`."""
        context = self._scopes.context(caller, entity_id)
        if kind not in get_args(EvidenceKind):
            raise InputError(f"`kind` is one of {', '.join(get_args(EvidenceKind))}.")
        used = read_usage(usage or (content if kind == "model_output" else None))
        link = {
            "source": source and self.runtime.redact(checked_name(source, "source")),
            "tool_call_id": tool_call_id and checked_name(tool_call_id, "tool_call_id"),
            "model": plain(getattr(content, "model", None)),
            "usage": used and asdict(used),
        }
        readers, ends = readers_and_expiry(self.runtime.settings, context.scope, visibility, expires)
        ingestion = Ingestion(kind, evidence_text(content, kind), context.entity or self._home, link, readers, ends)
        return await self.runtime.evidence.ingest(context.scope, ingestion)

    async def evidence(
        self, ref: Evidence | Ref | str, selector: str | None = None, **caller: Unpack[Caller]
    ) -> Evidence:
        """What a reference points at, with where it came from."""
        (named,) = refs_of([ref])
        (named,) = refs_of([(named.id, selector or named.selector)])
        scope = self._scopes.of(caller)
        return (await self.runtime.evidence.read(scope, [named]))[0]

    async def pipeline(
        self,
        steps: Steps,
        *,
        outputs: Sequence[str] | Mapping[str, str] | None = None,
        parallel: int | None = None,
        **caller: Unpack[Caller],
    ) -> PipelineRun:
        """Runs the steps. A step's failure is in the run's `outcomes`, and its `outputs` are never shortened."""
        context = self._scopes.for_call(caller, None)
        return await self.runtime.planner.pipeline(steps, context, outputs=outputs, parallel=parallel)

    async def script(self, code: str, *, timeout: float | None = None, **caller: Unpack[Caller]) -> ScriptRun:
        """Runs Python in the sandbox. Its failure is the run's `error`."""
        return await self.runtime.planner.script(code, self._scopes.for_call(caller, None), timeout=timeout)

    def plans(self, *, entity_id: str | None = None, **caller: Unpack[ToolCaller]) -> Plans:
        """The caller's plans: `create`, `get`, `recent`, `revise`, `run`, `hand_over` and `discard`."""
        return self.runtime.planner.plans(self._scopes.for_call(caller, entity_id))

    async def spar(
        self,
        question: str,
        draft: str = "",
        *,
        evidence: Sequence[object] = (),
        plan: str | None = None,
        entity_id: str | None = None,
        **caller: Unpack[ToolCaller],
    ) -> Spar:
        """Whether to answer now or learn more first. For an assembled turn there is `ctx.spar(draft)`."""
        context = self._scopes.for_call(caller, entity_id)
        return await self.runtime.planner.spar(question, context, draft=draft, evidence=evidence, plan=plan)

    async def handle(
        self,
        request: str,
        *,
        steps: Steps | None = None,
        constraints: Mapping[str, Any] | Sequence[str] | None = None,
        criteria: Sequence[Json | str] | None = None,
        read_only: bool = False,
        entity_id: str | None = None,
        **caller: Unpack[ToolCaller],
    ) -> Handled:
        """Spars, recalls, retrieves, plans and runs as the request's intent calls for, and then remembers."""
        context = replace(self._scopes.for_call(caller, entity_id), read_only=read_only)
        spec = {"steps": steps, "constraints": constraints, "criteria": criteria}
        return await handle(self.runtime, request, spec, context)

    def _turn(self, message: object, history: Iterable[object] | None, options: TurnOptions) -> TurnRequest:
        request = self._request([*read_messages(history), *read_said(message, "user")], options)
        return replace(request, may_prefill=message is None)

    def _request(self, messages: list[Json], options: TurnOptions) -> TurnRequest:
        system_prompt = options.get("system_prompt")
        if not isinstance(system_prompt, str | None):
            raise InputError("`system_prompt` is a text.")
        return TurnRequest(
            self._scopes.for_turn(options),
            messages,
            self.runtime.settings.system_prompt if system_prompt is None else system_prompt,
            options.get("budget"),
            texts_of(options.get("memory"), "memory"),
            texts_of(options.get("required_tools"), "required_tools"),
            refs_of(options.get("evidence")),
            options.get("sources") or (),
        )

    def _session(self, scope: Scope, session_id: str, entity_id: str | None = None) -> Session:
        entity = None if entity_id is None else checked_name(entity_id, "entity_id")
        return Session(scope, checked_name(session_id, "session_id"), entity, self._home)

    async def _existing(self, caller: Caller, session_id: str) -> Session:
        session = self._session(self._scopes.of(caller), session_id)
        return replace(session, scope=await self.runtime.conversations.holder(session.scope, session.id))

    async def _about(self, scope: Scope, refs: Refs, usage: object) -> Json:
        cited = refs_of(refs)
        # A reference that leads nowhere is refused now, not when it is followed.
        await self.runtime.evidence.read(scope, cited)
        used = read_usage(usage)
        return {"refs": cited, "usage": used and asdict(used)}


def config_at(path: Place | None, data_dir: Place | None) -> Config:
    return load_config(Path(path) if path else None, data_dir=Path(data_dir) if data_dir else None)


def _evidence_of(message: object) -> list[Ref]:
    items = message if isinstance(message, list | tuple) else [message]
    return [ref for item in items if isinstance(ref := getattr(item, "evidence", None), Ref)]

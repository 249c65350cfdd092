"""What `assemble` and `execute` give back, and their shapes for each provider."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from contextengine.calls.results.document import parts_of
from contextengine.core.blocks import Decision, Pack, Ref
from contextengine.core.errors import InputError
from contextengine.core.payloads import Json, compact
from contextengine.core.scope import Scope
from contextengine.models.messages import to_anthropic, to_langchain, to_openai
from contextengine.models.messages.additions import as_cards, as_one_list
from contextengine.models.messages.parts import LOAD, described, from_mcp, of_type, result_part, said, text_part
from contextengine.models.messages.prompt import Prompt
from contextengine.models.messages.reading import ToolCall, read_said
from contextengine.models.messages.values import plain
from contextengine.planning.sparring import Spar
from contextengine.sdk.turn.blocks import CALLER, CARD, HISTORY, MEMORY, MESSAGE, NAMES, SYSTEM, TOOL
from contextengine.sdk.turn.fitting import Fitted
from contextengine.sdk.turn.prefix_cache import SentPrefix
from contextengine.sdk.turn.request import TurnRequest

Api = Literal["chat", "responses"]

_RECENT = 20
_NO_OUTPUT = "The tool returned nothing."


@dataclass(frozen=True)
class ToolResult:
    """A tool's failure, and a call that was refused, are results too: the model can act on them."""

    call: ToolCall
    raw: Json
    """The MCP result, whole."""
    evidence: Ref | None = None

    @property
    def is_error(self) -> bool:
        return self.raw.get("isError") is True

    @property
    def text(self) -> str:
        return said(self._part["content"])

    def to_message(self) -> Any:
        """In the shape that the call came in."""
        shapes = {"anthropic": self.to_anthropic, "langchain": self.to_langchain}
        return shapes.get(self.call.shape, self.to_openai)()

    def to_anthropic(self) -> Json:
        """A `tool_result` block, for the content of the next user message."""
        return self._part

    def to_openai(self, api: Api | None = None) -> Json:
        """A `tool` message, or a `function_call_output` item if the call came from the Responses API."""
        responses = _is_responses(api) if api else self.call.shape == "responses"
        return to_openai.responses_result(self._part) if responses else to_openai.chat_result(self._part)

    def to_langchain(self) -> Any:
        """A ToolMessage."""
        return to_langchain.result(self._part, name=self.call.name)

    @property
    def _part(self) -> Json:
        parts = [plain(from_mcp(part)) for part in parts_of(self.raw)]
        parts = [part for part in parts if part["type"] != "text" or part["text"].strip()]
        if not said(parts) and (structured := self.raw.get("structuredContent")) is not None:
            parts.append(text_part(plain(compact(structured))))
        return result_part(self.call.id, parts or [text_part(_NO_OUTPUT)], is_error=self.is_error)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False, eq=False)
class AssembledContext:
    """One turn's prompt, and why it holds what it does. `system`, `messages` and `tools` have Anthropic's shape,
    with every tool in the list.
    """

    model: str | None
    unavailable: dict[str, str]
    """The servers whose tools could not be offered or cannot be called, and why."""
    _request: TurnRequest
    _fitted: Fitted
    _sent: SentPrefix
    _execute: Callable[[object], Awaitable[ToolResult]] = field(compare=False)
    _spar: Callable[..., Awaitable[Spar]] = field(compare=False)

    @property
    def id(self) -> str:
        """For `replay`."""
        return self._request.turn

    @property
    def scope(self) -> Scope:
        return self._request.context.scope

    @property
    def system(self) -> str:
        return self._fitted.prompt.system

    @property
    def tools(self) -> list[Json]:
        return deepcopy(as_one_list(self._fitted.prompt).tools)

    @property
    def messages(self) -> list[Json]:
        messages: list[Json] = to_anthropic.request(as_one_list(self._fitted.prompt), cache=False)["messages"]
        for message in messages:
            if [part["type"] for part in message["content"]] == ["text"]:
                message["content"] = said(message["content"])
        return messages

    @property
    def pack(self) -> Pack:
        return self._fitted.pack

    @property
    def decisions(self) -> tuple[Decision, ...]:
        return self.pack.decisions

    @property
    def budget(self) -> int:
        """What the prompt could have: the budget less `reserved_output`."""
        return self._fitted.room

    @cached_property
    def tokens(self) -> dict[str, int]:
        """By kind of block. `framing` is what the rendered prompt takes beyond its blocks."""
        totals = Counter(dict.fromkeys((SYSTEM, "tools", MEMORY, HISTORY, MESSAGE), 0))
        for block, form in self.pack.chosen:
            totals["tools" if block.kind in (TOOL, CALLER) else block.kind] += form.tokens
        return {**totals, "framing": max(self._fitted.tokens - self.pack.tokens, 0)}

    @property
    def total_tokens(self) -> int:
        return sum(self.tokens.values())

    @property
    def refs(self) -> list[Ref]:
        """The stored records that the prompt draws on."""
        return list(dict.fromkeys(ref for block, _ in self.pack.chosen for ref in block.refs))

    def explain(self) -> str:
        """A line for each block: what became of it, its tokens, and why."""
        lines = [
            f"{line} ({d.block.kind}): {d.reason}" for line, d in zip(self.pack.explain(), self.decisions, strict=True)
        ]
        if change := self._fitted.change:
            lines.append(f"The prompt does not start with all of the last one: {change}.")
        for load in of_type(LOAD, self._fitted.prompt.messages[-1:]):
            lines += [f"{name} has to be called by name, so for OpenAI it changes the list" for name in load["by_name"]]
        why = "Claude binds it to the prompt before it, which is not known to be the same"
        lines += [f"drop the thinking of history-{place}: {why}" for place in self._fitted.rendered.unbound]
        lines += [f"unavailable {name}: {why}" for name, why in self.unavailable.items()]
        return "\n".join([f"{self.total_tokens:,} of {self.budget:,} tokens ({self._fitted.tokenizer})", *lines])

    async def execute(self, call: object) -> ToolResult:
        """Runs a tool call in this turn's scope."""
        return await self._execute(call)

    async def spar(self, draft: object = None, *, evidence: Sequence[object] = (), plan: str | None = None) -> Spar:
        """Before the answer goes out: does the draft hold against memory, the plan, and what this prompt shows?"""
        return await self._spar(**self._sparring(draft, evidence=evidence, plan=plan))

    def _sparring(self, draft: object, *, evidence: Sequence[object] = (), plan: str | None = None) -> Json:
        request, unsaid = self._request, (TOOL, CALLER, CARD, NAMES, MESSAGE, HISTORY)
        earlier = [described(exchange.messages) for exchange in request.exchanges[: request.current]]
        results = [described(exchange.results) for exchange in request.exchanges[request.current :] if exchange.results]
        shown = [form.text for block, form in self.pack.chosen if block.kind not in unsaid]
        return {
            "question": request.query or "(no text)",
            "context": request.context,
            "draft": said(part for message in read_said(draft, "assistant") for part in message["content"]),
            "evidence": [*results, *evidence],
            "plan": plan,
            "background": [*shown, *earlier[-_RECENT:]],
        }

    def to_anthropic(self, *, cache: bool = True) -> Json:
        """The arguments of `messages.create`, less `max_tokens`."""
        return self._for_model(
            to_anthropic.request(to_anthropic.for_model(self._fitted.prompt, self.model), cache=cache)
        )

    def to_openai(self, api: Api = "chat") -> Json:
        """The arguments of `chat.completions.create` or `responses.create`."""
        shape = to_openai.responses_request if _is_responses(api) else to_openai.chat_request
        return self._for_model(shape(self._fitted.prompt))

    def to_langchain(self) -> list[Any]:
        """The messages, the system prompt first. `bind_tools` takes `tools` as they are."""
        return to_langchain.messages(as_one_list(self._fitted.prompt))

    @property
    def _with_cards(self) -> Prompt:
        """For an adapter, which does not know the provider."""
        return as_cards(self._fitted.prompt)

    def _for_model(self, request: Json) -> Json:
        return {"model": self.model, **request} if self.model else request

    def __repr__(self) -> str:
        return f"AssembledContext(id={self.id!r}, tokens={self.tokens})"


def _is_responses(api: str) -> bool:
    if api not in ("chat", "responses"):
        raise InputError('`api` is "chat" or "responses".')
    return api == "responses"

"""Holds every result to `result_budget`."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from contextengine.calls.results.document import Document, joined_text, parts_of, text_of
from contextengine.calls.results.json_outline import is_within
from contextengine.calls.results.preview import preview
from contextengine.config.settings import DEFAULT_RESULT_BUDGET, Settings
from contextengine.core.background import repeat
from contextengine.core.blocks import Block, Decision, Form, Pack
from contextengine.core.context import CallContext
from contextengine.core.errors import StoreError
from contextengine.core.payloads import Json, as_object, compact
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.tools import BUILTIN_SERVER, Tool, Toolset, Wrapper
from contextengine.core.trace import record_pack, record_tokens, span
from contextengine.models.tokens import Tokenizers
from contextengine.packing.forms import clip
from contextengine.store.results import ResultStore
from contextengine.store.tombstones import under_way

log = logging.getLogger(__name__)

READER = "ce_result"
_BYTES_A_TOKEN = 4
_SAMPLES = 50
_SAMPLE_CHARACTERS = 2000
_EXPIRY_SECONDS = 600.0

_whole: ContextVar[bool] = ContextVar("whole_results", default=False)


@contextmanager
def whole_results() -> Iterator[None]:
    """Calls made inside give their whole result, for a caller that passes it on to something other than the model."""
    token = _whole.set(True)
    try:
        yield
    finally:
        _whole.reset(token)


class Results:
    """Measures results, stores the large ones, and makes their previews."""

    def __init__(self, settings: Settings, store: ResultStore, tokenizers: Tokenizers) -> None:
        self.settings = settings
        self.tokenizers = tokenizers
        self._store = store

    @property
    def budget(self) -> int:
        """For the call that is running. 0 is none."""
        return 0 if _whole.get() else self.settings.result_budget

    async def keep(self, document: Document, scope: Scope) -> str:
        """Stores it for `ce_result`, and returns its id."""
        id, settings = f"r{secrets.token_hex(5)}", self.settings
        await self._store.put(
            id, scope, document.text, document.structured, settings.result_ttl, settings.result_max_bytes
        )
        return id

    async def find(self, id: str, scope: Scope) -> Document | None:
        stored = await self._store.get(id, scope, self.settings.result_ttl)
        return Document(*stored) if stored else None

    async def still_stored(self, ids: Sequence[str], scope: Scope) -> list[str]:
        return await self._store.existing(ids, scope, self.settings.result_ttl)

    async def keep_expiring(self) -> None:
        settings = self.settings
        await repeat(
            lambda: self._store.expire(settings.result_ttl, settings.result_max_bytes),
            lambda: max(min(settings.result_ttl, _EXPIRY_SECONDS), 1.0),
        )

    async def within_budget(self, result: Json, scope: Scope, need: str = "") -> Json:
        """Holds a call's result to `result_budget`. A small one is let through without counting its tokens."""
        budget = self.budget
        text, value = joined_text(result), result.get("structuredContent")
        room = budget or DEFAULT_RESULT_BUDGET
        small = len(text) <= room and (value is None or is_within(value, room))
        if small or not budget:
            size = _bytes(text, value) if small else await asyncio.to_thread(_bytes, text, value)
            if not budget or size <= budget:  # no token is shorter than a byte
                record_tokens("results", -(-size // _BYTES_A_TOKEN))
                return result
        result, tokens = await self.fitted(result, budget, scope, need)
        record_tokens("results", tokens)
        return result

    async def fitted(self, result: Json, budget: int, scope: Scope, need: str = "") -> tuple[Json, int]:
        """The result or, if it is over this budget, its preview once it is stored; and the tokens of either.

        `need` is the user's request, if it is known. The preview shows the passages that match it.
        """
        tokenizer = await self.tokenizers.ready()
        text, value = joined_text(result), result.get("structuredContent")
        with span("budget", tokenizer=tokenizer.name) as step:
            tokens = await asyncio.to_thread(
                lambda: sum(_measure(part, budget, tokenizer.count) for part in _as_shown(text, value))
            )
            if tokens > budget:
                step.attributes["original_tokens"] = tokens
                result, tokens = await self._shorten(result, tokens, budget, scope, tokenizer.count, need)
            step.attributes["result_tokens"] = tokens
            return result, tokens

    async def _shorten(
        self, result: Json, tokens: int, budget: int, scope: Scope, count: Callable[[str], int], need: str
    ) -> tuple[Json, int]:
        document = await asyncio.to_thread(Document.of, result)
        about: Json = {"tokens": tokens, "chars": len(document.text), "lines": document.lines}
        try:
            about = {"id": await self.keep(document, scope), **about}
        except StoreError as error:
            log.warning("A large result could not be stored: %s", error)
            about["error"] = str(error)
        text = await asyncio.to_thread(
            lambda: preview(document, _headings(result, document, about), budget, count, need)
        )
        shown = Form("preview", text, await asyncio.to_thread(count, text))
        block = Block(about.get("id", "result"), "results", (Form("full", "", tokens), shown))
        record_pack(Pack(budget, (Decision(block, shown, f"in full it needs {tokens:,} tokens of {budget:,}"),)))
        return _replaced(result, text, about), shown.tokens


class Budgeted(Wrapper):
    """Replaces a result that is over the budget with its preview."""

    def __init__(self, inner: Toolset, results: Results) -> None:
        super().__init__(inner)
        self._results = results

    def list(self) -> Sequence[Tool]:
        tools = self.inner.list()
        return [_without_output_schema(tool) for tool in tools] if self._results.settings.result_budget else tools

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        with under_way():
            result = await self.inner.call(tool, arguments, context)
            if not is_final(result) or _whole.get() or (tool.original == READER and tool.server == BUILTIN_SERVER):
                return result
            shown = await self._results.within_budget(result, context.scope, context.connection.prompt)
        if context.connection.conversation is not None and (id := stored_id(shown)):
            context.connection.note_made(id, f"{tool.name} {_brief(arguments)}".rstrip())
        return shown


def stored_id(result: Json) -> str | None:
    """The id under which a shortened result is stored whole."""
    id = as_object(as_object(result.get("_meta")).get("contextengine/result")).get("id")
    return id if isinstance(id, str) else None


def _brief(arguments: Json) -> str:
    short = {name: value for name, value in arguments.items() if is_within(value, 200)}
    return clip(redact(compact(short)), 120) if short else ""


def is_final(result: Json) -> bool:
    """It is neither a question to the client nor a task's handle."""
    return result.get("resultType", "complete") == "complete" and ("task" not in result or bool(parts_of(result)))


def _without_output_schema(tool: Tool) -> Tool:
    """A listed `outputSchema` promises `structuredContent`, and clients reject a result that has none."""
    if "outputSchema" not in tool.definition:
        return tool
    definition = dict(tool.definition)
    return replace(tool, output_schema=definition.pop("outputSchema"), definition=definition)


def _as_shown(text: str, structured: object) -> list[str]:
    return [text] if structured is None else [text, compact(structured)]


def _bytes(text: str, structured: object) -> int:
    return sum(len(part.encode("utf-8", "surrogatepass")) for part in _as_shown(text, structured))


def _measure(text: str, budget: int, count: Callable[[str], int]) -> int:
    """Exact, unless samples from all over the text show that it is far over the budget."""
    if len(text) > 2 * _SAMPLES * _SAMPLE_CHARACTERS:
        stride = len(text) // _SAMPLES
        sampled = sum(count(text[n * stride : n * stride + _SAMPLE_CHARACTERS]) for n in range(_SAMPLES))
        if (estimate := sampled * stride // _SAMPLE_CHARACTERS) > 4 * budget:
            return estimate
    return count(text)


def _headings(result: Json, document: Document, about: Json) -> list[str]:
    size = f"about {about['tokens']:,} tokens, {about['lines']:,} line(s), {about['chars']:,} characters"
    if "id" not in about:
        lost = "was not stored, so the rest cannot be read. Ask the tool for less."
        return [f"[Shortened from {size}. It {lost} {about['error']}]", f"[Shortened. It {lost}]", "[Cut; not stored]"]
    is_json = any(section.value is not None for section in document.sections)
    selectors = ("a JSONPath, " if is_json else "") + "lines:A-B, chars:A-B or re:PATTERN"
    resources = [as_object(part["resource"]) for part in parts_of(result) if text_of(part) and part["type"] != "text"]
    held = clip(", ".join(str(resource.get("uri")) for resource in resources), 300)
    more = f'ce_result with id "{about["id"]}"'
    return [
        f"[Shortened from {size}{f', with the text of {held}' if held else ''}. Below are its shape and what stands "
        f"out. For more, call {more} and `query` (words) or `select` ({selectors}).]",
        f"[Shortened from {about['lines']:,} line(s). For more: {more} and query or select.]",
        f"[Cut: ce_result id {about['id']}]",
    ]


def _replaced(result: Json, text: str, about: Json) -> Json:
    """The preview takes the place of the first text. `structuredContent` goes, or clients would show it instead."""
    parts = parts_of(result)
    content = [part for part in parts if text_of(part) is None]
    place, first = next(((n, part) for n, part in enumerate(parts) if text_of(part) is not None), (0, {}))
    kept = {key: value for key, value in first.items() if key != "resource"}
    content.insert(place, {**kept, "type": "text", "text": text})
    meta = {**as_object(result.get("_meta")), "contextengine/result": about}
    return {**{k: value for k, value in result.items() if k != "structuredContent"}, "content": content, "_meta": meta}

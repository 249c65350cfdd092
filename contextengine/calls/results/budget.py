"""Holds every result to `result_budget`."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple, TypeVar

from contextengine.calls.results.document import Document, joined_text, only_repeats, parts_of, text_of
from contextengine.calls.results.json_outline import is_within
from contextengine.config.clients import UNKNOWN, Profile, profile_of
from contextengine.config.settings import DEFAULT_RESULT_BUDGET, Settings
from contextengine.core.background import in_stoppable_thread, repeat
from contextengine.core.blocks import Block, Decision, Form, Pack
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import CallRefused, StoreError
from contextengine.core.payloads import Json, as_object, compact
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.tools import BUILTIN_SERVER, Tool, Toolset, Wrapper, rule_for
from contextengine.core.trace import record_pack, record_tokens, span
from contextengine.models.tokens import Tokenizers
from contextengine.packing.forms import clip, ends
from contextengine.store.results import ResultStore
from contextengine.store.tombstones import under_way

log = logging.getLogger(__name__)

READER = "ce_result"
_BYTES_A_TOKEN = 4
_SAMPLES = 50
_SAMPLE_CHARACTERS = 2000
_EXPIRY_SECONDS = 600.0

_SMALL_PREVIEW = 1850  # a preview may fill a budget up to this, and 45% of a larger one
_LARGE_RESULT = 500_000  # characters
_LARGE_AT_ONCE = 2
_NEED_CHARACTERS = 4000
_OWN_LIMIT = "anthropic/maxResultSizeChars"
_MOST_OWN_LIMIT = 500_000  # as in Claude Code

T = TypeVar("T")

_whole: ContextVar[bool] = ContextVar("whole_results", default=False)


@contextmanager
def whole_results() -> Iterator[None]:
    """Calls made inside give their whole result, for a caller that passes it on to something other than the model."""
    token = _whole.set(True)
    try:
        yield
    finally:
        _whole.reset(token)


def for_a_program() -> bool:
    """Whether the running call is inside `whole_results`."""
    return _whole.get()


class Readership(NamedTuple):
    """Who will read a result, and what for."""

    client: Profile = UNKNOWN
    need: str = ""
    """The latest prompt or route, and the call's arguments."""


_ANYONE = Readership()


class Results:
    """Measures results, stores the large ones, and makes their previews."""

    def __init__(self, settings: Settings, store: ResultStore, tokenizers: Tokenizers) -> None:
        self.settings = settings
        self.tokenizers = tokenizers
        self._store = store
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)

    @property
    def budget(self) -> int:
        """For the call that is running. 0 is none."""
        return 0 if _whole.get() else self.settings.result_budget

    async def keep(self, document: Document, scope: Scope, *, wait: bool = True) -> str:
        """Stores it for `ce_result`, and returns its id. `wait` is for the database's lock."""
        id, settings = f"r{secrets.token_hex(5)}", self.settings
        stored = {id: (document.text, document.structured)}
        await self._store.put(stored, scope, settings.result_ttl, settings.result_max_bytes, wait=wait)
        return id

    async def keep_as(self, texts: Mapping[str, Callable[[], str]], scope: Scope) -> None:
        """Stores texts under ids of the caller's. One that is still stored is not made again."""
        if missing := texts.keys() - set(await self.still_stored(list(texts), scope)):
            made = await asyncio.to_thread(lambda: {id: (texts[id](), None) for id in missing})
            await self._store.put(made, scope, self.settings.result_ttl, self.settings.result_max_bytes)

    async def find(self, id: str, scope: Scope) -> Document | None:
        stored = await self._store.get(id, scope, self.settings.result_ttl)
        return Document(*stored) if stored else None

    async def named(self, given: str, scope: Scope) -> tuple[str, Document]:
        """The id and the result, for an id as a model has written it."""
        id = given.strip(" \n\"'`")
        if (document := await self.find(id, scope)) is None:
            raise CallRefused("No stored result has this id. It may have expired: call the original tool again.")
        return id, document

    async def work_on(self, characters: int, work: Callable[[], T]) -> T:
        """Runs work on a result of this size so that it can be cancelled. Only large ones wait for one another."""
        async with self._large if characters > _LARGE_RESULT else nullcontext():
            return await in_stoppable_thread(work)

    async def still_stored(self, ids: Sequence[str], scope: Scope) -> list[str]:
        return await self._store.existing(ids, scope, self.settings.result_ttl)

    async def keep_expiring(self) -> None:
        settings = self.settings
        await repeat(
            lambda: self._store.expire(settings.result_ttl, settings.result_max_bytes),
            lambda: max(min(settings.result_ttl, _EXPIRY_SECONDS), 1.0),
        )

    def budget_for(self, client: Profile) -> int:
        """For a tool that has no budget of its own."""
        return 0 if client.gets_whole_results and not self.settings.was_written("result_budget") else self.budget

    async def within_budget(self, result: Json, budget: int, scope: Scope, readers: Callable[[], Readership]) -> Json:
        """Holds a call's result to the budget, unless that is 0. A small one is let through without being counted."""
        text, value = joined_text(result), result.get("structuredContent")
        room = budget or DEFAULT_RESULT_BUDGET
        small = len(text) <= room and (value is None or is_within(value, room))
        if small or not budget:
            size = _bytes(text, value) if small else await asyncio.to_thread(_bytes, text, value)
            if not budget or size <= budget:  # no token is shorter than a byte
                record_tokens("results", -(-size // _BYTES_A_TOKEN))
                return result
        result, tokens = await self.fitted(result, budget, scope, readers())
        record_tokens("results", tokens)
        return result

    async def fitted(self, result: Json, budget: int, scope: Scope, readers: Readership = _ANYONE) -> tuple[Json, int]:
        """The result or, if it is over this budget, its preview once it is stored; and the tokens of either."""
        tokenizer = await self.tokenizers.ready()

        def measure() -> tuple[int, int]:
            shown = _as_shown(result, readers.client)
            return sum(_measure(part, budget, tokenizer.count) for part in shown), sum(map(len, shown))

        with span("budget", tokenizer=tokenizer.name) as step:
            tokens, characters = await self.work_on(0, measure)
            if tokens > budget:
                step.attributes.update(original_tokens=tokens, original_characters=characters)
                # Where the client would show only a short note, a long preview costs more than the reads that it saves.
                is_filed = characters > readers.client.inline_characters
                room = min(budget, _SMALL_PREVIEW if is_filed else max(_SMALL_PREVIEW, budget * 9 // 20))
                about: Json = {"tokens": tokens}
                text = await self._preview(result, about, characters, room, scope, tokenizer.count, readers.need)
                shown = Form("preview", text, await asyncio.to_thread(tokenizer.count, text))
                block = Block(about.get("id", "result"), "results", (Form("full", "", tokens), shown))
                why = f"in full it needs {tokens:,} tokens of {budget:,}"
                record_pack(Pack(budget, (Decision(block, shown, why),)))
                result, tokens = _replaced(result, text, about), shown.tokens
            step.attributes["result_tokens"] = tokens
            return result, tokens

    async def _preview(
        self, result: Json, about: Json, size: int, room: int, scope: Scope, count: Callable[[str], int], need: str
    ) -> str:
        """Stores the result, and adds its size and id to `about`."""
        document = await self.work_on(size, lambda: Document.of(result))
        about |= {"chars": len(document.text), "lines": document.lines}
        try:
            about["id"] = await self.keep(document, scope, wait=False)
        except StoreError as error:
            log.warning("A large result could not be stored: %s", error)
            about["error"] = str(error)

        def write() -> str:
            from contextengine.calls.results.previews.preview import preview  # brings in numpy

            headings = _headings(result, document, about)
            try:
                return preview(document, headings, room, count, need)
            except Exception:  # the tool has run, and its result is stored
                log.exception("A preview could not be made")
                return headings[-1]

        return await self.work_on(size, write)


class Budgeted(Wrapper):
    """Replaces a result that is over the budget with its preview. `budgets` are a server's own, by tool."""

    def __init__(self, inner: Toolset, results: Results, budgets: Mapping[str, int] | None = None) -> None:
        super().__init__(inner)
        self._results = results
        self._budgets = budgets or {}

    def list(self) -> Sequence[Tool]:
        def is_budgeted(tool: Tool) -> bool:
            own = rule_for(tool, self._budgets)
            return bool(self._results.settings.result_budget if own is None else own)

        return [_without_output_schema(tool) if is_budgeted(tool) else tool for tool in self.inner.list()]

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        connection = context.connection
        with under_way():
            result = await self.inner.call(tool, arguments, context)
            if not is_final(result) or _whole.get() or (tool.original == READER and tool.server == BUILTIN_SERVER):
                return result
            client, budget = profile_of(connection), rule_for(tool, self._budgets)
            if budget is None:
                budget = 0 if _is_within_its_own_limit(result, tool) else self._results.budget_for(client)
            shown = await self._results.within_budget(
                result, budget, context.scope, lambda: Readership(client, _need(connection, arguments))
            )
        if connection.conversation is not None and (id := stored_id(shown)):
            connection.note_made(id, f"{tool.name} {_brief(arguments)}".rstrip())
        return shown


def _is_within_its_own_limit(result: Json, tool: Tool) -> bool:
    """A tool may ask for its results to be shown whole up to a size."""
    if not isinstance(limit := tool.meta.get(_OWN_LIMIT), int | float) or not limit > 0:
        return False
    limit = int(min(limit, _MOST_OWN_LIMIT))
    return len(joined_text(result)) <= limit and is_within(result.get("structuredContent"), limit)


def _need(connection: Connection, arguments: Json) -> str:
    values = (value for value in arguments.values() if is_within(value, 500))
    asked = " ".join(value if isinstance(value, str) else compact(value) for value in values)
    return ends(f"{connection.prompt}\n{connection.route_query}\n{asked}", _NEED_CHARACTERS)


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


def _as_shown(result: Json, client: Profile) -> list[str]:
    """The texts that the client gives its model. Where that is not known, all that do not repeat another."""
    text, structured = joined_text(result), result.get("structuredContent")
    if structured is not None and (client.shows == "structured" or not text):
        return [compact(structured)]
    if structured is None or client.shows == "text" or only_repeats(structured, result):
        return [text]
    return [text, compact(structured)]


def _bytes(text: str, structured: object) -> int:
    return len((text if structured is None else text + compact(structured)).encode("utf-8", "surrogatepass"))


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
    is_data = document.holds_data
    selectors = ("a JSONPath, " if is_data else "") + "lines:A-B, chars:A-B or re:PATTERN"
    resources = [as_object(part["resource"]) for part in parts_of(result) if text_of(part) and part["type"] != "text"]
    held = clip(", ".join(str(resource.get("uri")) for resource in resources), 300)
    more = f'ce_result with id "{about["id"]}"'
    return [
        f"[Shortened from {size}{f', with the text of {held}' if held else ''}. For more, call {more} and `query` "
        f"(words) or `select` ({selectors}). To count or join, `await result(id)` in ce_script gives all of it.]",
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

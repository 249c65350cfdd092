"""Tells the model what ran. That part of an answer is never given up for the outputs."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from contextengine.calls.results.budget import Results
from contextengine.calls.results.document import Document
from contextengine.calls.results.preview import preview
from contextengine.core.errors import StoreError
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.core.tools import text_result
from contextengine.packing.forms import clip
from contextengine.planning.executor import Outcome
from contextengine.planning.references import as_text
from contextengine.planning.steps import Step

ERROR_CHARACTERS = 600
_LEAST_PREVIEW = 40


async def kept(results: Results, value: Any, scope: Scope) -> str | None:
    """Its id for `ce_result`. A full store must not cost the caller the news of what ran."""
    try:
        return await results.keep(Document(await asyncio.to_thread(as_text, value)), scope)
    except StoreError:
        return None


async def answer(results: Results, scope: Scope, head: str, body: str, *, shorten: bool = True, **meta: Any) -> Json:
    """The head whole, and as much of the body as the result budget then allows."""
    budget = results.budget
    if shorten and budget and body and 4 * (len(head) + len(body)) > budget:
        count = (await results.tokenizers.ready()).count
        room = budget - await asyncio.to_thread(count, f"{head}\n") - 2
        if len(body) > 20 * budget or await asyncio.to_thread(count, body) > room >= _LEAST_PREVIEW:
            id = await kept(results, body, scope)
            more = f'For more, call ce_result with id "{id}" and `query` or `select`.' if id else "The rest is lost."
            headings = [f"[Shortened from {len(body):,} characters. {more}]", f"[Cut: ce_result id {id}]"]
            body = await asyncio.to_thread(preview, Document(body), headings, max(room, _LEAST_PREVIEW), count)
            meta |= {"result": {"id": id}} if id else {}
    result = text_result(head, **meta)
    if body:
        result["content"].append({"type": "text", "text": body})
    return result


def told(step: Step, outcome: Outcome) -> str:
    """What became of a step, after its id and tool."""
    words: str = outcome.status
    if step.for_each is not None and outcome.calls and outcome.status in ("ok", "failed"):
        ran = [index for index, call in enumerate(outcome.calls) if call in outcome.values]
        failed = [index for index, call in enumerate(outcome.calls) if call not in outcome.values]
        partly = f" for items {ranges(failed)} (from 0) and ran for {ranges(ran) or 'none'}"
        words += partly if failed else f", {len(ran)} call(s)"
    if outcome.unsure:
        words += ", but may have had an effect"
    return f"{words}: {clip(outcome.error, ERROR_CHARACTERS)}" if outcome.error else words


def ranges(numbers: Sequence[int]) -> str:
    runs: Iterable[list[int]] = (
        [number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    )
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)

"""The answer to a pipeline, script or plan: what ran, which is never cut, and the outputs that were asked for."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from contextengine.calls.results.budget import Results, stored_id
from contextengine.calls.results.document import Document
from contextengine.core.errors import CallRefused, StoreError
from contextengine.core.payloads import Json, compact
from contextengine.core.scope import Scope
from contextengine.core.tools import result_text, text_result
from contextengine.packing.forms import clip
from contextengine.planning.executor import Outcome
from contextengine.planning.references import as_template, as_text, filled, references
from contextengine.planning.steps import Step, from_text, listed, names_in

ERROR_CHARACTERS = 600
_LEAST_PREVIEW = 40


def _named(given: Any) -> Any:
    given = from_text(given)
    named = given if isinstance(given, dict) else {str(text).strip("${} "): text for text in listed(given)}
    return {name: as_template(text) if isinstance(text, str) else text for name, text in named.items()}


Outputs = Annotated[Json, BeforeValidator(_named), WithJsonSchema({"type": "array", "items": {"type": "string"}})]


def wanted(asked: Json | None, needs: Mapping[str, Sequence[str]]) -> Json:
    """By default, the outputs that no other step uses."""
    if asked is None:
        used = {name for needed in needs.values() for name in needed}
        return {id: as_template(id) for id in needs if id not in used}
    names_in(list(asked.values()), list(needs), "`outputs`")
    return asked


def collected(asked: Json, steps: Sequence[Step], outcomes: Mapping[str, Outcome]) -> tuple[Json, list[str]]:
    """The outputs that there are, and why a path gave none. A mapped step that partly failed has null there."""
    values = {s.id: outcomes[s.id].output(s) for s in steps if outcomes[s.id].status == "ok" or outcomes[s.id].values}
    found, problems = {}, []
    for name, template in asked.items():
        if all(reference.name in values for reference in references(template, outcomes)):
            try:
                found[name] = filled(template, values)
            except CallRefused as refusal:
                problems.append(f"No output: {refusal}")
    return found, problems


def rendered(asked: Json, found: Json) -> str:
    """A sole output stands bare, which spares a text its escapes."""
    if not found:
        return ""
    return as_text(*found.values()) if len(asked) == 1 else compact(found)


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
        if room >= _LEAST_PREVIEW or len(body) > 20 * budget:
            shown, _ = await results.fitted(text_result(body), max(room, _LEAST_PREVIEW), scope)
            body = result_text(shown)
            if id := stored_id(shown):
                meta["result"] = {"id": id}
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

"""`ce_result`."""

from typing import TYPE_CHECKING

from cachetools import TTLCache
from pydantic import Field

from contextengine.calls.builtin import Arguments, Builtin
from contextengine.calls.results.budget import READER, Results, for_a_program
from contextengine.config.settings import DEFAULT_RESULT_BUDGET
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json
from contextengine.core.tools import text_result
from contextengine.core.trace import record_tokens

if TYPE_CHECKING:
    from contextengine.calls.results.searching import Matches

_MATCHES_KEPT = 1000  # for the next pages
_UNLIMITED = 10**9


class ResultArguments(Arguments):
    id: str = Field(max_length=200)
    query: str = Field("", max_length=2000)
    select: str = Field("", description="lines:A-B, chars:A-B, $.jsonpath or re:regex")
    context: int | None = Field(None, ge=0, le=100, description="Lines around a match")
    offset: int = Field(0, ge=0, le=10**12)


def result_tool(results: Results) -> Builtin:
    searches: TTLCache[tuple[str, str], Matches] = TTLCache(8, 300)

    async def run(given: ResultArguments, context: CallContext) -> Json:
        query, selector = given.query.strip(), given.select if given.select.strip() else ""
        if query and selector:
            raise CallRefused("Give `query` or `select`, not both.")
        id, document = await results.named(given.id, context.scope)
        count, whole = (await results.tokenizers.ready()).count, for_a_program()
        matches = searches.get((id, query))

        def read() -> tuple[Json, int]:
            nonlocal matches
            # These bring in numpy and the JSONPath and regex libraries.
            from contextengine.calls.results.reading import QUERY_PAGE, Reader
            from contextengine.calls.results.searching import search

            budget = results.settings.result_budget or DEFAULT_RESULT_BUDGET
            size, measure = (_UNLIMITED, len) if whole else (QUERY_PAGE, count)
            reader = Reader(document, _UNLIMITED if whole else budget, measure, given.context)
            if query:
                if matches is None or len(matches.passages) < min(given.offset + size, matches.total):
                    matches = search(document, query, given.offset + max(size, _MATCHES_KEPT))
                answer = reader.found(matches, given.offset, size)
            else:
                answer = reader.select(selector or "lines:1-", given.offset)
            asked = given.model_dump(include={"query", "select", "context"}, exclude_defaults=True)
            about: Json = {"id": id, **({"next": {"id": id, **asked, **answer.next}} if answer.next else {})}
            # The note is a part of its own, so that the first holds nothing but what was asked for.
            result = text_result(answer.note, result=about | ({} if answer.total is None else {"total": answer.total}))
            if answer.body:
                result["content"].insert(0, {"type": "text", "text": answer.body})
            return result, 0 if whole else count(answer.body) + count(answer.note)

        result, tokens = await results.work_on(len(document.text), read)
        if matches and len(matches.passages) <= 2 * _MATCHES_KEPT:
            searches[id, query] = matches
        record_tokens("results", tokens)
        return result

    description = "Read more of a shortened result, by query (words) or select."
    return Builtin(READER, description, ResultArguments, run, "reads", listed=True)

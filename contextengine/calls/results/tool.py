"""`ce_result`."""

import asyncio

from pydantic import Field

from contextengine.calls.builtin import Arguments, Builtin
from contextengine.calls.results.budget import READER, Results
from contextengine.config.settings import DEFAULT_RESULT_BUDGET
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json
from contextengine.core.tools import text_result
from contextengine.core.trace import record_tokens


class ResultArguments(Arguments):
    id: str = Field(max_length=200)
    query: str = Field("", max_length=2000)
    select: str = Field("", description="lines:A-B, chars:A-B (from 1), $.jsonpath or re:regex")
    offset: int = Field(0, ge=0, le=10**12)


def result_tool(results: Results) -> Builtin:
    async def run(given: ResultArguments, context: CallContext) -> Json:
        query, selector = given.query.strip(), given.select if given.select.strip() else ""
        if query and selector:
            raise CallRefused("Give `query` or `select`, not both.")
        id = given.id.strip(" \n\"'`")
        document = await results.find(id, context.scope)
        if document is None:
            raise CallRefused("No stored result has this id. It may have expired: call the original tool again.")
        count = (await results.tokenizers.ready()).count

        def read() -> tuple[Json, int]:
            from contextengine.calls.results.reading import Reader  # brings in the JSONPath and regex libraries

            reader = Reader(document, results.settings.result_budget or DEFAULT_RESULT_BUDGET, count)
            answer = reader.query(query, given.offset) if query else reader.select(selector or "lines:1-", given.offset)
            asked = {"query": query} if query else {"select": selector}
            onward = {"next": {"id": id, **asked, **answer.next}} if answer.next else {}
            # The note is a part of its own, so that the first holds nothing but what was asked for.
            result = text_result(answer.note, result={"id": id, **onward})
            if answer.body:
                result["content"].insert(0, {"type": "text", "text": answer.body})
            return result, count(answer.body) + count(answer.note)

        result, tokens = await asyncio.to_thread(read)
        record_tokens("results", tokens)
        return result

    description = "Read more of a shortened result: search it with query (words) or cut it with select."
    return Builtin(READER, description, ResultArguments, run, "reads", listed=True)

"""What the cache, retries and fallbacks have to know of a tool and of how its call ended."""

from contextengine.calls.results.document import parts_of, text_of
from contextengine.core.context import CallContext
from contextengine.core.errors import ContextEngineError, ServerUnavailable
from contextengine.core.payloads import Json, as_object
from contextengine.core.tools import Tool

_SCHEMA_HINT = " must match this schema: "


def hint(tool: Tool, name: str) -> object:
    return as_object(tool.definition.get("annotations")).get(name)


def repeatable(tool: Tool) -> bool:
    return tool.read_only or hint(tool, "idempotentHint") is True


def is_plain(context: CallContext) -> bool:
    """Whether it is an ordinary call. One that starts a task or answers a question is never cached or repeated."""
    return not context.extra.keys() & {"task", "requestState", "inputResponses"}


def is_servers_failure(result: Json) -> bool:
    """An error that the caller's arguments did not cause. To those, `SchemaOnError` has added the schema."""
    return result.get("isError") is True and without_schema_hint(result) is result


def without_schema_hint(result: Json) -> Json:
    parts = parts_of(result)
    return {**result, "content": parts[:-1]} if parts and _SCHEMA_HINT in (text_of(parts[-1]) or "")[:100] else result


def may_have_run(error: ContextEngineError) -> bool:
    return isinstance(error, ServerUnavailable) and "\nNothing ran." not in str(error)

"""Puts what a server says into the terms of the client's revision of the protocol.

Every revision lets an object have unknown fields, so those stay. What changes is what a client would refuse to parse.
"""

import secrets
from typing import Any

from contextengine.core import protocol
from contextengine.core.errors import RpcError
from contextengine.core.payloads import Json, as_object, compact

# The first revision with each feature. Revisions are dates, so they compare as text.
AUDIO = COMPLETIONS = "2025-03-26"
LINKS = STRUCTURED_CONTENT = NO_BATCHES = "2025-06-18"
TASKS = URL_QUESTIONS = RICH_FORMS = RICH_SAMPLING = "2025-11-25"

_CONTENT_TYPES = {"text": "", "image": "", "resource": "", "audio": AUDIO, "resource_link": LINKS}
_UNASSIGNED_CODES = range(-32099, protocol.UNSUPPORTED_VERSION)  # the stateless era keeps these for itself


def negotiated(asked: object) -> str:
    """The handshake revision to speak with a client that asked for this one."""
    return str(asked) if asked in protocol.HANDSHAKE_VERSIONS else protocol.HANDSHAKE_VERSIONS[-1]


def result_for(version: str, method: str, result: Json) -> Json:
    """A result for a handshake client."""
    structured = result.get("structuredContent")
    if structured is not None and not isinstance(structured, dict):  # only the stateless era allows any value
        result = {**result, "structuredContent": {"result": structured}}
    if version >= STRUCTURED_CONTENT:
        return result
    if method == "prompts/get":
        return _with_messages_for(version, result)
    if method != "tools/call":
        return result
    blocks = _as_list(result.get("content"))
    if structured is not None and not any(as_object(block).get("type") == "text" for block in blocks):
        blocks = [*blocks, _text(compact(structured))]
    return {**result, "content": [_block_for(version, block) for block in blocks]}


def question_for(version: str, method: str, params: Json) -> Json:
    """The params of a server's question. Raises RpcError for one that this revision cannot express."""
    if method == "sampling/createMessage" and version < RICH_SAMPLING:
        return _with_messages_for(version, params)
    if method != "elicitation/create" or version == protocol.STATELESS_VERSION:
        return params
    if params.get("mode") != "url":
        return params if version >= RICH_FORMS else _plain_form(version, params)
    if version < URL_QUESTIONS:
        raise RpcError(protocol.INVALID_PARAMS, f"The client speaks MCP {version}, which cannot open a URL.")
    return {**params, "elicitationId": params.get("elicitationId") or secrets.token_hex(16)}


def urls_to_visit(error: RpcError) -> list[Json]:
    """The URL elicitations that a handshake server wants done before it takes the request again."""
    if error.code != protocol.URL_ELICITATION_REQUIRED:
        return []
    asked = map(as_object, _as_list(as_object(error.data).get("elicitations")))
    return [
        {"mode": "url", "url": each["url"], "message": str(each.get("message", ""))}
        for each in asked
        if isinstance(each.get("url"), str)
    ]


def stateless_error(error: RpcError) -> RpcError:
    """The error under a code that the stateless era allows."""
    if error.code == protocol.RESOURCE_NOT_FOUND:
        return RpcError(protocol.INVALID_PARAMS, error.message, error.data)
    if error.code not in _UNASSIGNED_CODES:
        return error
    urls = " and ".join(each["url"] for each in urls_to_visit(error))
    remedy = f" (The user has to open {urls} first. Then try again.)" if urls else ""
    return RpcError(protocol.INTERNAL_ERROR, error.message + remedy, error.data)


def _with_messages_for(version: str, holder: Json) -> Json:
    """Gives each message one block, of a type that the revision has."""
    messages = [
        {**message, "content": _block_for(version, block)}
        for message in map(as_object, _as_list(holder.get("messages")))
        for block in _as_list(message.get("content"))
    ]
    return {**holder, "messages": messages}


def _block_for(version: str, given: Any) -> Json:
    block = as_object(given)
    kind = str(block.get("type"))
    if kind in _CONTENT_TYPES and version >= _CONTENT_TYPES[kind]:
        return block
    if kind == "resource_link":
        about = ", ".join(str(block[key]) for key in ("name", "mimeType", "description") if block.get(key))
        text = f"Resource {block.get('uri')} ({about})"
    else:
        text = f"[Left out: {kind} content, which this client's MCP {version} cannot carry]"
    return {**_text(text), **{key: block[key] for key in ("annotations", "_meta") if key in block}}


def _plain_form(version: str, params: Json) -> Json:
    """A form whose choices are plain enums. A multiple choice is left out, unless the server requires it."""
    schema, fields = as_object(params.get("requestedSchema")), {}
    for name, given in as_object(schema.get("properties")).items():
        field = dict(as_object(given))
        if options := [as_object(option) for option in _as_list(field.pop("oneOf", None))]:
            field["enum"] = [option.get("const") for option in options]
            field["enumNames"] = [option.get("title", option.get("const")) for option in options]
        if field.get("type") != "array":
            fields[name] = field
        elif name in _as_list(schema.get("required")):
            raise RpcError(protocol.INVALID_PARAMS, f"The client speaks MCP {version}, which has no multiple choice.")
    return {**params, "requestedSchema": {**schema, "properties": fields}}


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}

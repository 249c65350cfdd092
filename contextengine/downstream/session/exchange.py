"""One client request on a session. It takes several messages when the server asks for input, or insists on a task."""

import asyncio
from typing import TYPE_CHECKING

from contextengine.core import protocol
from contextengine.core.context import CallContext
from contextengine.core.payloads import Json, as_object
from contextengine.downstream.features.tasks import begun
from contextengine.downstream.session.callers import Call
from contextengine.downstream.session.wire import NotDelivered, WireError

if TYPE_CHECKING:
    from contextengine.downstream.session.session import ServerSession

_MAX_INPUT_ROUNDS = 100


async def with_handshake_server(link: "ServerSession", method: str, params: Json, call: Call) -> Json:
    context = call.context
    extra = _without(context.extra, *protocol.INPUT_FIELDS)
    request = {**extra, **params, "_meta": {**context.meta, "progressToken": call.token}}
    if method != "tools/call" or "task" in extra or not link.needs_task(params["name"]):
        return await link.peer.request(method, request)
    # The caller knows nothing of tasks: it came through `ce_call`, say. So the task is awaited for it.
    started = await link.peer.request(method, {**request, "task": {}})
    if not isinstance(task_id := begun(started).get("taskId"), str):
        return started
    call.task = task_id
    try:
        result = await _follow_up(link, "tasks/result", {"taskId": task_id})
    except asyncio.CancelledError:
        link.tell("tasks/cancel", {"taskId": task_id})
        raise
    return without_meta(result, protocol.RELATED_TASK_KEY)


async def with_stateless_server(link: "ServerSession", method: str, params: Json, call: Call) -> Json:
    context = call.context
    meta = {**context.meta, **protocol.envelope(_capabilities(method, context)), "progressToken": call.token}
    if context.log_level:
        meta[protocol.LOG_LEVEL_KEY] = context.log_level
    extra = _without(context.extra, "task")
    result = await link.peer.request(method, {**extra, **params, "_meta": meta})
    for _ in range(_MAX_INPUT_ROUNDS):
        if not protocol.needs_input(result) or context.retries_for_input:
            # The envelope belongs to one hop.
            complete = result.get("resultType") == "complete"
            return without_meta(_without(result, "resultType") if complete else result, protocol.SERVER_KEY)
        extra = _without(extra, *protocol.INPUT_FIELDS)
        if "requestState" in result:
            extra["requestState"] = result["requestState"]
        if questions := as_object(result.get("inputRequests")):
            extra["inputResponses"] = {
                key: await call.ask(str(as_object(asked).get("method")), as_object(as_object(asked).get("params")))
                for key, asked in questions.items()
            }
        else:
            await asyncio.sleep(0.25)  # it only wants more time
        result = await _follow_up(link, method, {**extra, **params, "_meta": meta})
    raise WireError(f"still asked for input after {_MAX_INPUT_ROUNDS} rounds")


def without_meta(message: Json, key: str) -> Json:
    meta = as_object(message.get("_meta"))
    if key not in meta:
        return message
    return {**message, "_meta": _without(meta, key)} if len(meta) > 1 else _without(message, "_meta")


async def _follow_up(link: "ServerSession", method: str, params: Json) -> Json:
    try:
        return await link.peer.request(method, params)
    except NotDelivered as error:  # the first message was, so the call must not be sent again
        link.lost(WireError(str(error)))
        raise WireError(str(error)) from None


def _capabilities(method: str, context: CallContext) -> Json:
    """A task is of no use to a caller that needs the result itself, such as a pipeline."""
    extensions = as_object(context.capabilities.get("extensions"))
    if context.retries_for_input or method != "tools/call" or protocol.TASKS_EXTENSION not in extensions:
        return context.capabilities
    return {**context.capabilities, "extensions": _without(extensions, protocol.TASKS_EXTENSION)}


def _without(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}

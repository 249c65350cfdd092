"""A client's `tasks/*` requests, each sent to the server that runs the task."""

import asyncio
from contextlib import suppress

from contextengine.core.context import CallContext
from contextengine.core.errors import RpcError
from contextengine.core.payloads import Json, as_object
from contextengine.core.protocol import INVALID_PARAMS
from contextengine.downstream.fleet import Fleet
from contextengine.downstream.session.listing import read_pages
from contextengine.downstream.session.tasks import task_id_in
from contextengine.downstream.supervisor import Supervisor
from contextengine.downstream.wire import WireError

_LIST_SECONDS = 10.0


async def relay_task_request(fleet: Fleet, method: str, task_id: str, context: CallContext) -> Json:
    for server in fleet.of(context.scope):
        for supervisor in server.supervisors:
            if original := supervisor.tasks.original(task_id, context.connection):
                return await server.request(method, {"taskId": original}, context)
    raise RpcError(INVALID_PARAMS, f"Unknown task: {task_id[:200]}.")


async def list_tasks(fleet: Fleet, context: CallContext) -> list[Json]:
    """This client's tasks alone. A shared server's own list would show it everyone's."""
    listed: list[Json] = []

    async def add(supervisor: Supervisor) -> None:
        if (owned := supervisor.tasks.owned_by(context.connection)) and (session := supervisor.running):
            with suppress(RpcError, WireError, TimeoutError):  # the others' tasks are still worth having
                async with asyncio.timeout(_LIST_SECONDS):
                    tasks, *_ = await read_pages(session, "tasks/list", "tasks")
                ours = (task for task in map(as_object, tasks) if task_id_in(task) in owned)
                listed.extend(map(supervisor.tasks.with_public_ids, ours))

    await asyncio.gather(*(add(supervisor) for server in fleet.of(context.scope) for supervisor in server.supervisors))
    return listed

"""The protocol's methods, answered with the engine."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

from contextengine.calls.results.budget import Readership, whole_results
from contextengine.config.clients import profile_of
from contextengine.config.model import Config
from contextengine.core import protocol
from contextengine.core.background import Background
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import ContextEngineError, LimitReached, RpcError, StoreError
from contextengine.core.payloads import Json, as_object
from contextengine.core.scope import Scope
from contextengine.core.tools import text_result
from contextengine.downstream.features.task_requests import list_tasks, relay_task_request
from contextengine.downstream.session.listing import Kind
from contextengine.hooks.formats import PROMPT, HookCall
from contextengine.hooks.injector import Injector
from contextengine.runtime.reloading import follow_config
from contextengine.runtime.runtime import Runtime
from contextengine.server.exposure import Exposure
from contextengine.server.notifier import PROMPTS, RESOURCES, TOOLS, Listener, Notifier
from contextengine.server.request import Request
from contextengine.server.suspended_calls import SuspendedCalls

Handler = Callable[[Request], Awaitable[Json]]

_PROGRAM_CALL = "exec-"  # how Codex numbers the calls that its model's JavaScript makes
_ROUTE = ("ce_route", "ce.route")
_RATE_LIMITED = ("tools/call", "prompts/get", "resources/read", "completion/complete")


class Methods:
    """The handlers of the MCP methods."""

    def __init__(self, config: Config) -> None:
        self.runtime = Runtime(config)
        self.exposure = Exposure(self.runtime)
        self._injector = Injector(self.runtime)
        self._notifier = Notifier(self.runtime, self.exposure)
        self._questions = SuspendedCalls()
        self._listeners: dict[Connection, Listener] = {}
        self._background = Background()
        self._closing = asyncio.Event()
        both: dict[str, Handler] = {
            "tools/list": self._list_tools,
            "tools/call": self._call_tool,
            "prompts/list": self._list_prompts,
            "prompts/get": self._get_prompt,
            "resources/list": partial(self._list_resources, "resources", RESOURCES),
            "resources/templates/list": partial(self._list_resources, "resourceTemplates", "templates"),
            "resources/read": self._read_resource,
            "completion/complete": self._complete,
            "tasks/get": self._about_task,
            "tasks/cancel": self._about_task,
        }
        self.stateless = {**both, "subscriptions/listen": self._listen, "tasks/update": self._about_task}
        self.handshake = {
            **both,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._unsubscribe,
            "logging/setLevel": self._set_log_level,
            "tasks/result": self._about_task,
            "tasks/list": self._list_tasks,
        }

    async def start(self, sole_client: Connection | None) -> None:
        await self.runtime.start_for(sole_client, is_window=sole_client is not None)
        self._background.spawn(self._notifier.run(sole_client))
        self._background.spawn(follow_config(self.runtime.config, self._reconfigure))

    def end_subscriptions(self) -> None:
        self._closing.set()

    async def close(self) -> None:
        self._questions.close()
        await self._background.close()
        await self.runtime.close()

    async def answer(self, request: Request) -> Json:
        handlers = self.stateless if request.connection.stateless else self.handshake
        if request.method not in handlers:
            raise RpcError(protocol.METHOD_NOT_FOUND, "Method not found", request.method)
        if request.method in _RATE_LIMITED:
            try:
                await self.runtime.quotas.count_call(request.scope)
            except LimitReached as limit:
                return _over_the_limit(request, limit)
        return await handlers[request.method](request)

    async def hook(self, call: HookCall, connection: Connection, seconds: float) -> str:
        routed = call.event == PROMPT and self.exposure.choose(None, connection) != "all"
        return await self._injector.for_hook(call, connection, seconds, routed=routed)

    def connect(self, connection: Connection, scope: Scope, tools_seen: list[Json] | None = None) -> None:
        """Starts telling a handshake client of changes, from the tool list that it was given if it has one."""
        if tools_seen is not None:
            self._background.spawn(self.exposure.trace_listing(tools_seen, CallContext(scope, connection)))
        if connection.channel:
            listener = self._listeners[connection] = Listener(scope, connection, connection.channel)
            if tools_seen is not None:
                listener.seen[TOOLS] = tools_seen
            self._notifier.add(listener)

    def disconnect(self, connection: Connection) -> None:
        if listener := self._listeners.pop(connection, None):
            self._notifier.remove(listener)
        self.runtime.fleet.release(connection)

    async def _reconfigure(self, config: Config) -> None:
        logging.getLogger("contextengine").setLevel(config.settings.log_level.upper())
        await self.runtime.reconfigure(config)

    def _seen(self, request: Request, name: str, items: list[Json]) -> list[Json]:
        if listener := self._listeners.get(request.connection):
            listener.seen[name] = items
        return items

    def _listener(self, request: Request) -> Listener:
        if request.connection not in self._listeners:
            raise RpcError(protocol.INVALID_REQUEST, "This needs a session here. Send `initialize` first.")
        return self._listeners[request.connection]

    async def _wait_until_known(self, request: Request) -> None:
        fleet = self.runtime.fleet
        await fleet.wait_until_known(fleet.of(request.scope))

    async def _list_tools(self, request: Request) -> Json:
        await self.exposure.wait_until_known(request.scope, request.connection)
        tools = self._seen(request, TOOLS, await self.exposure.tools(request.scope, request.connection))
        self._background.spawn(self.exposure.trace_listing(tools, CallContext(request.scope, request.connection)))
        return {"tools": tools}

    async def _list_prompts(self, request: Request) -> Json:
        await self._wait_until_known(request)
        return {"prompts": self._seen(request, PROMPTS, self.runtime.prompts.list(request.scope))}

    async def _list_resources(self, kind: Kind, name: str, request: Request) -> Json:
        await self._wait_until_known(request)
        return {kind: self._seen(request, name, self.runtime.resources.list(kind, request.scope))}

    async def _call_tool(self, request: Request) -> Json:
        call = partial(self.runtime.call, request.text("name"), request.params.get("arguments"))
        self.exposure.choose(request.scope, request.connection)
        with self._results_for(request):
            result = await self._questions.run(request, call)
        return await self._with_reminders(request, result) if request.text("name") in _ROUTE else result

    async def _with_reminders(self, request: Request, route: Json) -> Json:
        """A client with no hooks gets its pins and notes with its routes."""
        query = as_object(request.params.get("arguments")).get("query")
        with suppress(StoreError):  # the route is good without them
            if not route.get("isError") and (
                text := await self._injector.for_route(str(query or ""), request.context())
            ):
                return {**route, "content": [*route["content"], {"type": "text", "text": text}]}
        return route

    def _results_for(self, request: Request) -> AbstractContextManager[None]:
        """A program would take a preview for the data, so it gets the whole result whatever the budget."""
        return whole_results() if str(request.meta.get("callId", "")).startswith(_PROGRAM_CALL) else nullcontext()

    async def _get_prompt(self, request: Request) -> Json:
        params = {"arguments": request.params["arguments"]} if "arguments" in request.params else {}
        return await self._questions.run(request, partial(self.runtime.prompts.get, request.text("name"), params))

    async def _read_resource(self, request: Request) -> Json:
        return await self._questions.run(request, partial(self.runtime.resources.read, request.text("uri")))

    async def _complete(self, request: Request) -> Json:
        reference, context = as_object(request.params.get("ref")), request.context()
        if reference.get("type") == "ref/prompt":
            field = "name"
            server, original = await self.runtime.prompts.owner(str(reference.get(field)), context)
        else:
            field = "uri"
            server, original = (await self.runtime.resources.owners(str(reference.get(field)), context))[0]
        try:
            return await server.request(request.method, {"ref": {**reference, field: original}}, context)
        except RpcError as error:  # the client was told that we complete, and cannot know that this server does not
            if error.code != protocol.METHOD_NOT_FOUND:
                raise
            return {"completion": {"values": []}}

    async def _about_task(self, request: Request) -> Json:
        answer = await relay_task_request(self.runtime.fleet, request.method, request.text("taskId"), request.context())
        results, client = self.runtime.stack.results, profile_of(request.connection)
        with self._results_for(request):
            budget = results.budget_for(client)
            budgeted = partial(
                results.within_budget, budget=budget, scope=request.scope, readers=lambda: Readership(client)
            )
            if request.method == "tasks/result":
                return await budgeted(answer)
            return {**answer, "result": await budgeted(answer["result"])} if as_object(answer.get("result")) else answer

    async def _list_tasks(self, request: Request) -> Json:
        return {"tasks": await list_tasks(self.runtime.fleet, request.context())}

    async def _subscribe(self, request: Request) -> Json:
        await self._notifier.subscribe(self._listener(request), request.text("uri"), request.context())
        return {}

    async def _unsubscribe(self, request: Request) -> Json:
        self._notifier.unsubscribe(self._listener(request), request.text("uri"))
        return {}

    async def _set_log_level(self, request: Request) -> Json:
        if (level := request.text("level")) not in protocol.LOG_LEVELS:
            raise RpcError(protocol.INVALID_PARAMS, f"`level` must be one of {', '.join(protocol.LOG_LEVELS)}.")
        request.connection.log_level = level
        self.runtime.fleet.log_level_changed(request.connection)
        return {}

    async def _listen(self, request: Request) -> Json:
        asked = as_object(request.params.get("notifications"))
        wanted = [method for method, flag in protocol.LIST_CHANGES.items() if asked.get(flag) is True]
        stamp = {protocol.SUBSCRIPTION_KEY: request.id}
        listener = Listener(request.scope, request.connection, request.channel, wanted, stamp)
        honoured: Json = {protocol.LIST_CHANGES[method]: True for method in wanted}
        try:
            uris = asked.get("resourceSubscriptions")
            for uri in uris if isinstance(uris, list) else ():
                with suppress(ContextEngineError):  # left out of the acknowledgement
                    await self._notifier.subscribe(listener, str(uri), request.context())
            if listener.subscriptions:
                honoured["resourceSubscriptions"] = list(listener.subscriptions)
            await self._notifier.compare([listener])
            listener.notify("notifications/subscriptions/acknowledged", {"notifications": honoured})
            self._notifier.add(listener)
            await self._closing.wait()
        finally:
            self._notifier.remove(listener)
        return {"_meta": stamp}


def _over_the_limit(request: Request, limit: LimitReached) -> Json:
    """Not an HTTP status, which many clients take for a broken connection and never show to the model."""
    if request.method != "tools/call":
        raise RpcError(protocol.RATE_LIMITED, str(limit), {"retry_after": limit.retry_after})
    return {**text_result(str(limit), retry_after=limit.retry_after), "isError": True}

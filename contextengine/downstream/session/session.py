"""The session with a server, in either protocol era: handshake or stateless."""

import asyncio
import importlib
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from contextengine.config.servers.entry import ServerEntry
from contextengine.core import protocol
from contextengine.core.background import Background
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import RpcError
from contextengine.core.jsonrpc import Peer, RequestId
from contextengine.core.payloads import Json, as_object
from contextengine.core.scope import Scope
from contextengine.downstream.lines import LineReader
from contextengine.downstream.session.callers import Call, Callers
from contextengine.downstream.session.roots import Roots
from contextengine.downstream.session.tasks import Tasks, task_in_result
from contextengine.downstream.stdio.launch import StderrTail
from contextengine.downstream.wire import NotDelivered, Send, WireError

# What a process that many clients share is told. Roots are left out: they would move it for everyone.
_SHARED_CAPABILITIES: Json = {"sampling": {}, "elicitation": {"form": {}, "url": {}}}
_ACKNOWLEDGED_WITHIN = 2.0
_RELISTEN_SECONDS = 1.0
_TASK_STATUS = "notifications/tasks/status"
_LOCAL_TRANSPORT = "stdio.windows" if sys.platform == "win32" else "stdio.process"
_MAX_INPUT_ROUNDS = 100


@dataclass(frozen=True)
class Host:
    """What a session needs from the server's other parts."""

    entry: ServerEntry
    data_dir: Path
    config_file: Path | None
    tool_definition: Callable[[str], Json]
    notified: Callable[["ServerSession", str, Json], None]
    state_changed: Callable[[str, float | None, str | None], None]
    """Takes the new state, how long the start took, and the error."""
    wrote_stderr: Callable[[Scope, str], None]
    scope: Scope
    """Whose the server's own traces are."""


class ServerSession:
    """One live MCP session with a server: the handshake, and the requests in both directions."""

    def __init__(self, host: Host, owner: Connection | None, tasks: Tasks) -> None:
        self.entry = host.entry
        self.data_dir = host.data_dir
        self.config_file = host.config_file
        self.owner = owner
        self.callers = Callers(owner, tasks)
        self.stderr = StderrTail(host.entry, self._wrote_stderr)
        self.stderr_scope: Scope | None = host.scope
        """Who may read its stderr, which can quote any request so far. None once it has served another workspace."""
        self.peer = Peer(lambda message: self._send(message), self._asked, self._notified)
        self.lines = LineReader(self.peer, answers_junk=False)
        self.roots = Roots(self.peer, owner)
        self.version: str | None = None
        self.greeting: Json = {}
        """The server's answer to `initialize` or `server/discover`."""
        self.ended: asyncio.Future[WireError] = asyncio.get_running_loop().create_future()
        self._host = host
        self._tasks = tasks
        self._told_to_log = False
        self._acknowledged = asyncio.Event()
        self._send: Send = lambda message: None
        self._background = Background()
        self._listens: dict[str, asyncio.Task[None]] = {}

    @property
    def stateless(self) -> bool:
        return self.version == protocol.STATELESS_VERSION

    @property
    def capabilities(self) -> Json:
        return as_object(self.greeting.get("capabilities"))

    def feed(self, output: bytes) -> int:
        return self.lines.feed(output)

    def tool_schema(self, name: str) -> Json:
        return as_object(self._host.tool_definition(name).get("inputSchema"))

    def needs_task(self, name: str) -> bool:
        return as_object(self._host.tool_definition(name).get("execution")).get("taskSupport") == "required"

    def lost(self, error: WireError) -> None:
        if not self.ended.done():
            self.ended.set_result(error)
            self.peer.close(error)
            self._tasks.abandon()
            self._tasks.unclaimed.clear()

    @asynccontextmanager
    async def connected(self, transport: str) -> AsyncIterator[None]:
        name = _LOCAL_TRANSPORT if transport == "stdio" else "http.transport"
        # In a thread, because importing `mcp` would stall every other call for about a second.
        module = await asyncio.to_thread(importlib.import_module, f"contextengine.downstream.{name}")
        if transport == "stdio":
            wire = module.open_process(self, self.stderr)
        else:
            wire = module.open_remote(self, sse=transport == "sse")
        try:
            async with wire as self._send:
                try:
                    yield
                finally:
                    self.lost(WireError("was stopped"))
                    await self._background.close()
        finally:
            self.stderr.flush()

    def serves(self, caller: Scope) -> None:
        """Narrows `stderr_scope` before a request of this caller's is sent."""
        scope = self.stderr_scope
        if scope and caller.workspace != scope.workspace:
            self.stderr.flush()
            self.stderr_scope = None
        elif scope and scope.role not in (None, caller.role):
            self.stderr_scope = Scope(scope.workspace)

    def _wrote_stderr(self, text: str) -> None:
        if self.stderr_scope:
            self._host.wrote_stderr(self.stderr_scope, text)

    async def greet(self) -> None:
        """Opens the session.

        The handshake goes first, whatever the server spoke last time: it may have been replaced by an older one, and
        those ignore or crash on anything else.
        """
        try:
            await (self._discover() if self.entry.protocol == "stateless" else self._initialize())
        except RpcError as refusal:
            if self.entry.protocol != "auto":
                raise
            try:
                await self._discover()
            except RpcError:
                raise refusal from None

    async def request(self, method: str, params: Json, context: CallContext, seconds: float | None) -> Json:
        """A client's request. Raises TimeoutError after `seconds` with neither an answer nor progress."""
        async with asyncio.timeout(None) as clock:
            call = Call(context, clock, seconds, task=params["taskId"] if method == "tasks/result" else None)
            with self.callers.running(call):
                await self._prepare(call)
                call.restart_clock()
                send = _with_stateless_server if self.stateless else _with_handshake_server
                result = await send(self, method, params, call)
        if method == "tools/call":
            for status in self._tasks.register(
                result, replace(context, channel=context.connection.channel), call.token
            ):
                self._task_changed(status)
        elif method.startswith("tasks/"):
            self._tasks.observe({**params, "status": "completed" if call.task else result.get("status")})
        return self._tasks.with_public_ids(result)

    async def own_request(self, method: str, params: Json) -> Json:
        """A request of the proxy's own, such as a list."""
        if self.stateless:
            params = {**params, "_meta": protocol.envelope(self._own_capabilities())}
        return await self.peer.request(method, params)

    async def subscribe(self, uri: str) -> None:
        if not self.stateless:
            await self.peer.request("resources/subscribe", {"uri": uri})
        elif uri not in self._listens:
            self._acknowledged.clear()
            self._listens[uri] = self._background.spawn(self._listen({"resourceSubscriptions": [uri]}))
            with suppress(TimeoutError):  # or an update that the client causes at once could be missed
                await asyncio.wait_for(self._acknowledged.wait(), _ACKNOWLEDGED_WITHIN)

    def unsubscribe(self, uri: str) -> None:
        if not self.stateless:
            self.send_and_forget("resources/unsubscribe", {"uri": uri})
        elif listen := self._listens.pop(uri, None):
            listen.cancel()

    def log_level_changed(self) -> None:
        if self.owner and self.owner.log_level:
            self._set_log_level(self.owner.log_level)

    def send_and_forget(self, method: str, params: Json) -> None:
        """A request whose answer changes nothing for us."""

        async def send() -> None:
            with suppress(RpcError, WireError):
                await self.peer.request(method, params)

        if not self.ended.done():
            self._background.spawn(send())

    async def _prepare(self, call: Call) -> None:
        context = call.context
        wants_logs = context.log_level if context.connection.stateless else context.connection.log_level
        if wants_logs and not self._told_to_log:
            # Some servers log only once a level is set. Clients differ in theirs, so each is filtered here.
            self._set_log_level("debug")
            await asyncio.sleep(0)  # lets that request go out before the call
        await self.roots.settled(call)

    def _set_log_level(self, level: str) -> None:
        self._told_to_log = True
        if not self.stateless and "logging" in self.capabilities:
            self.send_and_forget("logging/setLevel", {"level": level})

    async def _initialize(self) -> None:
        capabilities = self._own_capabilities()
        offer = {"protocolVersion": protocol.HANDSHAKE_VERSIONS[-1], "clientInfo": protocol.IDENTITY}
        self.greeting = await self.peer.request("initialize", {**offer, "capabilities": capabilities})
        agreed = self.greeting.get("protocolVersion")
        self.version = agreed if agreed in protocol.HANDSHAKE_VERSIONS else protocol.HANDSHAKE_VERSIONS[-1]
        self.peer.notify("notifications/initialized", {})
        if "roots" in capabilities:
            self.roots.offered()
        self.log_level_changed()

    async def _discover(self) -> None:
        envelope = protocol.envelope(self._own_capabilities())
        self.greeting = await self.peer.request("server/discover", {"_meta": envelope})
        self.version = protocol.STATELESS_VERSION
        wanted = {
            flag: True
            for method, flag in protocol.LIST_CHANGES.items()
            if as_object(self.capabilities.get(method.split("/")[1])).get("listChanged")
        }
        if wanted:
            self._background.spawn(self._listen(wanted))

    async def _listen(self, wanted: Json) -> None:
        with suppress(RpcError):  # it does not offer these notifications after all
            while not self.ended.done():
                with suppress(WireError):
                    await self.own_request("subscriptions/listen", {"notifications": wanted})
                await asyncio.sleep(_RELISTEN_SECONDS)

    def _own_capabilities(self) -> Json:
        return self.owner.capabilities if self.owner and not self.owner.anonymous else _SHARED_CAPABILITIES

    async def _asked(self, _id: RequestId, method: str, params: Json) -> Json:
        if method == "ping":
            return {}
        with self.roots.asked() if method == "roots/list" else nullcontext():
            return await self.callers.ask(method, params)

    def _notified(self, method: str, params: Json) -> None:
        if method == "notifications/progress":
            self.callers.progress(params)
        elif method == "notifications/subscriptions/acknowledged":
            self._acknowledged.set()
        elif method == _TASK_STATUS:
            self._task_changed(params)
        elif method in protocol.LIST_CHANGES or method == "notifications/resources/updated":
            self._host.notified(self, method, _without_meta(params, protocol.SUBSCRIPTION_KEY))
        elif (client := self.callers.audience(params)) and client.channel:
            if method == "notifications/message":
                client.log(self._tasks.with_public_ids(params))
            else:
                client.channel.notify(method, params)

    def _task_changed(self, status: Json) -> None:
        if isinstance(call := self.callers.origin(status), Call):
            call.restart_clock()
        if not (task := self._tasks.find(status)):
            self._tasks.unclaimed.append(status)
        elif task.context.channel:
            task.context.channel.notify(_TASK_STATUS, self._tasks.with_public_ids(status))
        self._tasks.observe(status)


async def _with_handshake_server(session: ServerSession, method: str, params: Json, call: Call) -> Json:
    context = call.context
    extra = _without(context.extra, *protocol.INPUT_FIELDS)
    request = {**extra, **params, "_meta": {**context.meta, "progressToken": call.token}}
    if method != "tools/call" or "task" in extra or not session.needs_task(params["name"]):
        return await session.peer.request(method, request)
    # The caller knows nothing of tasks: it came through `ce_call`, say. So the task is awaited for it.
    started = await session.peer.request(method, {**request, "task": {}})
    if not isinstance(task_id := task_in_result(started).get("taskId"), str):
        return started
    call.task = task_id
    try:
        result = await _follow_up(session, "tasks/result", {"taskId": task_id})
    except asyncio.CancelledError:
        session.send_and_forget("tasks/cancel", {"taskId": task_id})
        raise
    return _without_meta(result, protocol.RELATED_TASK_KEY)


async def _with_stateless_server(session: ServerSession, method: str, params: Json, call: Call) -> Json:
    context = call.context
    meta = {**context.meta, **protocol.envelope(_capabilities(method, context)), "progressToken": call.token}
    if context.log_level:
        meta[protocol.LOG_LEVEL_KEY] = context.log_level
    extra = _without(context.extra, "task")
    result = await session.peer.request(method, {**extra, **params, "_meta": meta})
    for _ in range(_MAX_INPUT_ROUNDS):
        if not protocol.needs_input(result) or context.retries_for_input:
            # The stateless envelope is this server's, and is not relayed.
            complete = result.get("resultType") == "complete"
            return _without_meta(_without(result, "resultType") if complete else result, protocol.SERVER_KEY)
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
        result = await _follow_up(session, method, {**extra, **params, "_meta": meta})
    raise WireError(f"still asked for input after {_MAX_INPUT_ROUNDS} rounds")


def _without_meta(message: Json, key: str) -> Json:
    meta = as_object(message.get("_meta"))
    if key not in meta:
        return message
    return {**message, "_meta": _without(meta, key)} if len(meta) > 1 else _without(message, "_meta")


async def _follow_up(session: ServerSession, method: str, params: Json) -> Json:
    try:
        return await session.peer.request(method, params)
    except NotDelivered as error:  # the first message was delivered, so the call must not be sent again
        session.lost(WireError(str(error)))
        raise WireError(str(error)) from None


def _capabilities(method: str, context: CallContext) -> Json:
    """A task is of no use to a caller that needs the result itself, such as a pipeline."""
    extensions = as_object(context.capabilities.get("extensions"))
    if context.retries_for_input or method != "tools/call" or protocol.TASKS_EXTENSION not in extensions:
        return context.capabilities
    return {**context.capabilities, "extensions": _without(extensions, protocol.TASKS_EXTENSION)}


def _without(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}

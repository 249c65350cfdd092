"""One live conversation with a server, in whichever protocol era it speaks."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from contextengine.config.servers import ServerEntry
from contextengine.core import protocol
from contextengine.core.background import Background
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import RpcError
from contextengine.core.jsonrpc import Peer, RequestId
from contextengine.core.payloads import Json, as_object
from contextengine.downstream.callers import Call, Callers
from contextengine.downstream.launch import StderrTail
from contextengine.downstream.transports import open_wire
from contextengine.downstream.wire import Send, WireError

# What a process that many clients share is told. Roots are left out: they would move it for everyone.
_SHARED_CAPABILITIES: Json = {"sampling": {}, "elicitation": {"form": {}, "url": {}}}
_MAX_INPUT_ROUNDS = 100
_RELISTEN_SECONDS = 1.0


@dataclass(frozen=True)
class Host:
    """What a link needs from the server's other parts."""

    entry: ServerEntry
    data_dir: Path
    tool_schema: Callable[[str], Json]
    notified: Callable[["Link", str, Json], None]


class Link:
    def __init__(self, host: Host, owner: Connection | None) -> None:
        self.entry = host.entry
        self.data_dir = host.data_dir
        self.owner = owner
        self.callers = Callers(owner)
        self.stderr = StderrTail(host.entry)
        self.peer = Peer(lambda message: self._send(message), self._asked, self._notified)
        self.version: str | None = None
        self.greeting: Json = {}
        """The server's answer to `initialize` or `server/discover`."""
        self.ended: asyncio.Future[WireError] = asyncio.get_running_loop().create_future()
        self._host = host
        self._send: Send = lambda message: None
        self._background = Background()
        self._listens: dict[str, asyncio.Task[None]] = {}

    @property
    def stateless(self) -> bool:
        return self.version == protocol.STATELESS_VERSION

    @property
    def capabilities(self) -> Json:
        return as_object(self.greeting.get("capabilities"))

    def tool_schema(self, name: str) -> Json:
        return self._host.tool_schema(name)

    def lost(self, error: WireError) -> None:
        if not self.ended.done():
            self.ended.set_result(error)
            self.peer.close(error)

    @asynccontextmanager
    async def connected(self, transport: str) -> AsyncIterator[None]:
        async with open_wire(transport, self, self.stderr) as self._send:
            try:
                yield
            finally:
                self.lost(WireError("was stopped"))
                await self._background.close()

    async def greet(self, *, stateless_first: bool) -> None:
        """The handshake goes first by default: older servers ignore, or die of, any other opening."""
        first, second = (self._discover, self._initialize) if stateless_first else (self._initialize, self._discover)
        try:
            await first()
        except RpcError as refusal:
            if self.entry.protocol != "auto":
                raise
            try:
                await second()
            except RpcError:
                raise refusal from None

    async def request(self, method: str, params: Json, context: CallContext, seconds: float) -> Json:
        """A client's request. Raises TimeoutError after `seconds` with neither an answer nor progress."""
        async with asyncio.timeout(seconds) as clock:
            call = Call(context, clock, seconds)
            with self.callers.running(call):
                await self.callers.roots_settled()
                if self.stateless:
                    return await self._request_with_input(method, params, call)
                extra = {key: value for key, value in context.extra.items() if key not in protocol.INPUT_FIELDS}
                return await self.peer.request(method, {**extra, **params, "_meta": context.meta}, call.progress)

    async def own_request(self, method: str, params: Json) -> Json:
        """A request of the proxy's own, such as a list."""
        if self.stateless:
            params = {**params, "_meta": self._envelope(self._own_capabilities())}
        return await self.peer.request(method, params)

    async def subscribe(self, uri: str) -> None:
        if not self.stateless:
            await self.peer.request("resources/subscribe", {"uri": uri})
        elif uri not in self._listens:
            self._listens[uri] = self._background.spawn(self._listen({"resourceSubscriptions": [uri]}))

    def unsubscribe(self, uri: str) -> None:
        if not self.stateless:
            self._tell("resources/unsubscribe", {"uri": uri})
        elif listen := self._listens.pop(uri, None):
            listen.cancel()

    def log_level_changed(self) -> None:
        if self.owner and self.owner.log_level and not self.stateless and "logging" in self.capabilities:
            self._tell("logging/setLevel", {"level": self.owner.log_level})

    def roots_changed(self) -> None:
        if not self.stateless:
            self.callers.expect_roots_question()
            self.peer.notify("notifications/roots/list_changed", {})

    async def _initialize(self) -> None:
        capabilities = self._own_capabilities()
        offer = {"protocolVersion": protocol.HANDSHAKE_VERSIONS[-1], "clientInfo": protocol.IDENTITY}
        self.greeting = await self.peer.request("initialize", {**offer, "capabilities": capabilities})
        agreed = self.greeting.get("protocolVersion")
        self.version = agreed if agreed in protocol.HANDSHAKE_VERSIONS else protocol.HANDSHAKE_VERSIONS[-1]
        self.peer.notify("notifications/initialized", {})
        if "roots" in capabilities:
            self.callers.expect_roots_question()
        self.log_level_changed()

    async def _discover(self) -> None:
        self.greeting = await self.peer.request("server/discover", {"_meta": self._envelope(self._own_capabilities())})
        self.version = protocol.STATELESS_VERSION
        wanted = {
            flag: True
            for method, flag in protocol.LIST_CHANGES.items()
            if as_object(self.capabilities.get(method.split("/")[1])).get("listChanged")
        }
        if wanted:
            self._background.spawn(self._listen(wanted))

    async def _request_with_input(self, method: str, params: Json, call: Call) -> Json:
        context = call.context
        meta = {**context.meta, **self._envelope(context.capabilities)}
        if context.log_level:
            meta[protocol.LOG_LEVEL_KEY] = context.log_level
        extra = context.extra
        for _ in range(_MAX_INPUT_ROUNDS):
            result = await self.peer.request(method, {**extra, **params, "_meta": meta}, call.progress)
            if not protocol.needs_input(result) or context.retries_for_input:
                return _unwrapped(result)
            extra = {key: value for key, value in extra.items() if key not in protocol.INPUT_FIELDS}
            if "requestState" in result:
                extra["requestState"] = result["requestState"]
            if questions := as_object(result.get("inputRequests")):
                extra["inputResponses"] = {
                    key: await call.ask(str(as_object(asked).get("method")), as_object(as_object(asked).get("params")))
                    for key, asked in questions.items()
                }
            else:
                await asyncio.sleep(0.25)  # it only wants more time
        raise WireError(f"still asked for input after {_MAX_INPUT_ROUNDS} rounds")

    async def _listen(self, wanted: Json) -> None:
        with suppress(RpcError):  # it does not offer these notifications after all
            while not self.ended.done():
                with suppress(WireError):
                    await self.own_request("subscriptions/listen", {"notifications": wanted})
                await asyncio.sleep(_RELISTEN_SECONDS)

    def _tell(self, method: str, params: Json) -> None:
        """A request whose answer changes nothing for us."""

        async def send() -> None:
            with suppress(RpcError, WireError):
                await self.peer.request(method, params)

        if not self.ended.done():
            self._background.spawn(send())

    def _own_capabilities(self) -> Json:
        return self.owner.capabilities if self.owner else _SHARED_CAPABILITIES

    def _envelope(self, capabilities: Json) -> Json:
        return {
            protocol.VERSION_KEY: protocol.STATELESS_VERSION,
            protocol.CLIENT_KEY: protocol.IDENTITY,
            protocol.CAPABILITIES_KEY: capabilities,
        }

    async def _asked(self, _id: RequestId, method: str, params: Json) -> Json:
        return {} if method == "ping" else await self.callers.ask(method, params)

    def _notified(self, method: str, params: Json) -> None:
        call = self.callers.cause()
        if call and method == "notifications/message":
            call.context.log(params)
        elif call and call.context.channel and method == "notifications/elicitation/complete":
            call.context.channel.notify(method, params)
        else:
            self._host.notified(self, method, params)


def _unwrapped(result: Json) -> Json:
    """Without the stateless envelope, which belongs to one hop."""
    if result.get("resultType") == "complete":
        del result["resultType"]
    if as_object(result.get("_meta")).pop(protocol.SERVER_KEY, None) and not result["_meta"]:
        del result["_meta"]
    return result

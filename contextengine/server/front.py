"""Answers a client's opening requests at once, while the engine loads behind it."""

import asyncio
import importlib
import logging
from typing import TYPE_CHECKING

from contextengine.config.clients import UNKNOWN, Profile, profile_of
from contextengine.config.model import Config
from contextengine.core import protocol, revisions
from contextengine.core.context import Connection
from contextengine.core.errors import ContextEngineError, RpcError
from contextengine.core.payloads import Json, as_object
from contextengine.server.instructions import own_instructions
from contextengine.server.request import Request
from contextengine.server.snapshot import read_snapshot

if TYPE_CHECKING:
    from contextengine.server.methods import Methods

log = logging.getLogger(__name__)

# Which of these the servers have is not known when a client asks, and may change with the config.
_CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True, "listChanged": True},
    "logging": {},
}
_HANDSHAKE_TASKS: Json = {"tasks": {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}}
_STATELESS_TASKS: Json = {"extensions": {protocol.TASKS_EXTENSION: {}}}
_GREETING_WAIT = 5.0


class Front:
    """The first stop of every request. It adds the protocol's envelope, and answers the opening requests itself."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.methods: Methods | None = None
        """Set once the engine has started."""
        self.answering = 0
        """How many requests are in flight, not counting those that only listen."""
        self._snapshots: dict[Profile, Json] = {}
        self._starting: asyncio.Task[Methods] | None = None
        self._early: dict[Connection, list[Json] | None] = {}
        """The clients that came before the engine, each with the tool list that it was given."""

    @property
    def loading(self) -> bool:
        return self._starting is not None and not self._starting.done()

    def start(self, sole_client: Connection | None) -> "asyncio.Task[Methods]":
        if self._starting is None:
            self._starting = asyncio.create_task(self._load(sole_client))
        return self._starting

    async def close(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.gather(self._starting, return_exceptions=True)
        if self.methods:
            await self.methods.close()

    def identify(self, connection: Connection, method: str, params: Json) -> None:
        """Learns who the client is from the request that it opened with."""
        meta = as_object(params.get("_meta"))
        connection.stateless = method != "initialize" and protocol.VERSION_KEY in meta
        if connection.stateless:
            client, capabilities = meta.get(protocol.CLIENT_KEY), meta.get(protocol.CAPABILITIES_KEY)
            connection.version = protocol.STATELESS_VERSION
        else:
            client, capabilities = params.get("clientInfo"), params.get("capabilities")
            connection.version = revisions.negotiated(params.get("protocolVersion"))
        connection.client = str(as_object(client).get("name", ""))[:100]
        connection.capabilities = as_object(capabilities)

    async def answer(self, request: Request) -> Json:
        stateless, method = request.connection.stateless, request.method
        if stateless:
            request.check_envelope()
        if method == ("server/discover" if stateless else "initialize"):
            result = await self._greeting(request)
        elif method == "ping" and not stateless:
            result = {}
        elif method == "tools/list" and not self.methods and "tools" in self._snapshot(request):
            result = {"tools": self._snapshot(request)["tools"]}
            self._early[request.connection] = result["tools"]
        else:
            methods = self.methods or await asyncio.shield(self.start(request.connection))
            counted = 0 if method == "subscriptions/listen" else 1
            self.answering += counted
            try:
                result = await methods.answer(request)
            except RpcError as error:
                raise (revisions.stateless_error(error) if stateless else error) from None
            finally:
                self.answering -= counted
        return request.enveloped(result)

    def notified(self, connection: Connection, method: str) -> None:
        if method == "notifications/roots/list_changed" and self.methods:
            self.methods.runtime.fleet.roots_changed(connection)

    def disconnect(self, connection: Connection) -> None:
        self._early.pop(connection, None)
        if self.methods:
            self.methods.disconnect(connection)

    def _snapshot(self, request: Request) -> Json:
        profile = profile_of(request.connection)
        if profile not in self._snapshots:
            self._snapshots[profile] = read_snapshot(self.config, profile)
        return self._snapshots[profile]

    async def _instructions(self, request: Request) -> str:
        """The server's instructions. A client reads them once, so without a snapshot this waits for the runtime."""
        profile, settings = profile_of(request.connection), self.config.settings
        if not self.methods and "instructions" in self._snapshot(request):
            return str(self._snapshot(request)["instructions"])
        if not self.methods and (profile is not UNKNOWN or settings.exposure == "all"):
            await asyncio.wait([self.start(request.connection)], timeout=_GREETING_WAIT)
        if self.methods:
            return self.methods.exposure.instructions(request.scope, request.connection)
        names = [] if settings.role else [entry.name for entry in self.config.servers]  # a role may not have them all
        return own_instructions(names, profile, lists_all=settings.exposure == "all")

    async def _greeting(self, request: Request) -> Json:
        version = request.connection.version
        greeting = {"capabilities": _capabilities(version), "instructions": await self._instructions(request)}
        if request.connection.stateless:
            return {**greeting, "supportedVersions": [protocol.STATELESS_VERSION]}
        if self.methods:
            self.methods.connect(request.connection, request.scope)
        else:
            self._early[request.connection] = None
        return {**greeting, "protocolVersion": version, "serverInfo": protocol.IDENTITY}

    async def _load(self, sole_client: Connection | None) -> "Methods":
        module = await asyncio.to_thread(importlib.import_module, "contextengine.server.methods")
        methods: Methods = module.Methods(self.config)
        try:
            await methods.start(sole_client)
        except ContextEngineError as error:  # every request that needs the engine gets it too
            log.error("%s", error)
            raise
        self.methods = methods
        for connection, tools in self._early.items():
            methods.connect(connection, self.config.settings.scope, tools)
        return methods


def _capabilities(version: str) -> Json:
    capabilities: Json = dict(_CAPABILITIES)
    if version >= revisions.COMPLETIONS:
        capabilities["completions"] = {}
    if version >= revisions.TASKS:
        capabilities |= _STATELESS_TASKS if version == protocol.STATELESS_VERSION else _HANDSHAKE_TASKS
    return capabilities

"""One request from a client, and the envelope that its protocol era puts around it and its answer."""

from dataclasses import dataclass

from contextengine.core import protocol
from contextengine.core.context import CallContext, Channel, Connection
from contextengine.core.errors import RpcError
from contextengine.core.jsonrpc import RequestId
from contextengine.core.payloads import Json, as_object
from contextengine.core.revisions import result_for
from contextengine.core.scope import Scope

_ENVELOPE = (protocol.VERSION_KEY, protocol.CLIENT_KEY, protocol.CAPABILITIES_KEY, protocol.LOG_LEVEL_KEY)
_CACHE_HINTS = {"ttlMs": 0, "cacheScope": "private"}
_OWN_FIELDS = ("name", "arguments", "uri", "_meta")


@dataclass(frozen=True, slots=True)
class Request:
    id: RequestId
    method: str
    params: Json
    scope: Scope
    connection: Connection
    channel: Channel
    """Reaches the client as part of this request."""

    @property
    def meta(self) -> Json:
        return as_object(self.params.get("_meta"))

    def text(self, field: str) -> str:
        value = self.params.get(field)
        if not isinstance(value, str):
            raise RpcError(protocol.INVALID_PARAMS, f"{self.method} needs `{field}`, as a string.")
        return value

    def context(self) -> CallContext:
        meta, connection = self.meta, self.connection
        stateless = connection.stateless
        return CallContext(
            self.scope,
            connection,
            self.channel,
            capabilities=as_object(meta.get(protocol.CAPABILITIES_KEY)) if stateless else connection.capabilities,
            log_level=meta.get(protocol.LOG_LEVEL_KEY) if stateless else connection.log_level or "debug",
            meta={key: value for key, value in meta.items() if key not in _ENVELOPE},
            extra={key: value for key, value in self.params.items() if key not in _OWN_FIELDS},
            retries_for_input=stateless,
        )

    def check_envelope(self) -> None:
        meta = self.meta
        if protocol.VERSION_KEY not in meta or not isinstance(meta.get(protocol.CAPABILITIES_KEY), dict):
            needed = f"{protocol.VERSION_KEY} and {protocol.CAPABILITIES_KEY}"
            raise RpcError(protocol.INVALID_PARAMS, f"`_meta` must hold {needed}.")
        if meta[protocol.VERSION_KEY] != protocol.STATELESS_VERSION:
            versions = {"supported": [protocol.STATELESS_VERSION], "requested": meta[protocol.VERSION_KEY]}
            raise RpcError(protocol.UNSUPPORTED_VERSION, "Unsupported protocol version", versions)

    def enveloped(self, result: Json) -> Json:
        cacheable = self.method.endswith("/list") or self.method in ("resources/read", "server/discover")
        if self.connection.stateless:
            hints = _CACHE_HINTS if cacheable and not protocol.needs_input(result) else {}
            meta = {**as_object(result.get("_meta")), protocol.SERVER_KEY: protocol.IDENTITY}
            return {**hints, "resultType": "complete", **result, "_meta": meta}
        return result_for(self.connection.version, self.method, result)

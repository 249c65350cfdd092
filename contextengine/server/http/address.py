"""Where the HTTP server listens, which hosts and origins it accepts, and which web pages may call it."""

import ipaddress
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from contextengine.config.settings import Settings
from contextengine.core.errors import ConfigError
from contextengine.core.version import VERSION

_REMEDIES = {
    421: 'Invalid Host header. Add the name by which this server is reached to "allowed_hosts".',
    403: 'Invalid Origin header. Add the origin to "allowed_origins".',
}


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """`HOST:PORT`, or a port alone for loopback."""
        host, _, port = text.rpartition(":")
        if not port.isdecimal() or int(port) > 65_535:
            raise ConfigError(f"{text!r} is not an address. Give HOST:PORT, for example 127.0.0.1:8000.")
        return cls(host.strip("[]") or "127.0.0.1", int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family, backlog=2048)
        except OSError as error:
            raise ConfigError(f"Cannot listen on {self.host}:{self.port}: {error.strerror}. Choose another.") from None
        # Accepted sockets inherit it. Without it, each small answer waits for a delayed acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener


async def health(_request: Request) -> JSONResponse:
    return JSONResponse({"status": "ok", "version": VERSION})


def guarded(app: ASGIApp, address: Address, settings: Settings) -> ASGIApp:
    public = [urlsplit(settings.public_url).netloc] if settings.public_url else []
    names = ["127.0.0.1", "localhost", "[::1]", address.url_host, *public, *settings.allowed_hosts]
    hosts = [form for name in names if name != "*" for form in (name, f"{name}:*")]
    origins = [*(f"{scheme}://{host}" for host in hosts for scheme in ("http", "https")), *settings.allowed_origins]
    check = TransportSecurityMiddleware(
        TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins, validate_host="*" not in names)
    )

    app = _with_cors(app, settings)

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        # A load balancer probes each replica by an address that nobody knows in advance.
        exempt = scope["type"] != "http" or (scope["path"] == "/health" and not address.is_loopback)
        refusal = None if exempt else await check.validate_request(Request(scope))
        if refusal and refusal.status_code in _REMEDIES:
            refusal = PlainTextResponse(_REMEDIES[refusal.status_code], refusal.status_code)
        await (refusal or app)(scope, receive, send)

    return guard


def _with_cors(app: ASGIApp, settings: Settings) -> ASGIApp:
    """Only for `allowed_origins`. Loopback's other ports pass the guard, but any local page could be on one."""
    named = TransportSecurityMiddleware(
        TransportSecuritySettings(allowed_origins=list(settings.allowed_origins), validate_host=False)
    )
    cors = CORSMiddleware(
        app,
        allow_origin_regex=".*",  # `named` has chosen by then
        allow_methods=("GET", "POST", "DELETE"),
        allow_headers=("*",),  # each tool has `Mcp-Param-*` headers of its own
        allow_private_network=True,
        expose_headers=("Mcp-Session-Id", "Mcp-Protocol-Version", "WWW-Authenticate", "Retry-After"),
    )

    async def choose(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not Headers(scope=scope).get("origin"):
            await app(scope, receive, send)
        elif not await named.validate_request(Request(scope)):
            await cors(scope, receive, send)
        elif scope["method"] == "OPTIONS":
            await PlainTextResponse(_REMEDIES[403], 403)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return choose

"""Refuses requests whose Host or Origin is foreign, which is how a web page would reach a local server."""

from urllib.parse import urlsplit

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from contextengine.config.settings import Settings
from contextengine.server.http.address import Address

_REMEDIES = {
    421: 'Invalid Host header. Add the name by which this server is reached to "allowed_hosts".',
    403: 'Invalid Origin header. Add the origin to "allowed_origins".',
}


def guarded(app: ASGIApp, address: Address, settings: Settings) -> ASGIApp:
    public = [urlsplit(settings.public_url).netloc] if settings.public_url else []
    names = ["127.0.0.1", "localhost", "[::1]", address.url_host, *public, *settings.allowed_hosts]
    hosts = [form for name in names if name != "*" for form in (name, f"{name}:*")]
    origins = [*(f"{scheme}://{host}" for host in hosts for scheme in ("http", "https")), *settings.allowed_origins]
    check = TransportSecurityMiddleware(
        TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins, validate_host="*" not in names)
    )

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        # A load balancer probes each replica by an address that nobody knows in advance.
        exempt = scope["type"] != "http" or (scope["path"] == "/health" and not address.is_loopback)
        refusal = None if exempt else await check.validate_request(Request(scope))
        if refusal and refusal.status_code in _REMEDIES:
            refusal = PlainTextResponse(_REMEDIES[refusal.status_code], refusal.status_code)
        await (refusal or app)(scope, receive, send)

    return guard

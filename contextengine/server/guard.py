"""Refuses requests whose Host or Origin is foreign, which is how a web page would reach a local server."""

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from contextengine.config.settings import Settings
from contextengine.server.address import Address


def guarded(app: ASGIApp, address: Address, settings: Settings) -> ASGIApp:
    names = ["127.0.0.1", "localhost", "[::1]", address.url_host, *settings.allowed_hosts]
    hosts = [*names, *(f"{name}:*" for name in names)]
    origins = [*(f"{scheme}://{host}" for host in hosts for scheme in ("http", "https")), *settings.allowed_origins]
    check = TransportSecurityMiddleware(TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins))

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await check.validate_request(Request(scope)) if scope["type"] == "http" else None
        await (refusal or app)(scope, receive, send)

    return guard

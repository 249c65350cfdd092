"""Lets a request through only with a caller, and ends it if that caller's token is revoked while it is open."""

import asyncio
import time
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass, field
from urllib.parse import quote

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from contextengine.config.settings import Settings
from contextengine.core.background import repeat
from contextengine.server.auth.authority import Authority, bearer_token
from contextengine.server.auth.callers import Principal, Refused

_METADATA_PATH = "/.well-known/oauth-protected-resource"
_RESOURCES = ("", "/mcp", "/sse")
METADATA_PATHS = tuple(_METADATA_PATH + resource for resource in _RESOURCES)
_RETRY_SECONDS = 5
_WATCH_SECONDS = 0.5
_AFTER_EXPIRY = 300  # a call is not cut off merely because its JWT ran out on the way

current_caller: ContextVar[Principal] = ContextVar("caller")
"""For the request's own task. A connection's task outlives its first request, so it uses `caller_of`."""


def metadata_routes(authority: Authority, settings: Settings) -> list[Route]:
    async def describe(request: Request) -> Response:
        if not await authority.required():  # some clients would take any answer for a reason to log in
            return JSONResponse({"error": "This server needs no token."}, 404)
        return JSONResponse(
            {
                "resource": _public_url(request, settings) + request.url.path.removeprefix(_METADATA_PATH),
                "resource_name": "contextengine",
                "bearer_methods_supported": ["header"],
                **({"authorization_servers": [settings.jwt.issuer]} if settings.jwt else {}),
            }
        )

    return [Route(path, describe) for path in METADATA_PATHS]


def refusal(refused: Refused, request: Request, settings: Settings) -> Response:
    """In the shape of OAuth's errors, which clients show."""
    if refused.status == 503:
        code, headers = "temporarily_unavailable", {"Retry-After": str(_RETRY_SECONDS)}
    else:
        code = "invalid_token" if refused.status == 401 else "access_denied"
        path = request.scope["path"]
        place = _public_url(request, settings) + _METADATA_PATH + (path if path in _RESOURCES else "")
        named = f'error="{code}", ' if refused.status == 401 and "authorization" in request.headers else ""
        headers = {"WWW-Authenticate": f'Bearer {named}resource_metadata="{quote(place, safe=":/[]%")}"'}
    return JSONResponse({"error": code, "error_description": str(refused)}, refused.status, headers)


def _public_url(request: Request, settings: Settings) -> str:
    return (settings.public_url or str(request.base_url)).rstrip("/").removesuffix("/mcp")


def caller_of(request: Request) -> Principal:
    caller: Principal = request.scope["auth"]
    return caller


@dataclass(eq=False)
class _OpenRequest:
    token: str | None
    caller: Principal
    is_stream: bool
    send: Send
    cancel_scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    started: bool = False
    finished: bool = False
    ended_by: Refused | None = None

    async def pass_on(self, message: Message) -> None:
        self.started = True
        await self.send(message)
        self.finished = message["type"] == "http.response.body" and not message.get("more_body")

    def end(self, reason: Refused) -> None:
        self.ended_by = reason
        self.cancel_scope.cancel()


class AuthGate:
    """ASGI middleware that needs a caller on every path, even an unknown one, except the `public` paths."""

    def __init__(self, app: ASGIApp, authority: Authority, settings: Settings, public: Collection[str]) -> None:
        self._app = app
        self._authority = authority
        self._settings = settings
        self._public = public
        self._open: set[_OpenRequest] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in self._public:
            return await self._app(scope, receive, send)
        request = Request(scope)
        token = bearer_token(request.headers.get("authorization"))
        try:
            caller = await self._authority.caller(token)
        except Refused as refused:
            return await refusal(refused, request, self._settings)(scope, receive, send)
        # The `mcp` package's transports tie a connection to the `user` that opened it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=caller.id, scopes=[]))
        scope["auth"] = caller
        current_caller.set(caller)
        opened = _OpenRequest(token, caller, scope["method"] == "GET", send)
        self._open.add(opened)
        try:
            with opened.cancel_scope:
                await self._app(scope, receive, opened.pass_on)
        finally:
            self._open.discard(opened)
        if opened.ended_by and not opened.started:
            await refusal(opened.ended_by, request, self._settings)(scope, receive, send)
        elif opened.ended_by and not opened.finished:
            await send({"type": "http.response.body"})
        return None

    def end(self, *, streams_only: bool) -> None:
        for opened in self._open:
            if opened.is_stream or not streams_only:
                opened.end(Refused("This server stopped before it could answer. The call may have run.", 503))

    async def watch(self) -> None:
        """Runs until it is cancelled."""
        await repeat(lambda: asyncio.gather(*map(self._check, list(self._open))), _WATCH_SECONDS)

    async def _check(self, opened: _OpenRequest) -> None:
        if opened.caller.expires + _AFTER_EXPIRY < time.time():
            opened.end(Refused("The JWT has expired."))
        elif opened.caller.expires == float("inf"):
            try:
                await self._authority.caller(opened.token)
            except Refused as refused:
                if refused.status != 503:
                    opened.end(refused)

"""Serves the dashboard live: the overview at `/`, its figures at `/summary`, `/traces`, and `/health`."""

import asyncio
import hmac
import os
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from urllib.parse import parse_qs

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from contextengine.config.model import Config
from contextengine.core.errors import ConfigError, ContextEngineError
from contextengine.core.payloads import encode
from contextengine.core.scope import Scope
from contextengine.runtime.reports import Reports, open_reports
from contextengine.server.auth.authority import Authority, bearer_token
from contextengine.server.auth.callers import Refused
from contextengine.server.dashboard.memory_pages import MemoryPages
from contextengine.server.dashboard.page import POLICY, login_page, problem_page, report_page, traces_page
from contextengine.server.dashboard.search import explain_trace, filters_in, find_traces
from contextengine.server.http.address import Address, guarded, health
from contextengine.store.tokens import TokenStore
from contextengine.telemetry.wording import parse_since

TOKEN_VARIABLE = "CONTEXTENGINE_DASHBOARD_TOKEN"
_MAX_FORM_BYTES = 16_384
_MAX_TICKETS = 1000
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


class Access:
    """Decides whose figures a request may see: the configured scope's for the dashboard token, else its token's."""

    def __init__(self, port: int, authority: Authority, scope: Scope) -> None:
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        self._authority = authority
        self._scope = scope
        # Browsers send a cookie to every port of a host, so it is not the token, and it ends with this process.
        self._cookie = f"contextengine_{port}"
        self._tickets: dict[str, str] = {}

    async def protected(self) -> bool:
        return bool(self._token) or await self._authority.required()

    async def scope_of(self, request: Request) -> Scope:
        """Raises Refused."""
        sent = bearer_token(request.headers.get("authorization"))
        return await self._scope_for(sent or self._tickets.get(request.cookies.get(self._cookie, "")))

    async def refusal(self, refused: Refused, *, page: bool, wrong: bool = False) -> Response:
        if page and refused.status == 401:
            variable = None if await self._authority.required() else TOKEN_VARIABLE
            return HTMLResponse(login_page(refused=wrong, variable=variable), 401, _CHALLENGE)
        return JSONResponse({"error": str(refused)}, refused.status, _CHALLENGE)

    async def log_in(self, request: Request) -> Response:
        form = b""
        async for chunk in request.stream():
            form += chunk
            if len(form) > _MAX_FORM_BYTES:
                return JSONResponse({"error": f"The form is over the limit of {_MAX_FORM_BYTES:,} bytes."}, 413)
        given = parse_qs(form.decode(errors="replace")).get("token", [""])[0].strip()
        try:
            await self._scope_for(given)
        except Refused as refused:
            return await self.refusal(refused, page=True, wrong=True)
        ticket = os.urandom(32).hex()
        self._tickets[ticket] = given
        if len(self._tickets) > _MAX_TICKETS:
            del self._tickets[next(iter(self._tickets))]
        # Relative, so that it holds behind a reverse proxy's prefix.
        response = RedirectResponse(f".{request.url.path}?{request.url.query}".rstrip("?"), 303)
        secure = request.url.scheme == "https"
        response.set_cookie(self._cookie, ticket, httponly=True, samesite="strict", secure=secure)
        return response

    async def _scope_for(self, token: str | None) -> Scope:
        given, own = (token or "").encode(errors="replace"), self._token.encode(errors="replace")
        if own and hmac.compare_digest(given, own):
            return self._scope
        if self._token and not await self._authority.required():
            raise Refused(f"Send the value of {TOKEN_VARIABLE} as `Authorization: Bearer TOKEN`.")
        return (await self._authority.caller(token or None)).scope


async def serve_dashboard(config: Config, address: Address, file: Path | None, announce: Callable[[str], None]) -> None:
    """Runs until a signal comes. `announce` gets the page's address."""
    async with open_reports(config, file) as reports, AsyncExitStack() as lifetimes:
        authority = Authority(config.settings, TokenStore(reports.database))
        lifetimes.push_async_callback(authority.close)
        await authority.start()
        access = Access(address.port, authority, config.settings.scope)
        if not address.is_loopback and not await access.protected():
            raise ConfigError(
                f"Listening on {address.host} would show every route query to anyone on the network. "
                f"Set {TOKEN_VARIABLE}, run `contextengine token create`, or listen on 127.0.0.1."
            )
        listener = lifetimes.enter_context(address.listen())
        report_page(await reports.summary())  # loads the prices and the templates before a reader has to wait
        app = guarded(build_app(reports, access), address, config.settings)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        # Uvicorn raises the signal again when it has stopped, which would leave a file's scratch copy behind.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        announce(f"http://{address.url_host}:{listener.getsockname()[1]}/")
        await server.serve([listener])


def build_app(reports: Reports, access: Access) -> Starlette:
    async def show(request: Request) -> Response:
        page = request.url.path != "/summary"
        try:
            scope = await access.scope_of(request)
        except Refused as refused:
            return await access.refusal(refused, page=page)
        age, trace = request.query_params.get("since", ""), request.query_params.get("trace")
        try:
            since = parse_since(age)
        except ConfigError as error:
            return _problem(error, 400, page)
        try:
            summary = await reports.seen_by(scope).summary(since, trace)
        except ContextEngineError as error:
            return _problem(error, 503, page)
        if page:
            return HTMLResponse(await asyncio.to_thread(report_page, summary, live=True, since=age), headers=_HEADERS)
        return Response(encode(summary), media_type="application/json", headers=_HEADERS)

    async def show_traces(request: Request) -> Response:
        try:
            scope = await access.scope_of(request)
        except Refused as refused:
            return await access.refusal(refused, page=True)
        address = request.query_params
        read = explain_trace if address.get("trace") else find_traces
        try:
            shown, status = await read(reports.seen_by(scope), address), 200
        except ContextEngineError as error:
            shown, status = {"problem": str(error)}, 400 if isinstance(error, ConfigError) else 503
        return HTMLResponse(await asyncio.to_thread(traces_page, filters_in(address), shown), status, _HEADERS)

    traces = [Route("/traces", show_traces), Route("/traces", access.log_in, methods=["POST"])]
    login = Route("/", access.log_in, methods=["POST"])
    memory = MemoryPages(lambda: reports.config, access, _HEADERS)
    routes = [Route("/", show), login, Route("/summary", show), Route("/health", health), *traces, *memory.routes]
    return Starlette(routes=routes, lifespan=memory.lifespan)


def _problem(error: ContextEngineError, status: int, page: bool) -> Response:
    if page:
        return HTMLResponse(problem_page(str(error)), status, _HEADERS)
    return JSONResponse({"error": str(error)}, status, _HEADERS)

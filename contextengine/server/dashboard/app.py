"""Serves the dashboard live: the page at `/`, its figures at `/summary`, and `/health`."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from contextengine.config.model import Config
from contextengine.core.errors import ConfigError, ContextEngineError
from contextengine.core.payloads import encode
from contextengine.core.version import VERSION
from contextengine.runtime.reports import Reports, open_reports
from contextengine.server.auth.authority import Authority
from contextengine.server.auth.callers import Refused
from contextengine.server.dashboard.access import TOKEN_VARIABLE, Access
from contextengine.server.dashboard.page import POLICY, report_page
from contextengine.server.http.address import Address
from contextengine.server.http.guard import guarded
from contextengine.store.tokens import TokenStore
from contextengine.telemetry.wording import parse_since

_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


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

    async def health(_request: Request) -> Response:
        return JSONResponse({"status": "ok", "version": VERSION})

    login = Route("/", access.log_in, methods=["POST"])
    return Starlette(routes=[Route("/", show), login, Route("/summary", show), Route("/health", health)])


def _problem(error: ContextEngineError, status: int, page: bool) -> Response:
    if page:
        return PlainTextResponse(str(error), status, _HEADERS)
    return JSONResponse({"error": str(error)}, status, _HEADERS)

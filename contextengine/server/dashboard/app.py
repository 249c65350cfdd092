"""Serves the dashboard live: the page at `/`, its figures at `/summary`, and `/health`."""

import asyncio
import signal
from collections.abc import Callable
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
from contextengine.engine.reports import Reports, open_reports
from contextengine.server.address import Address
from contextengine.server.dashboard.access import TOKEN_VARIABLE, Access
from contextengine.server.dashboard.page import POLICY, report_page
from contextengine.server.guard import guarded
from contextengine.telemetry.wording import parse_since

_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


async def serve_dashboard(config: Config, address: Address, file: Path | None, announce: Callable[[str], None]) -> None:
    """Runs until a signal comes. `announce` gets the page's address."""
    access = Access(address.port)
    if not address.is_loopback and not access.protected:
        raise ConfigError(
            f"Listening on {address.host} would show every route query to anyone on the network. "
            f"Set {TOKEN_VARIABLE}, or listen on 127.0.0.1."
        )
    with address.listen() as listener:
        async with open_reports(config, file) as reports:
            report_page(await reports.summary())  # loads the prices and the templates before a reader has to wait
            app = guarded(_app(reports, access), address, config.settings)
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
            # Uvicorn raises the signal again when it has stopped, which would leave a file's scratch copy behind.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, server.handle_exit)
            announce(f"http://{address.url_host}:{listener.getsockname()[1]}/")
            await server.serve([listener])


def _app(reports: Reports, access: Access) -> Starlette:
    async def show(request: Request) -> Response:
        page = request.url.path != "/summary"
        if not access.admits(request):
            return access.refusal(page=page)
        age, trace = request.query_params.get("since", ""), request.query_params.get("trace")
        try:
            since = parse_since(age)
        except ConfigError as error:
            return _problem(error, 400, page)
        try:
            summary = await reports.summary(since, trace)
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

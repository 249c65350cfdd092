"""Serves the fixture on stdio, or on streamable HTTP with `--http PORT`."""

import argparse
import warnings

import anyio
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPDeprecationWarning
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from .server import Fixture


async def serve_stdio() -> None:
    server = Fixture()
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


async def health(request: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})


def serve_http(port: int) -> None:
    import uvicorn

    app = Fixture().streamable_http_app(custom_starlette_routes=[Route("/health", health)])
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning", timeout_graceful_shutdown=1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.servers.conformance", description=__doc__)
    parser.add_argument("--http", type=int, metavar="PORT", help="listen on 127.0.0.1:PORT")
    port = parser.parse_args().http
    # The handshake era's scenarios need logging and sampling, which the stateless era deprecates.
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    if port is None:
        anyio.run(serve_stdio)
    else:
        serve_http(port)


if __name__ == "__main__":
    main()

"""`serve` and `demo`."""

import asyncio
from typing import Annotated

import typer

from contextengine.cli.options import ConfigFile, DataDir, Project, Role, configure
from contextengine.cli.output import print_text
from contextengine.config.settings import Exposure
from contextengine.telemetry.logs import log_to_stderr


def serve(
    http: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve HTTP instead of stdio.")] = None,
    role: Role = None,
    exposure: Annotated[Exposure | None, typer.Option(help="Which tools `tools/list` holds.")] = None,
    project: Project = None,
    config: ConfigFile = None,
    data_dir: DataDir = None,
) -> None:
    """Run the proxy: the one MCP server to register in a client."""
    configured = configure(config, data_dir, project=project, quiet=False, role=role, exposure=exposure)
    if http is None:
        from contextengine.server.stdio import serve_stdio

        asyncio.run(serve_stdio(configured))
    else:
        from contextengine.server.http.address import Address
        from contextengine.server.http.app import serve_http

        asyncio.run(serve_http(configured, Address.parse(http)))


def demo(config: ConfigFile = None, data_dir: DataDir = None) -> None:
    """Route, call and remember through the proxy, in a scratch folder. No config or data of yours is used."""
    from contextengine.server.demo import run_demo

    log_to_stderr("error")
    asyncio.run(run_demo(print_text))

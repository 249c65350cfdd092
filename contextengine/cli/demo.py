"""`demo`."""

import asyncio

import typer

from contextengine.cli.options import ConfigFile, DataDir
from contextengine.cli.output import print_text
from contextengine.telemetry.logs import log_to_stderr

commands = typer.Typer()


@commands.command()
def demo(config: ConfigFile = None, data_dir: DataDir = None) -> None:
    """Route, call and remember through the proxy, in a scratch folder. No config or data of yours is used."""
    from contextengine.server.demo import run_demo

    log_to_stderr("error")
    asyncio.run(run_demo(print_text))

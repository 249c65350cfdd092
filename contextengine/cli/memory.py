"""`memory`."""

import typer

commands = typer.Typer()

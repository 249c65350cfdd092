"""`approve`."""

import typer

commands = typer.Typer()

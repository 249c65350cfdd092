"""`pack`."""

import typer

commands = typer.Typer()

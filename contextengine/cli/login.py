"""`login`."""

import typer

commands = typer.Typer()

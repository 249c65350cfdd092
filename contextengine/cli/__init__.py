"""The commands: one module for each group, with no logic of its own. Heavy imports wait until a command runs."""

from contextengine.cli.app import main

__all__ = ["main"]

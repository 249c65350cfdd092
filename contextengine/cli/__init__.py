"""The command line. `app.py` lists the commands, which hold no logic and import heavy modules only when they run."""

from contextengine.cli.app import main

__all__ = ["main"]

"""The command line. `app.py` lists the commands, which hold no logic and import heavy modules only when they run."""

import gc
import sys


def main() -> None:
    gc.set_threshold(20_000)  # at the default, collections take a seventh of the time that imports do
    if sys.argv[1:2] == ["hook"] and "--help" not in sys.argv:
        from contextengine.cli.hook import hook_main

        hook_main(sys.argv[2:])
    else:
        from contextengine.cli.app import run_command

        run_command()

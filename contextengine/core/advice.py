"""Commands for the user to run, spelt so that they can be pasted."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from contextengine.core.errors import ConfigError

NOT_RUNNING = "The engine is not running. Use `async with engine:`, or `await engine.start()` first."


def pasteable(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def missing_extra(feature: str, extra: str) -> ConfigError:
    """Names this very interpreter: in any other, the command would fetch whichever package has our name."""
    install = ["pip", "install", f"contextengine[{extra}]"]
    words = [sys.executable, "-m", *install] if find_spec("pip") else ["uv", *install, "--python", sys.executable]
    return ConfigError(f"{feature} needs the `{extra}` extra. Run: {pasteable(words)}")

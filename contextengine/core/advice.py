"""Commands for the user to run, spelt so that they can be pasted."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from contextengine.core.errors import ConfigError


def pasteable(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def missing_extra(feature: str, extra: str) -> ConfigError:
    """Names this very interpreter: in any other, the command would fetch whichever package has our name."""
    install = ["pip", "install", f"contextengine[{extra}]"]
    words = [sys.executable, "-m", *install] if find_spec("pip") else ["uv", *install, "--python", sys.executable]
    return ConfigError(f"{feature} needs the `{extra}` extra. Run: {pasteable(words)}")


def from_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(module, extra) from None

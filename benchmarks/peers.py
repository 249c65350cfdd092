"""The programs that we measure ourselves against, each from PyPI in an environment of its own."""

import os
import subprocess
import sys
import venv
from pathlib import Path

TOOLS = Path(__file__).parents[1] / ".tools"

REQUIREMENTS = {
    "fastmcp": "fastmcp>=4.2,<5",
    "mcp-compressor": "mcp-compressor>=0.38",
    "redcon": "redcon>=1.18",
    "headroom-ai": "headroom-ai>=0.42",
}

_QUIET = {
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_SHOW_SERVER_BANNER": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OTEL_SDK_DISABLED": "true",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}


def environment() -> dict[str, str]:
    """For a peer's process: no telemetry, no update checks, and none of our packages."""
    return {**{name: value for name, value in os.environ.items() if name != "PYTHONPATH"}, **_QUIET}


def bare_environment() -> dict[str, str]:
    """With none of this process's variables but those that find programs and the token vocabulary."""
    return {**{name: os.environ[name] for name in ("PATH", "TIKTOKEN_CACHE_DIR") if name in os.environ}, **_QUIET}


def program(peer: str, name: str = "python") -> Path:
    """A program in the peer's environment, which is made on first use."""
    home = TOOLS / peer
    programs = home / ("Scripts" if sys.platform == "win32" else "bin")
    installed = home / "installed"
    if not installed.exists() or installed.read_text() != REQUIREMENTS[peer]:
        print(f"Installing {REQUIREMENTS[peer]} in {home}", file=sys.stderr)
        venv.create(home, clear=True, with_pip=True)
        install = [programs / "python", "-m", "pip", "install", "--quiet", REQUIREMENTS[peer]]
        subprocess.run(install, env=environment(), stdout=sys.stderr, check=True)
        installed.write_text(REQUIREMENTS[peer])
    return programs / name


def version(peer: str) -> str:
    script = f"from importlib.metadata import version; print(version({peer!r}))"
    return subprocess.check_output([program(peer), "-c", script], env=environment(), text=True).strip()

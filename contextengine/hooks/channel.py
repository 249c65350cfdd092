"""How a hook finds its client's running proxy, and asks it.

Each proxy on stdio listens on a Unix socket, or on Windows a named pipe, and describes itself in a file in the data
folder. A request and its answer are one line of JSON each.
"""

import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from contextengine.hooks.formats import HookCall

_MOST_SHELLS = 3
_SHELLS = frozenset({b"sh", b"bash", b"dash", b"zsh", b"fish", b"ash", b"ksh", b"env"})


class ProxyAddress(NamedTuple):
    """Where one proxy listens, and what tells whose it is."""

    address: str
    config: str
    client: str
    """Empty if its entry does not say."""
    role: str | None
    workspace: str
    client_process: int
    folder: str
    project: str
    """Its `--project`, or empty."""


def addresses_folder(data_dir: Path) -> Path:
    return data_dir / "hooks" / "proxies"


def own_proxies(call: HookCall, config: Path, data_dir: Path, role: str | None) -> list[ProxyAddress]:
    """Those that the hook's own client has started or, where that cannot be told, that would answer alike."""
    parent, folder = client_process(), os.path.realpath(call.folder)
    scope = role or os.environ.get("CONTEXTENGINE_ROLE") or None, os.environ.get("CONTEXTENGINE_WORKSPACE") or "default"

    def is_own(proxy: ProxyAddress) -> bool:
        if proxy.config != os.path.realpath(config) or proxy.client not in (call.client, ""):
            return False
        # Cursor starts a proxy for each window, in no particular folder.
        if call.client == "cursor" and proxy.project and not Path(folder).is_relative_to(proxy.project):
            return False
        if proxy.client_process == parent:
            return role in (None, proxy.role)
        is_near = proxy.folder == folder or proxy.client == "cursor"
        return is_near and (proxy.role, proxy.workspace) == scope

    found = filter(is_own, listed_proxies(data_dir).values())
    return sorted(found, key=lambda proxy: (proxy.client_process != parent, not proxy.client, proxy.folder != folder))


def ask(proxy: ProxyAddress, call: HookCall, deadline: float) -> str | None:
    """The text to add, or None if the proxy is gone or not yet ready. `deadline` is in seconds since 1970."""
    with suppress(OSError, ValueError), connect(proxy.address) as stream:
        stream.write(json.dumps([deadline, *call]).encode() + b"\n")
        stream.flush()
        return text if isinstance(text := json.loads(stream.readline()), str) else None
    return None


def listed_proxies(data_dir: Path) -> dict[Path, ProxyAddress]:
    """By their files. One that was killed is still among them."""
    found = {}
    for file in addresses_folder(data_dir).glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            found[file] = ProxyAddress(*json.loads(file.read_bytes()))
    return found


def connect(address: str) -> BinaryIO:
    if sys.platform == "win32":
        return open(address, "r+b", buffering=0)  # noqa: PTH123 - a pipe's name is no path
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        return connection.makefile("rwb")  # type: ignore[return-value]


def client_process() -> int:
    """The id of the nearest process above this one that is no shell. Without /proc, that of the parent."""
    pid = os.getppid()
    with suppress(OSError):
        for _shell in range(_MOST_SHELLS):
            name, _, fields = Path(f"/proc/{pid}/stat").read_bytes().partition(b"(")[2].rpartition(b")")
            if name not in _SHELLS:
                break
            pid = int(fields.split()[1])
    return pid

"""How a hook finds its client's running proxy, and asks it.

Each proxy on stdio listens on a Unix socket, or on Windows a named pipe, and describes itself in a file in the data
folder. A request and its answer are one line of JSON each.
"""

import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from contextengine.hooks.formats import HookCall

_MOST_ANCESTORS = 4  # the client, and a shell or launcher between


class ProxyAddress(NamedTuple):
    """Where one proxy listens, and what tells whose it is."""

    address: str
    config: str
    client: str
    """Empty if its entry does not say."""
    role: str | None
    parent: int
    folder: str


def addresses_folder(data_dir: Path) -> Path:
    return data_dir / "hooks" / "proxies"


def ask_proxy(call: HookCall, config: Path, data_dir: Path, role: str | None, deadline: float) -> str | None:
    """The text to add, or None if the client has no proxy running. `deadline` is in seconds since 1970."""
    ancestors = list(_ancestors())
    folder = os.path.realpath(call.folder)

    def distance(proxy: ProxyAddress) -> tuple[int, bool, bool]:
        generation = ancestors.index(proxy.parent) if proxy.parent in ancestors else _MOST_ANCESTORS
        return generation, not proxy.client, proxy.folder != folder

    candidates = [
        proxy
        for proxy in listed_proxies(data_dir).values()
        if proxy.config == os.path.realpath(config) and proxy.client in (call.client, "") and role in (None, proxy.role)
        # Another folder's proxy may be registered in another role. Cursor starts its own in no particular folder.
        if proxy.parent in ancestors or (proxy.client and (proxy.folder == folder or call.client == "cursor"))
    ]
    for proxy in sorted(candidates, key=distance):
        with suppress(OSError, ValueError), connect(proxy.address) as stream:
            stream.write(json.dumps([deadline, *call]).encode() + b"\n")
            stream.flush()
            if isinstance(text := json.loads(stream.readline()), str):
                return text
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


def _ancestors() -> Iterator[int]:
    """The processes above this one, nearest first. Without /proc, only the parent is known."""
    pid = os.getppid()
    with suppress(OSError):
        for _ in range(_MOST_ANCESTORS):
            if pid <= 1:
                return
            yield pid
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])

"""The reaper: the parent of every local server, which ends all that they started however the proxy itself ends.

It is run by path, so it imports nothing of the package. Its standard input is a socket on which the proxy passes, for
each server, the three standard streams and a channel: a socket that carries the command in, and the process id and the
exit code out. When the proxy's end of the first socket closes, nothing is left alive. POSIX only.
"""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 0.5


def groups_below(pid: int) -> set[int]:
    """The process groups of a process's descendants, such as a browser that it detached. Only Linux can tell."""
    groups, parents = set(), [pid]
    while parents:
        with suppress(OSError):
            for thread in Path(f"/proc/{parents.pop()}/task").iterdir():
                with suppress(OSError):
                    for child in map(int, (thread / "children").read_text().split()):
                        parents.append(child)
                        with suppress(OSError):
                            groups.add(os.getpgid(child))
    return groups


def signal_groups(groups: set[int], number: int) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


class _Reaper:
    def __init__(self) -> None:
        self._control = socket.socket(fileno=0)
        self._selector = selectors.DefaultSelector()
        self._servers: dict[socket.socket, subprocess.Popen[bytes]] = {}

    def run(self) -> None:
        woken, waking = socket.socketpair()
        waking.setblocking(False)
        signal.set_wakeup_fd(waking.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        for source in (self._control, woken):
            self._selector.register(source, selectors.EVENT_READ, source)
        while True:
            ready = [key.data for key, _ in self._selector.select()]
            if self._control in ready:  # first, so that servers get their grace when the proxy is killed
                _, descriptors, _, _ = socket.recv_fds(self._control, 1, 4)
                if not descriptors:
                    return
                self._start(*descriptors)
            elif woken in ready:
                woken.recv(4096)
                self._reap()
            else:
                for channel in ready:
                    self._selector.unregister(channel)
                    self._servers.pop(channel)
                    channel.close()

    def sweep(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal_groups(self._groups(), signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._reap() and time.monotonic() < deadline:
            time.sleep(0.01)
        for _ in range(50):  # one may fork while its parent is being killed
            signal_groups(self._groups(), signal.SIGKILL)
            if not self._reap():
                return
            time.sleep(0.01)

    def _groups(self) -> set[int]:
        return {server.pid for server in self._servers.values()} | groups_below(os.getpid())

    def _start(self, stdin: int, stdout: int, stderr: int, descriptor: int) -> None:
        channel = socket.socket(fileno=descriptor)
        try:
            with channel.makefile("rb") as incoming:
                launch = json.loads(incoming.readline())
            server = subprocess.Popen(**launch, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True)
        except (OSError, ValueError) as error:
            arguments = [error.errno, error.strerror, error.filename] if isinstance(error, OSError) else [str(error)]
            _report(channel, {"error": arguments})
            channel.close()
        else:
            self._servers[channel] = server
            self._selector.register(channel, selectors.EVENT_READ, channel)
            _report(channel, {"pid": server.pid})
        finally:
            for stream in (stdin, stdout, stderr):
                os.close(stream)

    def _reap(self) -> bool:
        """Collects the children that have ended, and says whether any is left."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return True
                for channel, server in self._servers.items():
                    if server.pid == pid:
                        server.returncode = os.waitstatus_to_exitcode(status)
                        _report(channel, {"code": server.returncode})
        return False


def _report(channel: socket.socket, report: dict[str, object]) -> None:
    with suppress(OSError):
        channel.sendall(json.dumps(report).encode() + b"\n")


def _adopt_orphans() -> None:
    """A process that leaves its group and loses its parent then stays below this one, where it can be found."""
    with suppress(ImportError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


if __name__ == "__main__":
    if sys.platform == "linux":
        _adopt_orphans()
    reaper = _Reaper()
    try:
        reaper.run()
    finally:
        reaper.sweep()

"""Ends the servers' process groups if the proxy is killed before it can. POSIX only."""

import contextlib
import subprocess

# Each line is the whole list of groups. The pipe closes however the proxy dies.
_SCRIPT = """
while read -r line; do groups=$line; done
[ -n "$groups" ] || exit 0
for group in $groups; do kill -s TERM -- "-$group"; done
sleep 1
for group in $groups; do kill -s KILL -- "-$group"; done
"""


class _Reaper:
    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._shell: subprocess.Popen[bytes] | None = None

    def watch(self, group: int) -> None:
        self._groups.add(group)
        self._tell()

    def forget(self, group: int) -> None:
        self._groups.discard(group)
        self._tell()

    def _tell(self) -> None:
        with contextlib.suppress(OSError):  # with no shell, only the guard against SIGKILL is lost
            if self._shell is None or self._shell.poll() is not None:
                self._shell = subprocess.Popen(
                    ["/bin/sh", "-c", _SCRIPT],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            assert self._shell.stdin
            self._shell.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")
            if not self._groups:
                self._shell.stdin.close()
                self._shell.wait()


reaper = _Reaper()

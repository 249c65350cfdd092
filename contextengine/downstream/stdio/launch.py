"""What starting a local server involves on every platform."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Callable

from contextengine.config.clients import UNKNOWN, registered_profile
from contextengine.config.environment import BLAS_THREADS, PREFIX
from contextengine.config.servers.entry import ServerEntry
from contextengine.core.redaction import redact
from contextengine.downstream.wire import NotDelivered

log = logging.getLogger(__name__)

GRACE_SECONDS = 0.6  # for each of EOF and SIGTERM; clients kill the proxy itself after about two seconds
FINAL_OUTPUT_SECONDS = 0.2

# A server that needs one of these gets it through its entry's `env`.
_OWN_VARIABLES = (PREFIX, BLAS_THREADS)
_PROVIDER_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "OPENAI_ADMIN_KEY")
_FLOOD_BYTES = 8192
_KEPT_BYTES = 16_384
_SHOWN_CHARACTERS = 800
_RECORDED_CHARACTERS = 4000
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0  # so that a talkative server does not crowd out the other traces


def child_environment(entry: ServerEntry) -> dict[str, str]:
    """A server's environment: the proxy's, less the proxy's own variables and those meant for other servers."""
    client = registered_profile()
    shares_all = client is not UNKNOWN and client.hides_variable is None  # the server had the providers' keys before
    own = _OWN_VARIABLES if shares_all else (*_OWN_VARIABLES, *_PROVIDER_KEYS)
    inherited = [name for name in os.environ if not name.startswith(own) and name not in entry.withheld]
    return {name: os.environ[name] for name in inherited} | entry.env


def start_failure(entry: ServerEntry, error: Exception) -> NotDelivered:
    if entry.cwd and getattr(error, "filename", None) == entry.cwd:
        return NotDelivered(f'could not be started: its folder {entry.cwd} cannot be entered; correct "cwd"')
    if isinstance(error, FileNotFoundError):
        return NotDelivered(
            f"could not be started: the command `{entry.command}` was not found; install it or give its full path"
        )
    return NotDelivered(f"could not be started: {error}")


def ending(code: int | None) -> str:
    if code is None:
        return "closed its standard input or output"
    return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"


def flood_pause(noise: int, seconds_spent: float) -> float:
    """How long to leave a pipe unread, so that a flood slows its own server and not the others."""
    return min(0.02 + 10 * seconds_spent, 0.25) if noise >= _FLOOD_BYTES else 0.0


class StderrTail:
    """The end of a server's stderr, which usually says why it died. `record` is given its new lines, in batches."""

    def __init__(self, entry: ServerEntry, record: Callable[[str], None]) -> None:
        self._entry = entry
        self._record = record
        self._bytes = b""
        self._unrecorded = 0
        self._timer: asyncio.TimerHandle | None = None
        self._pause = _FIRST_PAUSE
        self._recorded_at = -math.inf

    def feed(self, data: bytes) -> int:
        """Returns how much of the data was noise: all of it."""
        self._bytes = (self._bytes + data)[-_KEPT_BYTES:]
        self._unrecorded += len(data)
        if self._timer is None:
            was_quiet = time.monotonic() - self._recorded_at > _LONGEST_PAUSE
            self._pause = _FIRST_PAUSE if was_quiet else min(2 * self._pause, _LONGEST_PAUSE)
            self._timer = asyncio.get_running_loop().call_later(self._pause, self._record_whole_lines)
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s: %s", self._entry.name, self._readable(data[-_KEPT_BYTES:]))
        return len(data)

    def flush(self) -> None:
        """Records the rest, when the process ends."""
        self._record_up_to(len(self._bytes))

    def _record_whole_lines(self) -> None:
        self._record_up_to(self._bytes.rfind(b"\n") + 1)  # half a line may end in half a secret

    def _record_up_to(self, end: int) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        start = max(len(self._bytes) - self._unrecorded, 0)
        if end <= start:
            return
        self._unrecorded, self._recorded_at = len(self._bytes) - end, time.monotonic()
        # Redacted together with the earlier lines, in which a private key may have begun.
        before, after = self._readable(self._bytes[:start]), self._readable(self._bytes[:end])
        recorded = os.path.commonprefix([before, after])  # noqa: RUF071 - these are not paths
        new = after[len(recorded) :].lstrip("\r\n")
        if new:
            self._record(new if len(new) <= _RECORDED_CHARACTERS else f"…{new[-_RECORDED_CHARACTERS:]}")

    def __str__(self) -> str:
        # Cut after redacting, or the tail of a secret would no longer be recognised.
        return self._readable(self._bytes)[-_SHOWN_CHARACTERS:]

    def _readable(self, data: bytes) -> str:
        return redact(data.decode("utf-8", "replace"), self._entry.secrets).strip()

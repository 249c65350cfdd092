"""The interface between a session and its transport, and the errors that a transport reports."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from contextengine.config.servers.entry import ServerEntry
from contextengine.core.jsonrpc import Peer
from contextengine.core.payloads import Json

Send = Callable[[Json], None]
_WATCH_SECONDS = 0.2


class WireError(Exception):
    """A transport's failure. The message finishes the sentence "Server X ..."."""


class NotDelivered(WireError):
    """The server certainly did not act on the request, and the session is of no further use."""


class Declined(WireError):
    """This one request did not run. The session is sound, and sending it again at once would not help."""


class LoginNeeded(NotDelivered):
    """The server refused the credentials. Trying again is pointless until the user has logged in."""

    def __init__(self, message: str, logged_in_since: Callable[[], bool]) -> None:
        super().__init__(message)
        self._logged_in_since = logged_in_since

    async def wait_for_login(self) -> None:
        """Returns once the user has logged in, in whichever process."""
        while not self._logged_in_since():
            await asyncio.sleep(_WATCH_SECONDS)


class SessionRefused(NotDelivered):
    """A 401 within a session. The server may want a login, or may only have restarted: a new session tells which."""

    def __init__(self, on_new_session: Callable[[], LoginNeeded]) -> None:
        super().__init__("no longer accepts the connection (HTTP 401)")
        self.on_new_session = on_new_session
        """Gives the error to report if the session was new."""


class Endpoint(Protocol):
    """The session, as its transport sees it."""

    entry: ServerEntry
    data_dir: Path
    config_file: Path | None
    peer: Peer
    version: str | None

    def feed(self, output: bytes) -> int:
        """Takes the server's output as lines of JSON, and returns how many of the bytes were junk."""

    def tool_schema(self, name: str) -> Json: ...

    def lost(self, error: WireError) -> None: ...

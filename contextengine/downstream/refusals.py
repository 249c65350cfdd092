"""The ways in which a remote server turns a request away without acting on it."""

import asyncio
from collections.abc import Callable

from contextengine.downstream.wire import Unauthorized, WireError

_WATCH_SECONDS = 0.2


class Declined(WireError):
    """This one request did not run. The link is sound, and sending it again at once would not help."""


class LoginNeeded(Unauthorized):
    def __init__(self, message: str, logged_in_since: Callable[[], bool]) -> None:
        super().__init__(message)
        self._logged_in_since = logged_in_since

    async def lifted(self) -> None:
        """Returns once the user has logged in, in whichever process."""
        while not self._logged_in_since():
            await asyncio.sleep(_WATCH_SECONDS)

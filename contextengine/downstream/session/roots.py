"""Holds calls until a server has applied its client's roots, because a write sent sooner lands in the wrong place."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from contextengine.core.context import Connection
from contextengine.core.errors import RpcError
from contextengine.core.jsonrpc import Peer
from contextengine.downstream.session.callers import Call

_ASKED_WITHIN = 0.25
_ASKED_AGAIN_WITHIN = 2.0  # a server that has asked once is worth a longer wait
_APPLIED_WITHIN = 0.15
_LONGEST_HOLD = 5.0
_PING_SECONDS = 1.0


class Roots:
    """Tracks whether a server has fetched its client's current roots."""

    def __init__(self, peer: Peer, owner: Connection | None) -> None:
        self._peer = peer
        self._owner = owner
        self._known: int | None = None
        """How many of the client's changes the server has been told of. None if it gets no roots."""
        self._unsettled = False
        self._has_asked = False
        self._open_questions = 0
        self._expected_until = 0.0

    def offered(self) -> None:
        """The handshake has told the server that there are roots."""
        assert self._owner
        self._known = self._owner.roots_changes
        self._expect()

    def announce_changes(self) -> None:
        if self._owner and self._known not in (None, self._owner.roots_changes):
            self.offered()
            self._peer.notify("notifications/roots/list_changed", {})

    @contextmanager
    def asked(self) -> Iterator[None]:
        self._has_asked, self._expected_until = True, 0.0
        self._open_questions += 1
        try:
            yield
        except (asyncio.CancelledError, RpcError) as error:
            # The question went unanswered, so the change is announced again before the next call.
            if self._known is not None and self._owner and (self._owner.stateless or not isinstance(error, RpcError)):
                self._known = -1
            raise
        finally:
            self._open_questions -= 1

    async def settled(self, call: Call) -> None:
        """Waits until the server has had time to ask for the roots and apply them."""
        self.announce_changes()
        if not self._unsettled:
            return
        deadline = time.monotonic() + _LONGEST_HOLD
        while (now := time.monotonic()) < deadline and (self._open_questions or now < self._expected_until):
            await asyncio.sleep(0.01)
        while call.questions and call.context.connection.stateless:  # such a client answers within this call
            await asyncio.sleep(0.05)
        if self._has_asked:
            # Its answer shows that the server has read the roots, however busy the machine is.
            with suppress(RpcError, TimeoutError):
                await asyncio.wait_for(self._peer.request("ping", {}), _PING_SECONDS)
            await asyncio.sleep(_APPLIED_WITHIN)
        self._unsettled = time.monotonic() < self._expected_until

    def _expect(self) -> None:
        self._unsettled = True
        self._expected_until = time.monotonic() + (_ASKED_AGAIN_WITHIN if self._has_asked else _ASKED_WITHIN)

"""Lets parallel calls that a server turns away all learn that they did not run.

The first `NotDelivered` ends the link, and every call still waiting on it must then be taken to have run. So it is held
back for a moment, until the calls sent beside it have their own HTTP status.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from contextengine.core.jsonrpc import Peer, RequestId
from contextengine.downstream.wire import NotDelivered

_GLANCE_SECONDS = 0.02
_GLANCES = 50


class Flight:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._undecided: set[RequestId] = set()
        self._turned_away: dict[RequestId, NotDelivered] = {}

    @asynccontextmanager
    async def sending(self, request_id: RequestId) -> AsyncIterator[None]:
        self._undecided.add(request_id)
        try:
            yield
        except NotDelivered as error:
            self._undecided.discard(request_id)
            self._turned_away[request_id] = error
            await self._tell_together()
            raise
        finally:
            self._undecided.discard(request_id)

    async def _tell_together(self) -> None:
        for _ in range(_GLANCES):
            await asyncio.sleep(_GLANCE_SECONDS)
            if not self._undecided:
                break
        while self._turned_away:
            self._peer.fail(*self._turned_away.popitem())

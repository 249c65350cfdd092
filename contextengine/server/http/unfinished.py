"""Limits the time and the memory that requests take while they are still arriving."""

import asyncio
from http import HTTPStatus

from uvicorn.protocols.http.h11_impl import H11Protocol

from contextengine.config.settings import Settings
from contextengine.core.payloads import MAX_MESSAGE_BYTES

_MAX_UNFINISHED_BYTES = 4 * MAX_MESSAGE_BYTES
_TOO_MUCH = f"Unfinished requests are over the limit of {_MAX_UNFINISHED_BYTES // 2**20} MiB together. Try again."


def limited_protocol(settings: Settings) -> type[asyncio.Protocol]:
    """Uvicorn's HTTP protocol with those limits. Middleware could not set them: it never sees half of a header."""

    class Limited(H11Protocol):
        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._start_clock()

        def connection_lost(self, exc: Exception | None) -> None:
            self._release()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self._awaits_body():
                held[self] = held.get(self, 0) + len(data)
                if sum(held.values()) > _MAX_UNFINISHED_BYTES:
                    max(held, key=held.__getitem__)._refuse(HTTPStatus.SERVICE_UNAVAILABLE, _TOO_MUCH)

        def handle_events(self) -> None:
            super().handle_events()
            if self.cycle and not self.cycle.more_body and not self.cycle.response_complete:
                self._release()
            else:
                self._start_clock()

        def on_response_complete(self) -> None:
            held.pop(self, None)  # the rest of a refused body is thrown away as it comes
            super().on_response_complete()

        def _awaits_body(self) -> bool:
            return bool(self.cycle) and self.cycle.more_body and not self.cycle.response_started

        def _start_clock(self) -> None:
            if self._deadline is None:
                seconds = settings.request_timeout
                why = f'The request did not arrive in full within {seconds:g} s. "request_timeout" sets the wait.'
                self._deadline = self.loop.call_later(seconds, self._refuse, HTTPStatus.REQUEST_TIMEOUT, why)

        def _release(self) -> None:
            held.pop(self, None)
            if self._deadline:
                self._deadline.cancel()
                self._deadline = None

        def _refuse(self, status: HTTPStatus, why: str) -> None:
            self._release()
            if self._awaits_body():
                head = f"HTTP/1.1 {status.value} {status.phrase}\r\nconnection: close\r\ncontent-type: text/plain"
                self.transport.write(f"{head}\r\ncontent-length: {len(why)}\r\n\r\n{why}".encode())
            self.transport.close()

    held: dict[Limited, int] = {}
    return Limited

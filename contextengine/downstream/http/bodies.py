"""Reads a remote server's answers within the size limit, into a form that the `mcp` package's parser takes."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing

import httpx2

from contextengine.core.payloads import MAX_MESSAGE_BYTES
from contextengine.downstream.http.surrogates import mask
from contextengine.downstream.lines import TOO_LARGE
from contextengine.downstream.wire import WireError


async def read_body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_MESSAGE_BYTES:
                raise WireError(f"answered with {TOO_LARGE}")
    return mask(bytes(body))


class EventLines(httpx2.AsyncByteStream):
    """`lost` is for the legacy transport, whose one stream carries every answer: its failure ends the link."""

    def __init__(self, response: httpx2.Response, lost: Callable[[WireError], None] | None) -> None:
        self._response = response
        self._lost = lost

    async def __aiter__(self) -> AsyncIterator[bytes]:
        unfinished = bytearray()
        try:
            async with aclosing(self._response.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
                    if len(unfinished) + (end or len(chunk)) > MAX_MESSAGE_BYTES:
                        raise httpx2.SSEError(TOO_LARGE)
                    if end:
                        yield mask(bytes(unfinished) + chunk[:end])
                        unfinished.clear()
                    unfinished += chunk[end:]
        except httpx2.RequestError as error:
            if self._lost is None:
                raise
            too_large = isinstance(error, httpx2.SSEError)
            self._lost(WireError(f"answered with {TOO_LARGE}" if too_large else "closed the connection"))

    async def aclose(self) -> None:
        await self._response.aclose()

"""A remote server over the `mcp` package's streamable HTTP or legacy SSE transport."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared import inbound

from contextengine.core.payloads import MAX_MESSAGE_BYTES, Json, as_object
from contextengine.core.protocol import VERSION_KEY
from contextengine.downstream.lines import TOO_LARGE
from contextengine.downstream.streams import pumped
from contextengine.downstream.wire import Endpoint, NotDelivered, Send, Unauthorized, WireError


class _Rejected(httpx2.RequestError):
    """Carries the reason through the transport, which would otherwise drop the HTTP status."""

    def __init__(self, reason: WireError) -> None:
        super().__init__(str(reason))
        self.reason = reason


@asynccontextmanager
async def open_remote(endpoint: Endpoint, *, sse: bool) -> AsyncIterator[Send]:
    url = endpoint.entry.url
    assert url
    # Reading the certificate store takes long enough to stall other servers' calls.
    client = await asyncio.to_thread(_http_client, endpoint, sse)
    try:
        async with AsyncExitStack() as stack:
            if sse:
                transport = sse_client(
                    url,
                    httpx_client_factory=lambda headers=None, timeout=None, auth=None: client,
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                )
            else:
                await stack.enter_async_context(client)
                transport = streamable_http_client(
                    url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
                )
            streams = await stack.enter_async_context(transport)
            headers_for = partial(_protocol_headers, endpoint)
            yield await stack.enter_async_context(
                pumped(streams, endpoint, ending="closed the connection", headers_for=headers_for, translate=_translate)
            )
    except Exception as error:
        raise _translate(error) from error


def _http_client(endpoint: Endpoint, sse: bool) -> httpx2.AsyncClient:
    async def inspect(response: httpx2.Response) -> None:
        if reason := await _rejection(response):
            if sse:  # this transport stops writing after a failed request, and tells nobody
                endpoint.lost(reason)
            raise _Rejected(reason)

    return httpx2.AsyncClient(
        headers=endpoint.entry.headers,
        timeout=httpx2.Timeout(30, read=None, pool=None),  # `call_timeout` governs the wait for an answer
        limits=httpx2.Limits(max_connections=None),
        event_hooks={"response": [inspect]},
    )


async def _rejection(response: httpx2.Response) -> WireError | None:
    status = f"HTTP {response.status_code}"
    if response.status_code in (401, 403):
        return Unauthorized(f"answered {status}")
    if response.status_code == 429 or response.status_code >= 500:
        wait = response.headers.get("retry-after", "")[:40]
        return WireError(f"answered {status} {response.reason_phrase}" + (f" (Retry-After: {wait})" if wait else ""))
    if int(response.headers.get("content-length", 0)) > MAX_MESSAGE_BYTES:
        return WireError(f"answered with {TOO_LARGE}")
    # The specification says 404 for a session that is gone; many servers say 400.
    if response.status_code in (400, 404) and MCP_SESSION_ID in response.request.headers:
        forgotten = response.status_code == 404 or b"session" in (await response.aread()).lower()
        return NotDelivered("has forgotten the connection") if forgotten else None
    return None


def _translate(error: BaseException) -> WireError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case WireError():
            return error
        case _Rejected():
            return error.reason
        case httpx2.ConnectError() | httpx2.ConnectTimeout():
            return NotDelivered(
                f"could not be reached ({error or type(error).__name__}); check its URL and the network"
            )
        case httpx2.HTTPStatusError():
            return NotDelivered(f"answered HTTP {error.response.status_code}; check its URL")
    return WireError(f"lost the connection ({type(error).__name__})")


def _protocol_headers(endpoint: Endpoint, message: Json) -> dict[str, str]:
    params = as_object(message.get("params"))
    version = as_object(params.get("_meta")).get(VERSION_KEY)
    if version is None:
        return {inbound.MCP_PROTOCOL_VERSION_HEADER: endpoint.version} if endpoint.version else {}
    method = message["method"]
    headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
    if key := inbound.NAME_BEARING_METHODS.get(method):
        headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[key])
    if method == "tools/call":
        mirrored = inbound.x_mcp_header_map(endpoint.tool_schema(params["name"]))
        headers |= inbound.mcp_param_headers(mirrored, as_object(params.get("arguments")))
    return headers

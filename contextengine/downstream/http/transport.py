"""A remote server over the `mcp` package's streamable HTTP or legacy SSE transport."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound

from contextengine.core.errors import RpcError
from contextengine.core.payloads import MAX_MESSAGE_BYTES, Json, as_object
from contextengine.core.protocol import VERSION_KEY
from contextengine.downstream.http.client import Rejected, RemoteClient, network_fault
from contextengine.downstream.http.streams import pumped
from contextengine.downstream.wire import Endpoint, Send, WireError


@asynccontextmanager
async def open_remote(endpoint: Endpoint, *, sse: bool) -> AsyncIterator[Send]:
    url = endpoint.entry.url
    assert url
    # Reading the certificate store takes long enough to stall other servers' calls.
    client = await asyncio.to_thread(RemoteClient, endpoint, sse=sse)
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
    except Exception as error:  # noqa: BLE001 - whatever the transport raises is this server's fault
        cause = _ungrouped(error)
        raise (cause if isinstance(cause, (RpcError, TimeoutError)) else _translate(cause)) from None


def _ungrouped(error: Exception) -> Exception:
    return _ungrouped(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _translate(error: Exception) -> WireError:
    match error:
        case WireError():
            return error
        case Rejected():
            return error.reason
        case httpx2.RequestError():
            return network_fault(error)
    return WireError(f"did not keep to the protocol ({type(error).__name__}); check its URL")


def _protocol_headers(endpoint: Endpoint, message: Json) -> dict[str, str]:
    params = as_object(message.get("params"))
    version = as_object(params.get("_meta")).get(VERSION_KEY)
    if version is None:
        return {inbound.MCP_PROTOCOL_VERSION_HEADER: endpoint.version} if endpoint.version else {}
    method = message["method"]
    headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
    if key := "taskId" if method.startswith("tasks/") else inbound.NAME_BEARING_METHODS.get(method):
        headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[key])
    if method == "tools/call":
        mirrored = inbound.x_mcp_header_map(endpoint.tool_schema(params["name"]))
        headers |= inbound.mcp_param_headers(mirrored, as_object(params.get("arguments")))
    return headers

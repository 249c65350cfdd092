"""The HTTP headers that repeat parts of a message."""

from mcp.shared import inbound

from contextengine.core.payloads import Json, as_object
from contextengine.core.protocol import VERSION_KEY
from contextengine.downstream.wire import Endpoint


def protocol_headers(endpoint: Endpoint, message: Json) -> dict[str, str]:
    params = as_object(message.get("params"))
    version = as_object(params.get("_meta")).get(VERSION_KEY)
    if version is None:
        return {inbound.MCP_PROTOCOL_VERSION_HEADER: endpoint.version} if endpoint.version else {}
    method = message["method"]
    headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
    key = "taskId" if method.startswith("tasks/") else inbound.NAME_BEARING_METHODS.get(method)
    if key:
        headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[key])
    if method == "tools/call":
        mirrored = inbound.x_mcp_header_map(endpoint.tool_schema(params["name"]))
        headers |= inbound.mcp_param_headers(mirrored, as_object(params.get("arguments")))
    return headers


def invalid_mark(schema: Json) -> str | None:
    """What is wrong with the `x-mcp-header` marks in a tool's schema, if anything."""
    return inbound.find_invalid_x_mcp_header(schema)

"""Three fixed resources and one template."""

import json
import re

import mcp_types as types
from mcp.shared.exceptions import MCPError

from .content import IMAGE
from .registry import Context

CONTENTS = [
    types.TextResourceContents(uri="test://static-text", mime_type="text/plain", text="Text that never changes."),
    types.BlobResourceContents(uri="test://static-binary", mime_type=IMAGE.mime_type, blob=IMAGE.data),
    types.TextResourceContents(uri="test://watched-resource", mime_type="text/plain", text="Text to subscribe to."),
]
TEMPLATE = types.ResourceTemplate(
    uri_template="test://template/{id}/data", name="data", description="Echoes its id.", mime_type="application/json"
)


async def list_resources(ctx: Context, params: object) -> types.ListResourcesResult:
    resources = [
        types.Resource(
            uri=item.uri,
            name=item.uri.removeprefix("test://"),
            description=f"Fixed {item.mime_type} content.",
            mime_type=item.mime_type,
        )
        for item in CONTENTS
    ]
    return types.ListResourcesResult(resources=resources)


async def list_templates(ctx: Context, params: object) -> types.ListResourceTemplatesResult:
    return types.ListResourceTemplatesResult(resource_templates=[TEMPLATE])


async def read(ctx: Context, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
    if fixed := [item for item in CONTENTS if item.uri == params.uri]:
        return types.ReadResourceResult(contents=fixed)
    if match := re.fullmatch(r"test://template/([^/]+)/data", params.uri):
        data = types.TextResourceContents(
            uri=params.uri, mime_type=TEMPLATE.mime_type, text=json.dumps({"id": match[1]})
        )
        return types.ReadResourceResult(contents=[data])
    raise MCPError(types.INVALID_PARAMS, f"No resource at {params.uri}", {"uri": params.uri})


async def acknowledge(ctx: Context, params: object) -> types.EmptyResult:
    """No resource ever changes, so a subscription needs no bookkeeping."""
    return types.EmptyResult()

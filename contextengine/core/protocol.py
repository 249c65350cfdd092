"""The facts of MCP that both the front and the downstream clients need."""

from contextengine.core.payloads import Json
from contextengine.core.version import VERSION

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSION = "2026-07-28"
IDENTITY = {"name": "contextengine", "version": VERSION}

# The stateless era's envelope, in `_meta`.
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SERVER_KEY = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
RELATED_TASK_KEY = "io.modelcontextprotocol/related-task"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
URL_ELICITATION_REQUIRED = -32042
UNSUPPORTED_VERSION = -32022
RATE_LIMITED = 429  # our own, so outside the range that JSON-RPC reserves

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

# What a server may ask of a client, and the capability that the client needs for it.
QUESTIONS = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
    **dict.fromkeys(("tasks/get", "tasks/result", "tasks/cancel"), "tasks"),
}

# What a stateless client adds when it sends a request again with the answers.
INPUT_FIELDS = ("inputResponses", "requestState")

# Each list's change notification, and the flag that asks for it on a stateless `subscriptions/listen`.
LIST_CHANGES = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
}


def envelope(capabilities: Json) -> Json:
    """The `_meta` of the proxy's requests to a stateless server."""
    return {VERSION_KEY: STATELESS_VERSION, CLIENT_KEY: IDENTITY, CAPABILITIES_KEY: capabilities}


def needs_input(result: Json) -> bool:
    """Whether this is a stateless server's question rather than its answer."""
    return result.get("resultType") == "input_required"

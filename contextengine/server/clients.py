"""Which exposure a client gets."""

from contextengine.core.context import Connection

# By a part of the name that each gives in `initialize`.
_MISHANDLE_A_CHANGING_LIST = {
    "claude-ai": "Claude Desktop lists again, but cannot call the new tools",
    "cursor": "ignores the notification",
    "codex": "ignores the notification",
    "visual studio code": "uses the new list only from the next user turn",
}


def choose_exposure(setting: str, connection: Connection) -> str:
    if connection.stateless:  # that protocol forbids a list that differs by connection
        return "all" if setting == "all" else "stable"
    if setting != "auto":
        return setting
    client = connection.client.casefold()
    return "stable" if any(name in client for name in _MISHANDLE_A_CHANGING_LIST) else "routed"

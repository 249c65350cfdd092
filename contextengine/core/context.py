"""What travels with a call: its scope, its client, and the way back to that client."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Protocol

from contextengine.core.errors import RpcError
from contextengine.core.payloads import Json
from contextengine.core.protocol import HANDSHAKE_VERSIONS, LOG_LEVELS, METHOD_NOT_FOUND, QUESTIONS
from contextengine.core.revisions import question_for
from contextengine.core.scope import Scope

_MOST_MADE = 100


class Channel(Protocol):
    """The way back to a client. Notifications arrive in the order given."""

    def notify(self, method: str, params: Json) -> None: ...

    async def request(self, method: str, params: Json) -> Json: ...


@dataclass(eq=False)
class Connection:
    """One client, and what is remembered about it between calls."""

    id: str = field(default_factory=lambda: secrets.token_hex(8))
    client: str = ""
    local: bool = False
    """It started this process, so the two share a user, a working folder and an environment."""
    stateless: bool = False
    capabilities: Json = field(default_factory=dict)
    channel: Channel | None = None
    """For messages outside any request. A stateless client has none."""
    log_level: str | None = None
    """As the client set it. Until it does, a handshake client gets every message."""
    exposure: str = "stable"
    routed: dict[str, int] = field(default_factory=dict)
    """The tools that routes have added to its list, in listed order, each with the number of its latest route."""
    introduced: set[str] = field(default_factory=set)
    """The servers whose instructions this client has been given."""
    conversation: str | None = None
    """The id of the conversation whose hook last reached the proxy. None if no hook has."""
    prompt: str = field(default="", repr=False)
    """That conversation's latest request, redacted. It is never stored."""
    route_query: str = field(default="", repr=False)
    """That of its latest route."""
    made: dict[str, str] = field(default_factory=dict)
    """The ids of the conversation's stored results and plans, oldest first, each with a one-line subject."""
    roots_changes: int = 0
    anonymous: bool = False
    """A stateless client over HTTP, which cannot be told from another of the same name."""
    closed: bool = False
    version: str = HANDSHAKE_VERSIONS[-1]
    """The revision of the protocol that it speaks."""

    def note_made(self, id: str, subject: str = "") -> None:
        self.made[id] = subject
        if len(self.made) > _MOST_MADE:
            del self.made[next(iter(self.made))]


@dataclass(frozen=True, slots=True)
class CallContext:
    """Who is calling, from which client, and how to reach that client while the call runs."""

    scope: Scope = field(default_factory=Scope)
    connection: Connection = field(default_factory=Connection)
    channel: Channel | None = None
    capabilities: Json = field(default_factory=dict)
    log_level: str | None = None
    meta: Json = field(default_factory=dict)
    """The caller's `_meta`, less the protocol's envelope."""
    extra: Json = field(default_factory=dict)
    """The request's other fields, such as a stateless client's `requestState`, to be relayed as they are."""
    retries_for_input: bool = False
    """The caller takes an `input_required` result and sends the same request again with the answers."""
    indirect: bool = False
    """The client did not see this tool's name, so its own approval rules did not apply."""
    read_only: bool = False

    def inner(self) -> "CallContext":
        """The context for one of several calls that a built-in tool makes for its caller."""
        return replace(self, indirect=True, extra={}, retries_for_input=False)

    def progress(self, update: Json) -> None:
        token = self.meta.get("progressToken")
        if token is not None and self.channel:
            self.channel.notify("notifications/progress", {**update, "progressToken": token})

    def log(self, message: Json) -> None:
        level = message.get("level")
        if self.channel and self.log_level in LOG_LEVELS and level in LOG_LEVELS[LOG_LEVELS.index(self.log_level) :]:
            self.channel.notify("notifications/message", message)

    async def ask(self, method: str, params: Json) -> Json:
        """Puts a server's elicitation, sampling or roots request to the client."""
        if self.channel is None or QUESTIONS.get(method) not in self.capabilities:
            raise RpcError(METHOD_NOT_FOUND, f"The client does not support {method}.")
        return await self.channel.request(method, question_for(self.connection.version, method, params))


def outside_requests(connection: Connection) -> CallContext:
    """The context for what a server says to a client while none of its calls is running."""
    return CallContext(
        connection=connection,
        channel=connection.channel,
        capabilities=connection.capabilities,
        log_level=connection.log_level or "debug",
    )

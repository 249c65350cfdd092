"""What a transport needs from the session that it carries, and how it reports trouble."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from contextengine.config.servers.entry import ServerEntry
from contextengine.core.jsonrpc import Peer
from contextengine.core.payloads import Json

Send = Callable[[Json], None]


class WireError(Exception):
    """The message finishes the sentence "Server X ..."."""


class NotDelivered(WireError):
    """The server certainly did not act on the request, and the session is of no further use."""


class Unauthorized(NotDelivered):
    """Trying again is pointless until the user has logged in."""


class Endpoint(Protocol):
    entry: ServerEntry
    data_dir: Path
    config_file: Path | None
    peer: Peer
    version: str | None

    def tool_schema(self, name: str) -> Json: ...

    def lost(self, error: WireError) -> None: ...

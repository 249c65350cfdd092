"""The servers that one workspace reaches: those that all share, and those that run with its own credentials."""

from collections.abc import Iterable, Iterator, Mapping

from contextengine.core.context import Connection
from contextengine.core.names import may_belong
from contextengine.downstream.server import Downstream, ServerStatus


class Roster:
    def __init__(self, servers: Iterable[Downstream], skipped: Mapping[str, str]) -> None:
        self._servers = {server.name: server for server in servers}
        self.skipped = skipped

    def __iter__(self) -> Iterator[Downstream]:
        return iter(self._servers.values())

    def get(self, name: str) -> Downstream | None:
        return self._servers.get(name)

    def possible_owners(self, name: str) -> list[Downstream]:
        """The servers that might have a tool or prompt of this name, once they run."""
        owners = [server for server in self if may_belong(name, server.entry.tool_prefix)]
        return [server for server in owners if server.entry.tool_prefix] or owners

    def skipped_owner(self, name: str) -> str | None:
        """Why the server that would have this name was left out of the config, if one was."""
        return next((reason for server, reason in self.skipped.items() if may_belong(name, server)), None)

    def start_ahead(self, name: str, connection: Connection) -> None:
        """Starts a server that is about to be called, unless that has just failed."""
        if (server := self.get(name)) and (supervisor := server.supervisor(connection)).state == "stopped":
            supervisor.used = True
            supervisor.start()

    def statuses(self, connection: Connection | None = None) -> list[ServerStatus]:
        skipped = [ServerStatus(name, "failed", None, reason) for name, reason in self.skipped.items()]
        return [server.status(connection) for server in self] + skipped

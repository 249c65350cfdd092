"""The servers' prompts, under `server__prompt` names."""

from collections.abc import Iterator

from contextengine.core.context import CallContext
from contextengine.core.errors import RpcError
from contextengine.core.names import nearest, qualify, spellings
from contextengine.core.payloads import Json
from contextengine.core.protocol import INVALID_PARAMS
from contextengine.core.scope import Scope
from contextengine.downstream.fleet import Fleet
from contextengine.downstream.server import Downstream


class Prompts:
    """Lists and gets the prompts of all servers, within the caller's role."""

    def __init__(self, fleet: Fleet, separator: str) -> None:
        self._fleet = fleet
        self._separator = separator

    def list(self, scope: Scope | None = None) -> list[Json]:
        scope = scope or self._fleet.config.settings.scope
        named: dict[str, Json] = {}
        for server in self._fleet.of(scope):
            for prompt in self._permitted(server, scope):
                name = qualify(server.entry.tool_prefix, prompt["name"], self._separator)
                named.setdefault(name, {**prompt, "name": name})
        return list(named.values())

    async def get(self, name: str, params: Json, context: CallContext) -> Json:
        server, original = await self.owner(name, context)
        return await server.request("prompts/get", {**params, "name": original}, context)

    async def owner(self, name: str, context: CallContext) -> tuple[Downstream, str]:
        """The prompt's server, and what that server calls it."""
        owners = self._fleet.of(context.scope).possible_owners(name)

        def find() -> tuple[Downstream, str] | None:
            for server in owners:
                for prompt in self._permitted(server, context.scope):
                    if name in spellings(server.entry.tool_prefix, prompt["name"]):
                        return server, prompt["name"]
            return None

        if found := find() or await self._fleet.consult(owners, context.connection, find):
            return found
        close = nearest(name, (prompt["name"] for prompt in self.list(context.scope)))
        raise RpcError(INVALID_PARAMS, f"Unknown prompt: {name}." + (f" Nearest: {', '.join(close)}." if close else ""))

    def _permitted(self, server: Downstream, scope: Scope) -> Iterator[Json]:
        role = self._fleet.config.settings.rules_of(scope.role)
        prefixes = (server.name, server.entry.tool_prefix)
        for prompt in server.listing.items.get("prompts", ()):
            names = (name for prefix in prefixes for name in spellings(prefix, prompt["name"]))
            if not (role and role.prompts) or role.prompts.permits(*names):
                yield prompt

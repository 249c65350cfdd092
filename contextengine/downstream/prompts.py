"""The servers' prompts, under `server__prompt` names."""

from contextengine.core.context import CallContext
from contextengine.core.errors import RpcError
from contextengine.core.names import nearest, qualify, spellings
from contextengine.core.payloads import Json
from contextengine.core.protocol import INVALID_PARAMS
from contextengine.downstream.fleet import Fleet
from contextengine.downstream.server import Downstream


class Prompts:
    def __init__(self, fleet: Fleet, separator: str) -> None:
        self._fleet = fleet
        self._separator = separator

    def list(self) -> list[Json]:
        named: dict[str, Json] = {}
        for server in self._fleet:
            for prompt in server.listing.items.get("prompts", ()):
                name = qualify(server.entry.tool_prefix, prompt["name"], self._separator)
                named.setdefault(name, {**prompt, "name": name})
        return list(named.values())

    async def get(self, name: str, params: Json, context: CallContext) -> Json:
        server, original = await self.owner(name, context)
        return await server.request("prompts/get", {**params, "name": original}, context)

    async def owner(self, name: str, context: CallContext) -> tuple[Downstream, str]:
        """The prompt's server, and what that server calls it."""
        owners = self._fleet.possible_owners(name)

        def find() -> tuple[Downstream, str] | None:
            return next(((server, original) for server in owners if (original := _original(server, name))), None)

        if found := find() or await self._fleet.consult(owners, context.connection, find):
            return found
        close = nearest(name, (prompt["name"] for prompt in self.list()))
        raise RpcError(INVALID_PARAMS, f"Unknown prompt: {name}." + (f" Nearest: {', '.join(close)}." if close else ""))


def _original(server: Downstream, name: str) -> str | None:
    originals = (str(prompt["name"]) for prompt in server.listing.items.get("prompts", ()))
    return next((original for original in originals if name in spellings(server.entry.tool_prefix, original)), None)

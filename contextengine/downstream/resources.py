"""The servers' resources and templates. A URI changes only when an earlier server lists the same one."""

import re
from collections.abc import Sequence

from contextengine.core.context import CallContext
from contextengine.core.errors import RpcError
from contextengine.core.payloads import Json, digest
from contextengine.core.protocol import INVALID_PARAMS, RESOURCE_NOT_FOUND
from contextengine.downstream.fleet import Fleet
from contextengine.downstream.listing import LISTS, Kind
from contextengine.downstream.server import Downstream

_EXPRESSION = re.compile(r"\{[^}]*\}")


class Resources:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def list(self, kind: Kind) -> list[Json]:
        identity = LISTS[kind][2]
        listed: dict[str, Json] = {}
        for server in self._fleet:
            for item in server.listing.items.get(kind, ()):
                uri = _alias(server) + item[identity] if item[identity] in listed else item[identity]
                listed[uri] = {**item, identity: uri}
        return list(listed.values())

    async def read(self, uri: str, context: CallContext) -> Json:
        *others, last = await self.owners(uri, context)
        for server, original in others:
            try:
                return await self._read(server, original, uri, context)
            except RpcError:
                continue
        return await self._read(*last, uri, context)

    async def owners(self, uri: str, context: CallContext) -> Sequence[tuple[Downstream, str]]:
        """The servers that may have this resource, likeliest first, each with its own URI for it."""
        if not (owners := self._claimants(uri)):
            await self._fleet.wait_until_known()
            owners = self._claimants(uri) or self._running(uri, context)
        if not owners:
            code = INVALID_PARAMS if context.connection.stateless else RESOURCE_NOT_FOUND
            raise RpcError(code, f"No server has the resource {uri}.", {"uri": uri})
        return owners

    async def _read(self, server: Downstream, original: str, uri: str, context: CallContext) -> Json:
        result = await server.request("resources/read", {"uri": original}, context)
        if original == uri or not isinstance(result.get("contents"), list):
            return result
        contents = [
            {**part, "uri": uri} if isinstance(part, dict) and part.get("uri") == original else part
            for part in result["contents"]
        ]
        return {**result, "contents": contents}

    def _claimants(self, uri: str) -> Sequence[tuple[Downstream, str]]:
        for server in self._fleet:
            if uri.startswith(_alias(server)):
                return [(server, uri.removeprefix(_alias(server)))]
        for server in self._fleet:
            if any(item["uri"] == uri for item in server.listing.items.get("resources", ())):
                return [(server, uri)]
        return [
            (server, uri)
            for server in self._fleet
            if any(_fits(item["uriTemplate"], uri) for item in server.listing.items.get("resourceTemplates", ()))
        ]

    def _running(self, uri: str, context: CallContext) -> Sequence[tuple[Downstream, str]]:
        """A tool's result may link to a resource that is in no list. The server that spoke last is the likeliest."""
        offering = [server for server in self._fleet if "resources" in server.listing.capabilities]
        links = [(link, server) for server in offering if (link := server.supervisor(context.connection).running)]
        servers = [server for _, server in sorted(links, key=lambda pair: -pair[0].callers.last_active)]
        return [(server, uri) for server in servers or (offering if len(offering) == 1 else [])]


def _alias(server: Downstream) -> str:
    """Goes in front of the scheme, so that the result is still a URI, and a template still a template."""
    plain = re.fullmatch(r"[a-z][a-z0-9-]*", server.name)
    return f"mcp-{server.name if plain else digest(server.name)[:8]}+"


def _fits(template: str, uri: str) -> bool:
    """Loose on purpose: this only picks the server, which does the real matching."""
    first, *literals = _EXPRESSION.split(template)
    position = len(first) if uri.startswith(first) else -1
    for literal in literals:
        if position >= 0 and (position := uri.find(literal, position)) >= 0:
            position += len(literal)
    return position >= 0

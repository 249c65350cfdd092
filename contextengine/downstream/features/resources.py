"""The servers' resources and templates. A URI changes only when an earlier server lists the same one."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import unquote

from contextengine.config.teams import ToolRules
from contextengine.core.context import CallContext
from contextengine.core.errors import RpcError, ServerUnavailable
from contextengine.core.payloads import Json
from contextengine.core.protocol import INVALID_PARAMS, RESOURCE_NOT_FOUND
from contextengine.core.scope import Scope
from contextengine.downstream.fleet import Fleet
from contextengine.downstream.server import Downstream
from contextengine.downstream.session.listing import LISTS, Kind
from contextengine.downstream.session.uris import claimants, relinked

# What a server may resolve to a place that the text does not name: dot segments, doubled slashes, blanks at the ends.
_INDIRECT = re.compile(r"[/\\]\.\.?(?:[/\\?#]|$)|[^:/]//|\\|^\s|\s$|[\x00-\x1f]")


class Resources:
    """Lists and reads the resources of all servers, within the caller's role."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def list(self, kind: Kind, scope: Scope | None = None) -> list[Json]:
        scope = scope or self._fleet.config.settings.scope
        identity = LISTS[kind][2]
        listed: dict[str, Json] = {}
        hidden = set()  # filtered last, so that an item's URI does not depend on the role
        for server in self._fleet.of(scope):
            for item in server.listing.items.get(kind, ()):
                uri = server.claims.alias + item[identity] if item[identity] in listed else item[identity]
                listed[uri] = {**item, identity: uri}
                if not self.permits(scope, server, item[identity]):
                    hidden.add(uri)
        return [item for uri, item in listed.items() if uri not in hidden]

    def permits(self, scope: Scope, server: Downstream, uri: str) -> bool:
        """Whether the role may read the server's own URI. Escapes, capitals and `..` cannot get round its rules."""
        role = self._fleet.config.settings.rules_of(scope.role)
        rules = role.resources if role else None
        if not rules:
            return True
        plain = unquote(uri)
        if _INDIRECT.search(plain) and not server.claims.lists(uri):
            return False
        forms = [alias + form for alias in ("", server.claims.alias) for form in (uri, plain)]
        folded = ToolRules(deny=tuple(glob.casefold() for glob in rules.deny))
        return rules.permits(*forms) and not folded.denies(*(form.casefold() for form in forms), _bare(plain))

    async def read(self, uri: str, context: CallContext) -> Json:
        *others, last = await self.owners(uri, context)
        for server, original in others:
            try:
                return await _read(server, original, uri, context)
            except RpcError:
                continue
        return await _read(*last, uri, context)

    async def owners(self, uri: str, context: CallContext) -> Sequence[tuple[Downstream, str]]:
        """The servers that may have this resource, likeliest first, each with its own URI for it."""
        roster = self._fleet.of(context.scope)
        find = partial(claimants, roster, uri)
        owners = find()
        if not owners:
            await self._fleet.wait_until_known(roster)
            owners = find() or self._running(uri, context)
        if not owners:
            starting = [server for server in roster if server.status().state == "starting"]
            with suppress(ServerUnavailable):
                owners = await self._fleet.consult(starting, context.connection, find) or ()
        owners = [owner for owner in owners if self.permits(context.scope, *owner)]
        if not owners:
            code = INVALID_PARAMS if context.connection.stateless else RESOURCE_NOT_FOUND
            raise RpcError(code, f"No server has the resource {uri}.", {"uri": uri})
        return owners

    def _running(self, uri: str, context: CallContext) -> Sequence[tuple[Downstream, str]]:
        """Guesses the owners of a URI that is in no list, as a tool's link may be: the most recently active first."""
        offering = [server for server in self._fleet.of(context.scope) if "resources" in server.listing.capabilities]
        sessions = {server: server.supervisor(context.connection).running for server in offering}
        last_active = {server: session.callers.last_active for server, session in sessions.items() if session}
        if not last_active and len(offering) == 1:
            return [(offering[0], uri)]
        return [(server, uri) for server in sorted(last_active, key=lambda server: -last_active[server])]


def _bare(uri: str) -> str:
    return re.split("[?#]", uri)[0].rstrip("/").casefold()


async def _read(server: Downstream, original: str, uri: str, context: CallContext) -> Json:
    result = await server.request("resources/read", {"uri": original}, context)
    return relinked(result, lambda given: uri if given == original else given)

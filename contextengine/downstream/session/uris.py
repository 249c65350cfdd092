"""Finds which server a resource's URI belongs to. A URI gets a prefix only if an earlier server has the same one."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from contextengine.core.payloads import Json, digest
from contextengine.downstream.session.listing import Listing

_EXPRESSION = re.compile(r"\{[^}]*\}")


class Claims:
    """The URIs that one server's lists cover."""

    def __init__(self, server: str, listing: Listing) -> None:
        plain = re.fullmatch(r"[a-z][a-z0-9-]*", server)
        self.alias = f"mcp-{server if plain else digest(server)[:8]}+"
        """Goes in front of the scheme, so that the result is still a URI, and a template still a template."""
        self._uris = {item["uri"] for item in listing.items.get("resources", ())}
        templates = listing.items.get("resourceTemplates", ())
        self._templates = [_EXPRESSION.split(item["uriTemplate"]) for item in templates]

    def lists(self, uri: str) -> bool:
        return uri in self._uris

    def covers(self, uri: str) -> bool:
        return self.lists(uri) or any(_fits(literals, uri) for literals in self._templates)


class Claimant(Protocol):
    claims: Claims


C = TypeVar("C", bound=Claimant)


def claimants(servers: Iterable[C], uri: str) -> Sequence[tuple[C, str]]:
    """The servers that a client's URI may mean, likeliest first, each with its own URI for it."""
    for server in servers:
        if uri.startswith(server.claims.alias):
            return [(server, uri.removeprefix(server.claims.alias))]
    for server in servers:
        if server.claims.lists(uri):
            return [(server, uri)]
    return [(server, uri) for server in servers if server.claims.covers(uri)]


def public_uri(servers: Iterable[C], server: C, uri: str) -> str:
    """The URI by which a client reaches this server's resource."""
    taken = server.claims.covers(uri) and any(first is not server for first, _ in claimants(servers, uri)[:1])
    return server.claims.alias + uri if taken else uri


def own_uri(servers: Iterable[C], server: C, text: str) -> str:
    """Undoes `public_uri`, for a link that the model passes back as an argument. Any other text stays as it is."""
    uri = text.removeprefix(server.claims.alias)
    if uri == text or not server.claims.covers(uri):
        return text
    return uri if any(other is not server and other.claims.covers(uri) for other in servers) else text


def relinked(result: Json, public: Callable[[str], str]) -> Json:
    """A tool's, prompt's or resource's result, with each link and embedded resource under its public URI."""

    def addressed(item: Any) -> Any:
        known = isinstance(item, dict) and isinstance(item.get("uri"), str)
        return {**item, "uri": public(item["uri"])} if known else item

    def block(item: Any) -> Any:
        match item:
            case {"type": "resource_link"}:
                return addressed(item)
            case {"type": "resource", "resource": resource}:
                return {**item, "resource": addressed(resource)}
            case {"role": _, "content": content}:
                return {**item, "content": block(content)}
        return item

    lists = (("content", block), ("messages", block), ("contents", addressed))
    return result | {key: list(map(each, result[key])) for key, each in lists if isinstance(result.get(key), list)}


def _fits(literals: Sequence[str], uri: str) -> bool:
    """Whether the URI has a template's literal parts in order. The server does the exact matching."""
    if not uri.startswith(literals[0]):
        return False
    rest = uri
    for literal in filter(None, literals):
        _, found, rest = rest.partition(literal)
        if not found:
            return False
    return True

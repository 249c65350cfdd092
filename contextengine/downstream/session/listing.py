"""What a server offers, read page by page. Each item is checked, so that a malformed one loses only itself."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from contextengine.core.errors import RpcError
from contextengine.core.payloads import Json, as_object, well_formed, well_formed_json, without_non_finite
from contextengine.core.protocol import INTERNAL_ERROR, METHOD_NOT_FOUND, SERVER_KEY
from contextengine.downstream.session.session import ServerSession

_FIELD_TYPES: dict[str, type] = {
    "title": str,
    "description": str,
    "mimeType": str,
    "annotations": dict,
    "execution": dict,
    "_meta": dict,
    "icons": list,
    "arguments": list,
    "outputSchema": dict,
}
_ANNOTATION_TYPES: dict[str, type] = {
    "title": str,
    "readOnlyHint": bool,
    "destructiveHint": bool,
    "idempotentHint": bool,
    "openWorldHint": bool,
}
Kind = Literal["tools", "prompts", "resources", "resourceTemplates"]

MAX_PAGES = 1000
MAX_ITEMS = 50_000
_MAX_PROBLEMS = 20
_LONGEST_TTL_MS = 2**53

# Each list's capability, method, and the field that identifies an item.
LISTS: dict[Kind, tuple[str, str, str]] = {
    "tools": ("tools", "tools/list", "name"),
    "prompts": ("prompts", "prompts/list", "name"),
    "resources": ("resources", "resources/list", "uri"),
    "resourceTemplates": ("resources", "resources/templates/list", "uriTemplate"),
}


class Malformed(ValueError):
    """The item cannot be used. The message says why."""


def checked(item: Any, identity: str) -> Json:
    """The item, less its optional fields of the wrong type. A sound item comes back unchanged."""
    if not isinstance(item, dict) or not isinstance(item.get(identity), str) or not item[identity]:
        raise Malformed(f"it has no {identity}")
    # Half an emoji, as JavaScript leaves when it cuts a description, makes Python clients and model APIs refuse it all.
    sound = _well_typed(without_non_finite(well_formed_json(item)), _FIELD_TYPES)
    if sound[identity] != item[identity]:
        raise Malformed(f"its {identity} is not valid Unicode")
    if not isinstance(sound.get("name"), str):
        sound["name"] = item[identity]
    for member, key in (("icons", "src"), ("arguments", "name")):
        if member in sound:
            sound[member] = [part for part in sound[member] if isinstance(as_object(part).get(key), str)]
    return sound


def checked_tool(item: Any) -> Json:
    tool = checked(item, "name")
    tool["inputSchema"] = _object_schema(tool.get("inputSchema") or {})
    if "annotations" in tool:
        tool["annotations"] = _well_typed(tool["annotations"], _ANNOTATION_TYPES)
    if "outputSchema" in tool:
        try:
            tool["outputSchema"] = _object_schema(tool["outputSchema"], default_type=None)
        except Malformed:
            del tool["outputSchema"]
    return tool


def _check_header_marks(tool: Json) -> None:
    """Over HTTP a stateless server gets the marked arguments as headers too, so a bad mark spoils the tool."""
    from contextengine.downstream.http.headers import invalid_mark  # slow, but the transport has loaded it

    if problem := invalid_mark(tool["inputSchema"]):
        raise Malformed(f"its schema is invalid ({problem[:200]})")


def _well_typed(given: Json, types: dict[str, type]) -> Json:
    return {key: value for key, value in given.items() if isinstance(value, types.get(key, object))}


def _object_schema(schema: Any, default_type: str | None = "object") -> Json:
    if not isinstance(schema, dict) or schema.get("type", default_type) != "object":
        raise Malformed("its schema does not describe an object")
    sound = {**_well_typed(schema, {"required": list, "$schema": str}), "type": "object"}
    if "required" in sound:
        sound["required"] = [name for name in sound["required"] if isinstance(name, str)]
    if "properties" in sound:
        properties = sound["properties"] or {}  # PHP and Lua write an empty object as []
        if not isinstance(properties, dict) or not all(isinstance(part, (dict, bool)) for part in properties.values()):
            raise Malformed("its schema's properties are not schemas")
        # The TypeScript client refuses boolean schemas here; these mean the same.
        booleans = {name: part for name, part in properties.items() if isinstance(part, bool)}
        sound["properties"] = properties | {name: {} if allows else {"not": {}} for name, allows in booleans.items()}
    return sound


class Listed(NamedTuple):
    """One list as it was read: its usable items, what was wrong with the others, and its `ttlMs` in seconds."""

    items: list[Json]
    problems: list[str]
    ttl: float | None = None


@dataclass(frozen=True)
class Listing:
    """A server's lists and capabilities. A list that could not be read is absent from `items`, never empty."""

    items: dict[Kind, list[Json]] = field(default_factory=dict)
    problems: dict[Kind, list[str]] = field(default_factory=dict)
    capabilities: Json = field(default_factory=dict)
    description: str = ""
    instructions: str = ""
    ttls: dict[Kind, float | None] = field(default_factory=dict)
    """For how many seconds the server said that each list stays fresh."""

    @classmethod
    def from_cache(cls, stored: Json) -> "Listing":
        """Another version may have written it, with other fields."""
        return cls(**{part.name: without_non_finite(stored[part.name]) for part in fields(cls) if part.name in stored})

    @property
    def complete(self) -> bool:
        return self.items.keys() == LISTS.keys()

    def updated(self, session: ServerSession, kind: Kind, listed: Listed) -> "Listing":
        info = as_object(session.greeting.get("serverInfo") or as_object(session.greeting.get("_meta")).get(SERVER_KEY))
        return Listing(
            {**self.items, kind: listed.items},
            {**self.problems, kind: listed.problems},
            session.capabilities,
            well_formed(str(info.get("description") or "")),
            well_formed(str(session.greeting.get("instructions") or "")),
            {**self.ttls, kind: listed.ttl},
        )


async def read_list(session: ServerSession, kind: Kind) -> Listed:
    capability, method, identity = LISTS[kind]
    declared = capability in session.capabilities
    # Some servers forget to declare anything, and most clients ask them for tools all the same.
    if not declared and (kind != "tools" or session.capabilities.keys() & {"prompts", "resources"}):
        return Listed([], [])
    try:
        raw, problems, ttl = await read_pages(session, method, kind)
    except RpcError as error:
        if error.code == METHOD_NOT_FOUND and not (declared and kind == "tools"):
            return Listed([], [])
        raise
    items: dict[str, Json] = {}
    for position, candidate in enumerate(raw, start=1):
        try:
            item = checked_tool(candidate) if kind == "tools" else checked(candidate, identity)
            if kind == "tools" and session.stateless and session.entry.url:
                _check_header_marks(item)
            if items.setdefault(item[identity], item) != item:
                raise Malformed("an earlier one has the same name")
        except Malformed as error:
            label = str(as_object(candidate).get(identity) or f"number {position}")[:80]
            problems.append(f"{method}: skipped {well_formed(label)}, because {error}")
    return Listed(list(items.values()), problems[:_MAX_PROBLEMS], ttl)


async def read_pages(session: ServerSession, method: str, kind: str) -> tuple[list[object], list[str], float | None]:
    """The items of every page, any problem with the paging, and the shortest `ttlMs` in seconds."""
    ttls: list[float] = []
    items: list[object] = []
    cursors: set[str] = set()
    params: Json = {}
    while True:
        page = await session.own_request(method, params)
        if not isinstance(page.get(kind), list):
            raise RpcError(INTERNAL_ERROR, f"its answer to {method} holds no list")
        items += page[kind]
        if isinstance(milliseconds := page.get("ttlMs"), (int, float)) and milliseconds < _LONGEST_TTL_MS:
            ttls.append(max(milliseconds, 0) / 1000)
        ttl = min(ttls, default=None)
        if not (cursor := page.get("nextCursor")):
            return items, [], ttl
        if str(cursor) in cursors or len(cursors) >= MAX_PAGES or len(items) >= MAX_ITEMS:
            return items, [f"{method}: its cursor never ends, so reading stopped after {len(cursors) + 1} pages"], ttl
        cursors.add(str(cursor))
        params = {"cursor": cursor}

"""Checks what a server lists, one item at a time, so that a malformed one cannot make a client reject them all."""

from typing import Any

from contextengine.core.payloads import Json, well_formed_json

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


class Malformed(ValueError):
    """The item cannot be used. The message says why."""


def checked(item: Any, identity: str) -> Json:
    """The item, less its optional fields of the wrong type. A sound item comes back unchanged."""
    if not isinstance(item, dict) or not isinstance(item.get(identity), str) or not item[identity]:
        raise Malformed(f"it has no {identity}")
    # Half an emoji, as JavaScript leaves when it cuts a description, makes Python clients and model APIs refuse it all.
    sound = _well_typed(well_formed_json(item), _FIELD_TYPES)
    if sound[identity] != item[identity]:
        raise Malformed(f"its {identity} is not valid Unicode")
    if not isinstance(sound.get("name"), str):
        sound["name"] = item[identity]
    for field, key in (("icons", "src"), ("arguments", "name")):
        if field in sound:
            sound[field] = [part for part in sound[field] if isinstance(part, dict) and isinstance(part.get(key), str)]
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


def _well_typed(fields: Json, types: dict[str, type]) -> Json:
    return {key: value for key, value in fields.items() if isinstance(value, types.get(key, object))}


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
        sound["properties"] = {
            name: {} if part is True else {"not": {}} if part is False else part for name, part in properties.items()
        }
    return sound

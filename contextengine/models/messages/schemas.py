"""A tool's schema as every provider accepts it, and the way back to the arguments that its server expects."""

import re
from collections.abc import Iterator
from copy import deepcopy
from itertools import count
from typing import Any
from urllib.parse import unquote

from contextengine.core.payloads import Json, as_object

_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")  # Anthropic's rule for a property's name
_NOT_IN_A_KEY = re.compile(r"[^a-zA-Z0-9_.-]")
_CHOICES = ("oneOf", "anyOf", "allOf")
_NOT_AT_THE_TOP = (*_CHOICES, "enum", "not")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_LISTS = (*_CHOICES, "prefixItems")
_SINGLE = ("items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else")
_TYPES = {"null", "boolean", "object", "array", "number", "string", "integer"}
_SHAPES: dict[str, Any] = {
    **dict.fromkeys(_BY_NAME, dict),
    **dict.fromkeys((*_LISTS, "required", "enum", "examples"), list),
    **dict.fromkeys(_SINGLE, dict | bool),
    **dict.fromkeys(("description", "title", "pattern", "format", "$ref"), str),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), int | float),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"), int),
}


def api_schema(schema: Json) -> Json:
    """In draft 2020-12, with a plain object at the top. What that cannot say is left to the server to validate."""
    properties = dict(as_object(schema.get("properties")))
    for choice in _choices(schema):
        properties = {**as_object(choice.get("properties")), **properties}
    kept = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    required = [name for part in (schema, *_listed(schema.get("allOf"))) for name in _names(part.get("required"))]
    kept |= {"type": "object", "properties": properties, **({"required": required} if required else {})}
    converted = as_object(_converted(deepcopy(kept), _new_keys(schema)))
    _drop_broken_references(converted, converted)
    return converted


def original_arguments(arguments: Any, schema: Json) -> Any:
    """With the names that `api_schema` changed put back."""
    old_keys = {new: old for old, new in _new_keys(schema).items()}

    def restored(value: Any, schemas: list[Json]) -> Any:
        parts = _applying(schemas, schema)
        if isinstance(value, list):
            inner = [item for part in parts for key in ("items", "prefixItems") for item in _listed(part.get(key))]
            return [restored(item, inner) for item in value]
        if not isinstance(value, dict) or not parts:
            return value
        declared, renamed = [as_object(part.get("properties")) for part in parts], {}
        for key, item in value.items():
            name = old_keys[key] if any(old_keys.get(key) in some for some in declared) else key
            inner = [as_object(some[name]) for some in declared if name in some]
            renamed[name] = restored(item, inner or [as_object(part.get("additionalProperties")) for part in parts])
        return renamed

    return restored(arguments, [schema]) if old_keys else arguments


def _converted(schema: Any, keys: dict[str, str]) -> Any:
    if not isinstance(schema, dict):
        return schema if isinstance(schema, bool) else {}
    kept = {key: value for key, value in _in_draft_2020(schema).items() if isinstance(value, _SHAPES.get(key, object))}
    for key, value in kept.items():
        if key in _BY_NAME:
            names = keys if key == "properties" else {}
            kept[key] = {names.get(name, name): _converted(part, keys) for name, part in value.items()}
            for name in names.keys() & value.keys():  # the new name may have lost its meaning
                kept[key][names[name]] = {"title": name, **as_object(kept[key][names[name]])}
        elif key in _LISTS:
            kept[key] = [_converted(part, keys) for part in value] or [{}]
        elif key in _SINGLE:
            kept[key] = _converted(value, keys)
        elif key == "required":
            kept[key] = list(dict.fromkeys(keys.get(name, name) for name in value if isinstance(name, str)))
        elif key == "$ref":
            kept[key] = re.sub(r"(?<=/properties/)[^/]+", lambda name: keys.get(name[0], name[0]), value)
    types = kept["type"] if isinstance(kept.get("type"), list) else [kept.get("type")]
    if not types or not all(isinstance(kind, str) and kind in _TYPES for kind in types):
        kept.pop("type", None)
    return {"items": {}, **kept} if "array" in types and "items" not in kept else kept  # OpenAI wants `items`


def _in_draft_2020(schema: Json) -> Json:
    new = {key: value for key, value in schema.items() if key not in ("$schema", "$id", "additionalItems")}
    if isinstance(new.get("items"), list):
        rest = schema.get("additionalItems", {})
        new |= {"prefixItems": new["items"], "items": as_object(rest)}
        new |= {"maxItems": len(new["prefixItems"])} if rest is False else {}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(new.get(exclusive), bool) and new.pop(exclusive) and bound in new:
            new[exclusive] = new.pop(bound)
    return new


def _new_keys(schema: Json) -> dict[str, str]:
    """For each property's name that is refused, one that the schema does not use anywhere."""
    names = set(_property_names(schema))
    keys: dict[str, str] = {}
    for name in sorted(name for name in names if not _KEY.fullmatch(name)):
        new = stem = _NOT_IN_A_KEY.sub("_", name)[:58] or "_"
        number = 1
        while new in names:
            number += 1
            new = f"{stem}_{number}"
        names.add(keys.setdefault(name, new))
    return keys


def _property_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from as_object(schema.get("properties"))
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _property_names(part)


def _applying(schemas: list[Json], root: Json) -> list[Json]:
    """These schemas, their choices, and what they refer to."""
    found: dict[int, Json] = {}
    waiting = list(schemas)
    while waiting:
        if (part := waiting.pop()) and id(part) not in found:
            found[id(part)] = part
            waiting += _choices(part)
            if isinstance(reference := part.get("$ref"), str):
                waiting.append(as_object(_resolved(reference, root)))
    return list(found.values())


def _resolved(reference: str, root: Json) -> Any:
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = dict(zip(map(str, count()), target, strict=False))
        target = as_object(target).get(step.replace("~1", "/").replace("~0", "~"))
    return target


def _drop_broken_references(schema: Any, root: Json) -> None:
    """Those into a part that has moved. Any value is then offered there."""
    if isinstance(reference := as_object(schema).get("$ref"), str) and _resolved(reference, root) is None:
        del schema["$ref"]
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        _drop_broken_references(part, root)


def _names(given: Any) -> list[Any]:
    return given if isinstance(given, list) else []


def _choices(schema: Json) -> list[Json]:
    return [choice for key in _CHOICES for choice in _listed(schema.get(key))]


def _listed(given: Any) -> list[Json]:
    return [as_object(part) for part in (given if isinstance(given, list) else [given])]

"""Passages for each operation of an OpenAPI or Swagger file, and for each schema that no operation spells out.

References and YAML aliases can make a small file endless, so no value is ever written out whole.
"""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any
from urllib.parse import unquote

import yaml

from contextengine.core.payloads import MAX_NESTING, Json, as_object
from contextengine.packing.forms import clip
from contextengine.retrieval.documents.corpus import BadContent, Omit
from contextengine.retrieval.documents.prose import text_passages
from contextengine.store.documents.passages import Passage

_DECLARED = re.compile(r"""(?:^['"]?|[{,]\s{0,20}")(?:openapi|swagger)['"]? ?: *['"]?[23]\.\d""", re.MULTILINE)
_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_MAX_OPERATIONS = 20_000
_MAX_EXPANSION = 50_000_000  # characters, with each reference that is followed as some more
_STEP = 10
_SPELLED_OUT = 4000  # characters of an operation, after which its inner schemas are named, and stand alone
_HOPS = 100
_VARIANTS = ("allOf", "oneOf", "anyOf", "prefixItems")
_INNER = ("items", "additionalProperties", "then", "else")
_FACTS = (
    *("format", "const", "default", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "pattern", "example"),
)
# Every scalar stays text, so that `no` and `1.10` are shown as they were written.
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def is_openapi(text: str) -> bool:
    return _DECLARED.search(text) is not None


def openapi_passages(text: str, omit: Omit) -> Iterator[Passage]:
    spec = _Spec(as_object(_load(text)))
    operations = list(islice(spec.operations(), _MAX_OPERATIONS + 1))
    if len(operations) > _MAX_OPERATIONS:
        raise BadContent(f"it has over {_MAX_OPERATIONS:,} operations; split it")
    if not operations:
        yield from text_passages(text)
        return
    title = _words(spec.follow(spec.root.get("info")).get("title"))
    yield from text_passages(spec.written(spec.overview()), title, None)
    for name, item, operation in operations:
        yield from text_passages(spec.written(spec.describe(item, operation)) or name, name, None)
    for reference in spec.schemas_left():
        yield from text_passages(spec.written(spec.schema(reference)), f"Schema {_name(reference)}", None)
    if spec.refers_elsewhere:
        omit("its `$ref`s to other files are not followed; bundle it into one file")


def _load(text: str) -> Any:
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text, strict=False)
        depth = 0
        for event in yaml.parse(text, _Loader):  # first, because the loader recurses in C
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise RecursionError
        return next(iter(yaml.load_all(text, _Loader)), None)
    except RecursionError:
        raise BadContent(f"it is nested deeper than {MAX_NESTING} levels") from None
    except (ValueError, yaml.YAMLError) as error:
        raise BadContent(f"it is not valid JSON or YAML: {clip(str(error), 200)}") from error


class _Spec:
    def __init__(self, root: Json) -> None:
        self.root = root
        self.refers_elsewhere = False
        self._spent = 0
        self._room = 0
        self._spelled_out: set[str] = set()
        self._named: list[str] = []

    def follow(self, value: Any) -> Json:
        """The object, with what its `$ref` or YAML merge key stands for. Other files are not opened."""
        found = as_object(value)
        for _ in range(_HOPS):
            if "<<" in found:
                key, bases = "<<", _list(found["<<"]) or [found["<<"]]
            elif _scalar(found.get("$ref")).startswith("#/"):
                key, bases = "$ref", [self._at(found["$ref"])]
            else:
                self.refers_elsewhere |= bool(_scalar(found.get("$ref")))
                break
            found = {name: part for name, part in found.items() if name != key}
            for base in bases:
                found = {**as_object(base), **found}
                self._spend(_STEP + len(found))
        return found

    def operations(self) -> Iterator[tuple[str, Json, Json]]:
        groups, seen = [("", self.root.get(key)) for key in ("paths", "webhooks", "x-webhooks")], set()
        for prefix, group in groups:
            for path, written in self.follow(group).items():
                item = self.follow(written)
                methods = {method: item[method] for method in _METHODS if method in item}
                for method, each in (methods | self.follow(item.get("additionalOperations"))).items():
                    operation = self.follow(each)
                    yield f"{prefix}{method.upper()} {_words(path)}", item, operation
                    for name, callback in self.follow(operation.get("callbacks")).items():
                        if id(callback) not in seen:
                            seen.add(id(callback))
                            groups.append((f"Callback {_words(name)}: ", callback))

    def written(self, lines: Iterable[str]) -> str:
        self._room, kept = _SPELLED_OUT, []
        for line in lines:
            self._room -= len(line)
            self._spend(_STEP + len(line))
            kept.append(line)
        return "\n".join(filter(None, kept))

    def overview(self) -> Iterator[str]:
        info = self.follow(self.root.get("info"))
        yield from (_scalar(info.get(key)) for key in ("summary", "description"))
        yield _labelled("Server", _words(self.root.get("host")) + _words(self.root.get("basePath")))
        for server in map(self.follow, _list(self.root.get("servers"))):
            yield f"Server: {_words(server.get('url'))} {_words(server.get('description'))}".rstrip()
        for tag in map(self.follow, _list(self.root.get("tags"))):
            yield _labelled(f"Tag {_words(tag.get('name'))}", _scalar(tag.get("description")))
        schemes = self.follow(self.root.get("components")).get("securitySchemes", self.root.get("securityDefinitions"))
        for name, scheme in self.follow(schemes).items():
            facts = filter(None, map(_words, self.follow(scheme).values()))
            yield f"Authentication {_words(name)}: {', '.join(facts)}"

    def describe(self, item: Json, operation: Json) -> Iterator[str]:
        yield from dict.fromkeys(
            _scalar(part.get(key)).strip() for key in ("summary", "description") for part in (operation, item)
        )
        yield "Deprecated." * _is_set(operation.get("deprecated"))
        yield _labelled("Operation", _words(operation.get("operationId")))
        yield _labelled("Tags", ", ".join(map(_words, _list(operation.get("tags")))))
        parameters = map(self.follow, _list(item.get("parameters")) + _list(operation.get("parameters")))
        for (name, place), parameter in {(_words(p.get("name")), _words(p.get("in"))): p for p in parameters}.items():
            schemas = self._schemas_of(parameter) or [parameter]
            yield self._field(f"Parameter {name} in {place}", schemas[0], parameter.get("required"), parameter)
            yield from self._fields(schemas, is_shown=True)
        if body := self.follow(operation.get("requestBody")):
            yield f"Request body: {_words(body.get('description'))}".rstrip()
            yield from self._fields(self._schemas_of(body))
        for status, written in self.follow(operation.get("responses")).items():
            response = self.follow(written)
            yield f"Response {_words(status)}: {_words(response.get('description'))}".rstrip()
            for name, header in self.follow(response.get("headers")).items():
                header = self.follow(header)
                yield self._field(f"- header {_words(name)}", header.get("schema", header), None, header)
            yield from self._fields(self._schemas_of(response), is_wanted=False, may_open=status.startswith("2"))

    def schemas_left(self) -> Iterator[str]:
        """The references of those that no operation has spelled out. Writing one may add more."""
        for place in ("#/components/schemas", "#/definitions"):
            names = self.follow(self._at(place))
            self._named += [f"{place}/{name.replace('~', '~0').replace('/', '~1')}" for name in names]
        for reference in self._named:
            if reference not in self._spelled_out:
                self._spelled_out.add(reference)
                yield reference

    def schema(self, reference: str) -> Iterator[str]:
        schema = self._at(reference)
        yield self._field(_name(reference), schema, None, self.follow(schema))
        yield from self._fields([schema], is_shown=True, is_wanted=False, may_open=False)

    def _spend(self, amount: int) -> None:
        self._spent += amount
        if self._spent > _MAX_EXPANSION:
            raise BadContent(f"its references expand to over {_MAX_EXPANSION:,} characters; split it")

    def _at(self, reference: str) -> Any:
        found: Any = self.root
        for step in unquote(reference[2:]).split("/"):
            if isinstance(found, list):
                found = {str(number): part for number, part in enumerate(_list(found))}
            found = as_object(found).get(step.replace("~1", "/").replace("~0", "~"))
        return found

    def _schemas_of(self, message: Json) -> list[Any]:
        holders = [*map(self.follow, self.follow(message.get("content")).values()), message]
        return [holder["schema"] for holder in holders if "schema" in holder]

    def _fields(
        self, schemas: list[Any], *, is_shown: bool = False, is_wanted: bool = True, may_open: bool = True
    ) -> Iterator[str]:
        """A line for each field. A schema is opened once, which ends every circle.

        What is written in place is always spelled out, and so are the outermost fields if they are wanted. Any other
        named schema is, if it may be opened and there is room; otherwise it is left for `schemas_left`.
        """
        waiting, opened = deque(("", schema, is_shown) for schema in schemas), set()
        while waiting:
            path, part, is_shown = waiting.popleft()
            self._spend(_STEP)
            reference = _scalar(as_object(part).get("$ref"))
            if (reference or id(part)) in opened:
                continue
            opened.add(reference or id(part))
            if reference and not ((is_wanted and not path) or (may_open and self._room > 0)):
                if reference.startswith("#/"):
                    self._named.append(reference)
                else:
                    self.refers_elsewhere = True
                yield "" if is_shown else f"- {path}{': ' if path else ''}see {_name(reference)}"
                continue
            self._spelled_out.add(reference)
            schema = self.follow(part)
            if not is_shown and any(key in schema for key in ("description", "enum", *_FACTS)):
                yield self._field(f"- {path}".rstrip(), part, None, schema)
            inner = [(path, each, False) for each in _parts(schema)]
            required = set(map(_scalar, _list(schema.get("required"))))
            for name, field in (
                self.follow(schema.get("patternProperties")) | self.follow(schema.get("properties"))
            ).items():
                place = f"{path}.{_words(name)}" if path else _words(name)
                yield self._field(f"- {place}", field, name in required, self.follow(field))
                inner.append((place, field, True))
            # Named inner schemas wait, so that the room goes to the shallowest.
            is_later = [bool(place) and "$ref" in as_object(each) for place, each, _ in inner]
            waiting.extendleft(reversed([each for each, later in zip(inner, is_later, strict=True) if not later]))
            waiting.extend(each for each, later in zip(inner, is_later, strict=True) if later)

    def _field(self, label: str, written: Any, required: Any, described: Json) -> str:
        schema = self.follow(written)
        kind = "/".join(map(_words, _list(schema.get("type")))) or _words(schema.get("type"))
        facts = [
            _name(as_object(written).get("$ref")) or kind,
            "required" * _is_set(required),
            "deprecated" * _is_set(described.get("deprecated")),
            " | ".join(map(_words, _list(schema.get("enum")))),
            *(f"{key} {_words(schema[key])}" for key in _FACTS if _words(schema.get(key))),
        ]
        target = self.follow({"$ref": as_object(written).get("$ref")})
        words = dict.fromkeys(_words(each.get("description")) for each in (described, schema, target))
        listed = ", ".join(filter(None, facts))
        return " ".join(filter(None, (label, listed and f"({listed})", *words)))


def _parts(schema: Json) -> list[Json]:
    """The schemas that it is made of, other than its fields."""
    parts = [*(each for key in _VARIANTS for each in _list(schema.get(key))), *map(schema.get, _INNER)]
    return [part for part in (*parts, *_list(schema.get("items"))) if isinstance(part, dict)]


def _name(reference: Any) -> str:
    return _words(reference).rpartition("/")[2]


def _scalar(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else ""


def _words(value: Any) -> str:
    return " ".join(_scalar(value).split())


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _is_set(value: Any) -> bool:
    return _scalar(value).lower() == "true"


def _labelled(label: str, text: str) -> str:
    return text and f"{label}: {text}"

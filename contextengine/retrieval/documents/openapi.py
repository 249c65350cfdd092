"""One passage for each operation of an OpenAPI or Swagger file.

References and YAML aliases can make a small file endless, so no value is ever written out whole.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import unquote

import yaml

from contextengine.core.payloads import MAX_NESTING, Json, as_object
from contextengine.packing.forms import clip
from contextengine.retrieval.documents.corpus import UnreadableSource
from contextengine.retrieval.documents.prose import text_passages
from contextengine.store.documents.passages import Passage

_DECLARED = re.compile(r"""(?:^['"]?|[{,]\s{0,20}")(?:openapi|swagger)['"]? ?: *['"]?[23]\.\d""", re.MULTILINE)
_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_MAX_OPERATIONS = 20_000
_OPERATION_CHARACTERS = 4000
_LISTED = 40
_SCHEMA_DEPTH = 3
_HOPS = 10
# Every scalar stays text, so that `no` and `1.10` are shown as they were written.
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def is_openapi(text: str) -> bool:
    return _DECLARED.search(text) is not None


def openapi_passages(text: str) -> Iterator[Passage]:
    spec = _Spec(as_object(_load(text)))
    operations = list(islice(spec.operations(), _MAX_OPERATIONS + 1))
    if len(operations) > _MAX_OPERATIONS:
        raise UnreadableSource(f"it has over {_MAX_OPERATIONS:,} operations; split it")
    if not operations:
        yield from text_passages(text)
        return
    info = spec.follow(spec.root.get("info"))
    yield from text_passages(_scalar(info.get("description")), _words(info.get("title")), None)
    for name, item, operation in operations:
        yield Passage(name, "\n".join(filter(None, spec.describe(item, operation)))[:_OPERATION_CHARACTERS] or name)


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
        raise UnreadableSource(f"it is nested deeper than {MAX_NESTING} levels") from None
    except (ValueError, yaml.YAMLError) as error:
        raise UnreadableSource(f"it is not valid JSON or YAML: {clip(str(error), 200)}") from error


class _Spec:
    def __init__(self, root: Json) -> None:
        self.root = root

    def follow(self, value: Any) -> Json:
        """The object, with what its `$ref` or YAML merge key stands for. Other files are not opened."""
        found = as_object(value)
        for _ in range(_HOPS):
            if "<<" in found:
                key, bases = "<<", _list(found["<<"]) or [found["<<"]]
            elif _scalar(found.get("$ref")).startswith("#/"):
                key, bases = "$ref", [self._at(found["$ref"])]
            else:
                break
            found = {name: part for name, part in found.items() if name != key}
            for base in bases:
                found = {**as_object(base), **found}
        return found

    def operations(self) -> Iterator[tuple[str, Json, Json]]:
        for group in ("paths", "webhooks"):
            for path, written in self.follow(self.root.get(group)).items():
                item = self.follow(written)
                for method in (method for method in _METHODS if method in item):
                    yield f"{method.upper()} {_words(path)}", item, self.follow(item[method])

    def describe(self, item: Json, operation: Json) -> Iterator[str]:
        yield _words(operation.get("summary") or item.get("summary"))
        yield _words(operation.get("description") or item.get("description"), 1200)
        yield "Deprecated." * _is_set(operation.get("deprecated"))
        yield _labelled("Operation", _words(operation.get("operationId")))
        yield _labelled("Tags", ", ".join(map(_words, _list(operation.get("tags")))))
        parameters = map(self.follow, _list(item.get("parameters")) + _list(operation.get("parameters")))
        for (name, place), parameter in {(_words(p.get("name")), _words(p.get("in"))): p for p in parameters}.items():
            schema = parameter.get("schema", parameter)
            yield self._field(f"Parameter {name} in {place}", schema, parameter.get("required"), parameter)
            yield from islice(self._fields(schema), _LISTED)
        if body := self.follow(operation.get("requestBody")):
            yield f"Request body: {_words(body.get('description'))}".rstrip()
            yield from islice(self._fields(self._schema_of(body)), _LISTED)
        for status, written in islice(self.follow(operation.get("responses")).items(), _LISTED):
            response = self.follow(written)
            yield f"Response {_words(status)}: {_words(response.get('description'))}".rstrip()
            if status.startswith("2"):
                yield from islice(self._fields(self._schema_of(response), depth=2), _LISTED // 2)

    def _at(self, reference: str) -> Any:
        found: Any = self.root
        for step in unquote(reference[2:1000]).split("/"):
            if isinstance(found, list):
                found = {str(number): part for number, part in enumerate(_list(found))}
            found = as_object(found).get(step.replace("~1", "/").replace("~0", "~"))
        return found

    def _schema_of(self, message: Json) -> Any:
        first = next(iter(self.follow(message.get("content")).values()), message)
        return self.follow(first).get("schema")

    def _fields(self, written: Any, depth: int = _SCHEMA_DEPTH) -> Iterator[str]:
        """Breadth first, so that a cut loses only the deepest. A schema is opened once, which ends every circle."""
        waiting, opened = [("", written, depth)], set()
        for prefix, part, left in islice(waiting, 5 * _LISTED):
            if (identity := _scalar(as_object(part).get("$ref")) or id(part)) in opened or not left:
                continue
            opened.add(identity)
            schema = self.follow(part)
            variants = [each for key in ("allOf", "oneOf", "anyOf") for each in _list(schema.get(key))]
            waiting += [(prefix, each, left) for each in (*variants, schema.get("items")) if each]
            for name, field in islice(self.follow(schema.get("properties")).items(), _LISTED):
                path = prefix + _words(name, 60)
                yield self._field(f"- {path}", field, name in _list(schema.get("required")), self.follow(field))
                waiting.append((f"{path}.", field, left - 1))

    def _field(self, label: str, written: Any, required: Any, described: Json) -> str:
        schema = self.follow(written)
        kind = "/".join(map(_words, _list(schema.get("type")))) or _words(schema.get("type"))
        kind = _words(as_object(written).get("$ref")).rpartition("/")[2] or kind
        choices = " | ".join(_words(choice, 40) for choice in _list(schema.get("enum"))[:12])
        facts = ", ".join(filter(None, (kind, "required" * _is_set(required), choices)))
        return f"{label}{f' ({facts})' if facts else ''} {_words(described.get('description'), 160)}".rstrip()


def _scalar(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else ""


def _words(value: Any, characters: int = 200) -> str:
    return clip(_scalar(value), characters)


def _list(value: Any) -> list[Any]:
    return value[: 2 * _LISTED] if isinstance(value, list) else []


def _is_set(value: Any) -> bool:
    return _scalar(value).lower() == "true"


def _labelled(label: str, text: str) -> str:
    return text and f"{label}: {text}"

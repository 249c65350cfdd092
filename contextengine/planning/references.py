"""`${step.path}` in a step's arguments. A path can be slow, so filling in belongs off the event loop."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from contextengine.calls.results.data import find_data
from contextengine.calls.results.json_outline import DETAILS, outline
from contextengine.calls.results.paths import pick
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import MAX_MESSAGE_BYTES, compact

ITEM, INDEX, CONSTRAINTS = "item", "index", "constraints"
NAME = r"\w[\w-]{0,63}"

_INSIDE = re.compile(rf"\s*(?:\$\.?)?(?P<sure>steps\.)?(?P<name>{NAME})(?P<path>[.\[].*)?", re.DOTALL)
_MARKED = re.compile(r"\$\$\{|\$\{([^{}]{0,2000})\}")
_OTHER_SPELLING = re.compile(r"\{\{([^{}]{1,2000})\}\}|(\$\S{1,2000})")
_NAMES_THE_OUTPUT = re.compile(r"\A\.(?:output|result|text|structuredContent)(?=[.\[]|\Z)")
_DOTTED_INDEX = re.compile(r"\[[^\]]*\]|\.(\d+)(?=[.\[]|\Z)")  # `.0`, outside brackets
_SHAPE_CHARACTERS = 400


class Reference(NamedTuple):
    name: str
    path: str = ""

    def __str__(self) -> str:
        return f"${{{self.name}{self.path}}}"


def as_template(given: str) -> str:
    """Adds `${…}` around a reference that was written without it, in a field that can only be a reference."""
    return given if _MARKED.search(given) else f"${{{given.strip().strip('{}')}}}"


def references(template: Any, known: Collection[str]) -> Iterator[Reference]:
    if whole := _whole(template, known):
        yield whole
    elif isinstance(template, str):
        yield from (_parsed(mark[1]) for mark in _MARKED.finditer(template) if mark[1] is not None)
    elif isinstance(template, dict | list):
        for part in template.values() if isinstance(template, dict) else template:
            yield from references(part, known)


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    """The template with its references replaced by their values, which are never searched for more references.

    A reference that is a whole text keeps its value's type.
    """
    if whole := _whole(template, values):
        return _value(whole, values)
    if isinstance(template, dict):
        return {key: filled(part, values) for key, part in template.items()}
    if isinstance(template, list):
        return [filled(part, values) for part in template]
    room = MAX_MESSAGE_BYTES

    def text_of(mark: re.Match[str]) -> str:
        nonlocal room
        text = "${" if mark[1] is None else as_text(_value(_parsed(mark[1]), values))
        room -= len(text)
        if room < 0:
            raise CallRefused(f"An argument grows past the limit of {MAX_MESSAGE_BYTES:,} characters.")
        return text

    return _MARKED.sub(text_of, template) if isinstance(template, str) else template


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else compact(value)


def as_list(value: Any) -> list[Any]:
    """What a step maps over: a list, the JSON of one, or the lines of a text. Servers wrap each in an object."""
    if isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    if isinstance(value, str):
        parsed = decoded(value)
        return [line for line in value.splitlines() if line.strip()] if parsed is value else as_list(parsed)
    if not isinstance(value, list):
        raise CallRefused(f"`for_each` needs a list or lines of text, and got {_shape(value)}. Add a path to the list.")
    return value


def decoded(value: Any) -> Any:
    """With the JSON that a tool gave as text parsed, also in the list that a mapped step gives."""
    if isinstance(value, list):
        return [part if isinstance(part, list) else decoded(part) for part in value]
    text = next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value
    found = find_data(text) if isinstance(text, str) else None
    return found.value if found and not found.cut_off else value


def _whole(template: Any, known: Collection[str]) -> Reference | None:
    """The reference that the whole template is, if any.

    `$step.path`, `{{step.path}}` and `{"$ref": …}` may also be plain data, so they count only if they name a step.
    """
    if isinstance(template, dict) and template.keys() == {"$ref"}:
        inside = template["$ref"]
    elif not isinstance(template, str):
        return None
    elif (mark := _MARKED.fullmatch(template)) and mark[1] is not None:
        return _parsed(mark[1])
    else:
        other = _OTHER_SPELLING.fullmatch(template)
        inside = other and (other[1] or other[2])
    found = _INSIDE.fullmatch(inside.rstrip()) if isinstance(inside, str) else None
    return _parsed(inside) if found and (found["sure"] or found["name"] in known) else None


def _parsed(inside: str) -> Reference:
    if found := _INSIDE.fullmatch(inside.rstrip()):
        return Reference(found["name"], found["path"] or "")
    raise CallRefused(f"${{{inside[:80]}}} is no reference such as ${{step.path}}. For a literal ${{, write $${{.")


def _value(reference: Reference, values: Mapping[str, Any]) -> Any:
    root, nothing = values[reference.name], None
    written = _DOTTED_INDEX.sub(lambda found: f"[{found[1]}]" if found[1] else found[0], reference.path)
    written = written.replace(f"[{INDEX}]", f"[{values[INDEX]}]") if INDEX in values else written
    for path in dict.fromkeys([written, _NAMES_THE_OUTPUT.sub("", written)]):
        for decode in (False, True):
            with suppress(LookupError):
                if (found := pick(f"${path}", decoded(root) if decode else root)) != []:
                    return found
                nothing = found
    if nothing is None:
        raise CallRefused(f"{reference} matches nothing in {_shape(decoded(root))}")
    return nothing


def _shape(value: Any) -> str:
    outlines = (outline(value, detail, _SHAPE_CHARACTERS) for detail in DETAILS[-5:])
    return next(filter(None, outlines), "a large value")

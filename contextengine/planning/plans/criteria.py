"""What counts as done, and the checks that need no model. They can be slow, so they belong off the event loop."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import AliasChoices, Field, field_validator, model_validator

from contextengine.calls.builtin import Arguments
from contextengine.calls.results.patterns import Deadline, Pattern
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json, compact
from contextengine.packing.forms import clip
from contextengine.planning.references import as_template, as_text, decoded, filled, references

_TESTS = {
    "equals": "be",
    "contains": "contain",
    "lacks": "lack",
    "matches": "match",
    "min": "be at least",
    "max": "be at most",
}


class Criterion(Arguments):
    """With an `output` it is mechanical: every test must hold, and with no test the output must not be empty."""

    text: str = Field("", max_length=2000, validation_alias=AliasChoices("text", "description", "criterion"))
    output: str | None = Field(None, max_length=2000, validation_alias=AliasChoices("output", "step", "path"))
    equals: Any = None
    contains: Any = None
    lacks: Any = None
    matches: str | None = Field(None, max_length=2000)
    min: Any = None
    max: Any = None

    @model_validator(mode="before")
    @classmethod
    def _from_plain_text(cls, given: Any) -> Any:
        return {"text": given} if isinstance(given, str) else given

    @field_validator("output")
    @classmethod
    def _is_a_reference(cls, output: str | None) -> str | None:
        return as_template(output) if output else None

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not self.output and (self.tests or not self.text.strip()):
            raise ValueError('a criterion is a text, or a check such as {"output": "step.path", "equals": 3}')
        return self

    @property
    def tests(self) -> Json:
        given = {name: getattr(self, name) for name in _TESTS if name in self.model_fields_set}
        return {name: value for name, value in given.items() if value is not None or name == "equals"}

    @property
    def template(self) -> list[Any]:
        """All of it that may hold references. A pattern holds none, since it has its own use for `$` and braces."""
        return [self.output, {name: value for name, value in self.tests.items() if name != "matches"}]

    def __str__(self) -> str:
        tests = ", ".join(f"{name} {compact(value)}" for name, value in self.tests.items())
        return self.text or f"{self.output} {tests or 'is not empty'}"


@dataclass(frozen=True)
class Verdict:
    """Whether a criterion is met, and who judged it."""

    criterion: str
    status: Literal["met", "not met", "not checked"]
    by: Literal["check", "model"] | None = None
    reason: str = ""


def checked(criterion: Criterion, values: Mapping[str, Any], names: list[str]) -> Verdict:
    """`values` has the constraints and the finished steps' outputs, and `names` all that a reference can name."""
    words = str(criterion)
    if absent := [ref.name for ref in references(criterion.template, names) if ref.name not in values]:
        return Verdict(words, "not met", "check", f"{absent[0]} did not finish")
    try:
        found, tests = filled(criterion.template, values)
        failure = next(_failures(found, {**criterion.tests, **tests}), None)
    except CallRefused as refusal:
        return Verdict(words, "not met", "check", str(refusal))
    if failure is None:
        return Verdict(words, "met", "check")
    return Verdict(words, "not met", "check", f"{failure}, and is {clip(as_text(found), 120) or 'empty'}")


def _failures(found: Any, tests: Json) -> Iterator[str]:
    value = decoded(found)
    if not tests and (value in (None, False, [], {}) or not as_text(value).strip()):
        yield "it should not be empty"
    for name, wanted in tests.items():
        if not _holds(name, found, value, wanted):
            yield f"it should {_TESTS[name]} {clip(compact(wanted), 120)}"


def _holds(test: str, found: Any, value: Any, wanted: Any) -> bool:
    if test == "equals":
        return bool(value == wanted) or as_text(found).strip() == as_text(wanted)
    if test == "matches":
        return Pattern(wanted, Deadline()).search(as_text(found)) is not None
    if test in ("contains", "lacks"):
        return any(as_text(wanted) in text for text in _texts(found)) == (test == "contains")
    try:
        size, bound = float(len(value) if isinstance(value, list) else value), float(wanted)
    except (TypeError, ValueError, OverflowError):
        raise CallRefused(f"`{test}` compares numbers or a list's length, not {clip(as_text(found), 120)}") from None
    return size >= bound if test == "min" else size <= bound


def _texts(value: Any) -> Iterator[str]:
    """The value as JSON, and each text in it without JSON's escapes."""
    yield as_text(value)
    parts = [value]
    while parts:
        part = parts.pop()
        if isinstance(part, dict | list):
            parts += part.values() if isinstance(part, dict) else part
        elif isinstance(part, str):
            yield part

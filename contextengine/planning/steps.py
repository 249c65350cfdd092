"""A pipeline's steps, as a model may write them, and the graph that they form."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Annotated, Any, TypeVar

from pydantic import AliasChoices, BeforeValidator, Field, ValidationError, field_validator

from contextengine.calls.builtin import Arguments
from contextengine.config.files.problems import describe
from contextengine.core.errors import CallRefused
from contextengine.core.names import nearest
from contextengine.core.payloads import Json, too_deep
from contextengine.planning.references import CONSTRAINTS, INDEX, ITEM, NAME, as_template, references

A = TypeVar("A", bound=Arguments)

MAX_STEPS = 200
_RESERVED = (ITEM, INDEX, CONSTRAINTS)


def from_text(given: Any) -> Any:
    """Parses a list or an object that was sent as JSON text, as models often do."""
    if isinstance(given, str) and given.lstrip().startswith(("[", "{")) and not given.lstrip().startswith("{{"):
        try:
            given = json.loads(given, strict=False)
        except RecursionError:
            raise ValueError("is nested too deep") from None
    if too_deep(given):
        raise ValueError("is nested too deep")
    return given


def listed(given: Any) -> Any:
    given = from_text(given)
    if isinstance(given, list | tuple):
        return given
    return [] if given in (None, "") else [given]


Ids = Annotated[list[str], BeforeValidator(listed)]
Object = Annotated[Json, BeforeValidator(lambda given: from_text(given) or {})]


class Step(Arguments):
    id: str
    tool: str = Field(max_length=500, validation_alias=AliasChoices("tool", "name", "call"))
    arguments: Object = Field(
        default_factory=dict, validation_alias=AliasChoices("arguments", "args", "params", "input")
    )
    for_each: Any = Field(None, validation_alias=AliasChoices("for_each", "foreach", "map", "map_over", "each", "over"))
    after: Ids = Field(
        default_factory=list, validation_alias=AliasChoices("after", "depends_on", "needs", "dependencies")
    )
    description: str = Field("", max_length=2000)

    @field_validator("id")
    @classmethod
    def _can_be_referred_to(cls, id: str) -> str:
        if not re.fullmatch(NAME, id) or id in _RESERVED:
            raise ValueError(f"an id is up to 64 letters, digits, _ and -, and none of {', '.join(_RESERVED)}")
        return id

    @field_validator("for_each")
    @classmethod
    def _is_a_list_or_leads_to_one(cls, given: Any) -> Any:
        given = from_text(given)
        return (as_template(given) if given.strip() else None) if isinstance(given, str) else given

    @property
    def own_names(self) -> tuple[str, ...]:
        return () if self.for_each is None else (ITEM, INDEX)


def parsed(model: type[A], given: Any) -> A:
    try:
        return model.model_validate({k: v for k, v in given.items() if v is not None} if type(given) is dict else given)
    except ValidationError as error:
        raise CallRefused(f"Invalid arguments: {describe(error, model).rstrip('.')}.") from None


@contextmanager
def refusing(consequence: str) -> Iterator[None]:
    """Adds the consequence, such as "No step ran.", to any refusal that is raised within it."""
    try:
        yield
    except CallRefused as refusal:
        raise CallRefused(f"{refusal} {consequence}") from None
    except ValueError as error:
        raise CallRefused(f"An argument cannot be read as JSON ({error}). {consequence}") from None


def with_ids(given: Any, taken: Collection[str] = ()) -> Any:
    """The steps as a list in which each has an id. They may come as an object keyed by id, or as plain texts."""
    given = from_text(given)
    if isinstance(given, dict) and all(isinstance(step, dict) for step in given.values()):
        given = [{"id": id, **step} for id, step in given.items()]
    steps = []
    free = (f"step{number}" for number in count(1) if f"step{number}" not in taken)
    for step, id in zip(listed(given), free, strict=False):
        if isinstance(step, str):
            step = from_text(step) if re.match(r'\s*\{\s*"', step) else {"description": step}
        if isinstance(step, dict):
            step = {key: value for key, value in step.items() if value is not None}
            if "tool" in step and "name" in step:
                step["description" if "id" in step else "id"] = step.pop("name")
            step.setdefault("id", id)
        steps.append(step)
    return steps


def needs_of(steps: Sequence[Step], given: Collection[str] = ()) -> dict[str, list[str]]:
    """The steps that each waits for, in an order that they can run in. `given` names values that are no step's."""
    ids = [step.id for step in steps]
    if twice := next((id for id in ids if ids.count(id) > 1), None):
        raise CallRefused(f"Two steps have the id `{twice}`. Give each its own.")
    needs = {}
    for step in steps:
        where = f"Step `{step.id}`"
        named = [
            *names_in(step.for_each, [*ids, *given], where),
            *names_in(step.arguments, [*ids, *given, *step.own_names], where),
        ]
        if unknown := next((name for name in step.after if name not in ids), None):
            raise no_such_step(unknown, ids, where)
        needs[step.id] = [name for name in dict.fromkeys([*step.after, *named]) if name in ids]
    try:
        return {id: needs[id] for id in TopologicalSorter(needs).static_order()}
    except CycleError as error:
        raise CallRefused(f"The steps form a cycle: {' → '.join(error.args[1])}. Remove one dependency.") from None


def names_in(template: Any, known: Sequence[str], where: str) -> list[str]:
    names = [reference.name for reference in references(template, known)]
    if unknown := next((name for name in names if name not in known), None):
        remedy = "For a literal ${, write $${."
        if unknown in (ITEM, INDEX):
            remedy = "It exists only in the arguments of a step with `for_each`."
        raise CallRefused(f"{no_such_step(unknown, known, where)} {remedy}")
    return names


def no_such_step(name: str, ids: Sequence[str], where: str) -> CallRefused:
    close = ", ".join(nearest(name, ids) or ids[:20])
    return CallRefused(f"{where} refers to the unknown step `{name[:100]}`. Known: {close}.")


def with_dependents(ids: Iterable[str], needs: Mapping[str, Sequence[str]]) -> set[str]:
    reached = set(ids)
    for id, needed in needs.items():  # in running order, so one pass reaches them all
        if reached.intersection(needed):
            reached.add(id)
    return reached

"""One version of a plan: its goal, constraints, criteria and steps."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import count
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field, StringConstraints, model_validator

from contextengine.calls.builtin import Arguments
from contextengine.calls.results.patterns import Deadline, Pattern
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json
from contextengine.planning.executor import check_tools
from contextengine.planning.inner import InnerCalls
from contextengine.planning.plans.criteria import Criterion
from contextengine.planning.references import CONSTRAINTS, references
from contextengine.planning.steps import MAX_STEPS, Ids, Object, Step, from_text, listed, names_in, needs_of

MAX_GOAL = 10_000
_MOST = 100
_FIRST_KEY = re.compile(r"""\.([\w-]+)|\[\s*['"]([^'"]*)""")


class Alternative(Arguments):
    tool: str = Field(min_length=1, max_length=500)
    arguments: Object | None = None
    """None keeps the step's own."""

    @model_validator(mode="before")
    @classmethod
    def _from_tool_name(cls, given: Any) -> Any:
        return {"tool": given} if isinstance(given, str) else given


class PlanStep(Step):
    """One with no tool yet is only described, and does not run."""

    tool: str = Field("", max_length=500, validation_alias=AliasChoices("tool", "name", "call"))
    constraints: Ids = Field(default_factory=list)
    """Those that it depends on without referring to them."""
    fallback: Alternative | None = None

    @property
    def call(self) -> tuple[str, Json, Any]:
        return self.tool, self.arguments, self.for_each


class Spec(Arguments):
    version: int = 1
    reason: str = ""
    """Why it differs from the version before."""
    goal: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_GOAL)]
    constraints: Json = Field(default_factory=dict, max_length=_MOST)
    criteria: Annotated[list[Criterion], BeforeValidator(listed)] = Field(default_factory=list, max_length=_MOST)
    steps: list[PlanStep] = Field(default_factory=list, max_length=MAX_STEPS)

    @cached_property
    def needs(self) -> dict[str, list[str]]:
        return needs_of(self.steps, [CONSTRAINTS])

    @property
    def names(self) -> list[str]:
        """What a reference can name."""
        return [*(step.id for step in self.steps), CONSTRAINTS]

    def referred_to(self, template: Any) -> set[str]:
        """The constraints that it refers to. A reference that names none of them is to them all."""
        paths = [reference.path for reference in references(template, self.names) if reference.name == CONSTRAINTS]
        keys = [_FIRST_KEY.match(path) for path in paths]
        return {name for key in keys for name in ([key[1] or key[2]] if key else self.constraints)}

    def constraints_of(self, step: PlanStep) -> set[str]:
        return {*step.constraints, *self.referred_to([step.arguments, step.for_each])}

    def check(self) -> None:
        """Refuses whatever is wrong with the spec that can be told without the catalog."""
        used = {f"Step `{step.id}`": self.constraints_of(step) for step in self.steps}
        for step in self.steps:
            if not step.tool and not step.description:
                raise CallRefused(f"Step `{step.id}` needs a `tool`, or a `description` to find one by.")
            if step.fallback:
                names_in(step.fallback.arguments, [*self.names, *step.own_names], f"The fallback of `{step.id}`")
        for number, criterion in enumerate(self.criteria, 1):
            names_in(criterion.template, self.names, f"Criterion {number}")
            used[f"Criterion {number}"] = self.referred_to(criterion.template)
            if criterion.matches:
                Pattern(criterion.matches, Deadline())
        for where, names in used.items():
            if unknown := sorted(names - self.constraints.keys()):
                known = ", ".join(self.constraints) or "none"
                raise CallRefused(f"{where} depends on the unknown constraint `{unknown[0][:100]}`. Known: {known}.")
        _ = self.needs  # raises for a cycle or an unknown step


async def check_calls(steps: Collection[PlanStep], calls: InnerCalls) -> None:
    """Refuses a tool that is out of reach, and a call that lacks a required argument."""
    spare = [step.model_copy(update={"tool": step.fallback.tool}) for step in steps if step.fallback]
    await check_tools([step for step in [*steps, *spare] if step.tool], calls)
    for step in steps:
        found = calls.tool(step.tool)
        required = listed(found.schema.get("required")) if found and "$ref" not in step.arguments else []
        if missing := [str(name) for name in required if name not in step.arguments]:
            raise CallRefused(f"Step `{step.id}`: {step.tool} needs the argument(s) {', '.join(missing)}.")


def merged_constraints(current: Mapping[str, Any], given: Any) -> Json:
    """An object changes those that it names, and null removes one. A list replaces them all, and they get names."""
    given = from_text(given)
    if given is None or isinstance(given, dict):
        return {name: value for name, value in {**current, **(given or {})}.items() if value is not None}
    values = listed(given)
    if len(values) > _MOST:
        raise CallRefused(f"A plan has at most {_MOST} constraints.")
    kept = {name: value for name, value in current.items() if value in values}
    fresh = (f"c{number}" for number in count(1) if f"c{number}" not in current)
    vacated = [name for name in current if name not in kept]
    added = [value for value in values if value not in kept.values()]
    return kept | {vacated.pop(0) if vacated else next(fresh): value for value in added}

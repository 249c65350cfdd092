"""Which of the steps' outputs the caller wants back."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json, compact
from contextengine.planning.executor import Outcome
from contextengine.planning.references import as_template, as_text, filled, references
from contextengine.planning.steps import Step, from_text, listed, names_in


def _named(given: Any) -> Any:
    given = from_text(given)
    named = given if isinstance(given, dict) else {str(text).strip("${} "): text for text in listed(given)}
    return {name: as_template(text) if isinstance(text, str) else text for name, text in named.items()}


Outputs = Annotated[Json, BeforeValidator(_named), WithJsonSchema({"type": "array", "items": {"type": "string"}})]


def wanted(asked: Json | None, needs: Mapping[str, Sequence[str]]) -> Json:
    """By default, the outputs that no other step uses."""
    if asked is None:
        used = {name for needed in needs.values() for name in needed}
        return {id: as_template(id) for id in needs if id not in used}
    names_in(list(asked.values()), list(needs), "`outputs`")
    return asked


def collected(asked: Json, steps: Sequence[Step], outcomes: Mapping[str, Outcome]) -> tuple[Json, list[str]]:
    """The outputs that there are, and why a path gave none. A mapped step that partly failed has null there."""
    values = {s.id: outcomes[s.id].output(s) for s in steps if outcomes[s.id].status == "ok" or outcomes[s.id].values}
    found, problems = {}, []
    for name, template in asked.items():
        if all(reference.name in values for reference in references(template, outcomes)):
            try:
                found[name] = filled(template, values)
            except CallRefused as refusal:
                problems.append(f"No output: {refusal}")
    return found, problems


def rendered(asked: Json, found: Json) -> str:
    """A sole output stands bare, which spares a text its escapes."""
    if not found:
        return ""
    return as_text(*found.values()) if len(asked) == 1 else compact(found)

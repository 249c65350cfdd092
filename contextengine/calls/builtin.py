"""How a feature declares its `ce_*` tools."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from contextengine.config.files.problems import describe
from contextengine.core.context import CallContext
from contextengine.core.payloads import Json, digest, well_formed
from contextengine.core.tools import BUILTIN_SERVER, Tool, error_result

Effect = Literal["reads", "adds", "destroys"]

_ANNOTATIONS: dict[Effect, Json] = {
    "reads": {"readOnlyHint": True},
    "adds": {"destructiveHint": False},
    "destroys": {"destructiveHint": True},
}
# Every listed token is paid on every turn. Bounds are enforced all the same, and named when they are crossed.
_NOT_WORTH_LISTING = {"title", "minLength", "maxLength", "minimum", "maximum", "maxItems"}


class Arguments(BaseModel):
    # A misspelt `visibility` must not be taken for none.
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _without_half_emoji(cls, given: Any, info: ValidationInfo) -> Any:
        """Only in the tool's own text. What it passes on to another tool stays as it was sent."""
        is_text = cls.model_fields[str(info.field_name)].annotation in (str, str | None)
        return well_formed(given) if is_text and isinstance(given, str) else given


@dataclass(frozen=True)
class Builtin:
    name: str
    description: str
    arguments: type[Arguments]
    run: Callable[[Any, CallContext], Awaitable[Json]]
    effect: Effect
    listed: bool = False
    """Otherwise it is found by `ce_route`, and costs nothing until then."""
    ask: bool = False
    aliases: tuple[str, ...] = ()


class Builtins:
    """The toolset of `ce_*` tools. It checks their arguments and runs them."""

    def __init__(self, builtins: Iterable[Builtin], separator: str) -> None:
        self._builtins = {builtin.name: builtin for builtin in builtins}
        self._separator = separator

    def list(self) -> Sequence[Tool]:
        return [self._tool(builtin) for builtin in self._builtins.values()]

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        builtin = self._builtins[tool.original]
        try:
            parsed = _parsed(builtin, arguments)
        except ValidationError as error:
            return error_result(f"Invalid arguments for {tool.name}: {describe(error, builtin.arguments)}")
        return await builtin.run(parsed, context)

    def accepts(self, tool: Tool, arguments: Json) -> bool:
        try:
            _parsed(self._builtins[tool.original], arguments)
        except ValidationError:
            return False
        return True

    def _tool(self, builtin: Builtin) -> Tool:
        spelt = _dotted if self._separator == "." else str
        definition = {
            "name": builtin.name,
            "description": spelt(builtin.description),
            "inputSchema": _lean(builtin.arguments.model_json_schema()),
            "annotations": _ANNOTATIONS[builtin.effect],
        }
        names = (builtin.name, *builtin.aliases)
        return Tool(
            spelt(builtin.name),
            BUILTIN_SERVER,
            builtin.name,
            definition,
            digest(definition),
            aliases=(*names, *map(_dotted, names)),
            read_only=builtin.effect == "reads",
            pinned=builtin.listed,
            ask=builtin.ask,
        )


def _parsed(builtin: Builtin, arguments: Json) -> Arguments:
    return builtin.arguments.model_validate({name: value for name, value in arguments.items() if value is not None})


def _dotted(text: str) -> str:
    return re.sub(r"\bce_", "ce.", text)


def _lean(schema: Json) -> Json:
    """Pydantic's schema without its titles, bounds, and unions with null."""
    choices = [choice for choice in schema.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        schema = {**choices[0], **{key: value for key, value in schema.items() if key != "anyOf"}}
    lean = {key: value for key, value in schema.items() if key not in _NOT_WORTH_LISTING}
    if not lean.get("default"):
        lean.pop("default", None)
    if lean.get("additionalProperties") is False:
        del lean["additionalProperties"]
    if "items" in lean:
        lean["items"] = _lean(lean["items"])
    for key in lean.keys() & {"properties", "$defs"}:
        lean[key] = {name: _lean(part) for name, part in lean[key].items()}
    return lean

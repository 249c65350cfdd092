"""`ce_read` and `ce_call`, through which a model calls a tool that is not in its list."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import WithJsonSchema, model_validator

from contextengine.calls.builtin import Arguments, Builtin
from contextengine.catalog.dispatcher import Catalog
from contextengine.core.context import CallContext
from contextengine.core.payloads import Json, well_formed
from contextengine.packing.forms import clip


class CallArguments(Arguments):
    name: str
    # Some clients would send an object with no declared properties empty, unless it is open in so many words.
    arguments: Annotated[Any, WithJsonSchema({"type": "object", "additionalProperties": True})] = None

    @model_validator(mode="before")
    @classmethod
    def _is_not_flattened(cls, given: Json) -> Json:
        """The usual advice for an unknown key, to remove it, would have the tool run without it."""
        if "name" in given and (strays := given.keys() - cls.model_fields.keys()):
            named = clip(well_formed(", ".join(sorted(strays))), 200)
            raise ValueError(f'only "name" and "arguments" go here, not {named}. Put the tool\'s own in "arguments"')
        return given


def call_tools(catalog: Catalog) -> list[Builtin]:
    async def read(given: CallArguments, context: CallContext) -> Json:
        return await catalog.call(given.name, given.arguments, replace(context, indirect=True, read_only=True))

    async def call(given: CallArguments, context: CallContext) -> Json:
        return await catalog.call(given.name, given.arguments, replace(context, indirect=True))

    return [
        Builtin("ce_read", "Call a read-only tool found by ce_route.", CallArguments, read, "reads", listed=True),
        Builtin("ce_call", "Call any tool found by ce_route.", CallArguments, call, "destroys", listed=True),
    ]

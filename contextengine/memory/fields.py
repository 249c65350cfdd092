"""The checks that a value passes on its way into memory, from a tool, a command or the SDK."""

import json
from datetime import datetime, timedelta
from typing import Annotated, Any, TypeVar
from uuid import UUID

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, WithJsonSchema

from contextengine.config.files.problems import describe
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import one_line, storable
from contextengine.core.redaction import redact
from contextengine.core.scope import LONGEST_NAME
from contextengine.memory.dates import parse_expiry, parse_time

M = TypeVar("M", bound=BaseModel)

MAX_TEXT = 100_000


def name_of(given: object) -> str:
    """An entity, key or id as a program has it, which may be a number. Empty if there is none."""
    if not isinstance(given, str | int | UUID | None):
        raise CallRefused(f"An entity, key or id is a text, and not a {type(given).__name__}.")
    return "" if given is None else one_line(str(given))


def text_of(given: object) -> str:
    if not isinstance(given, str | None):
        raise CallRefused(f"A query, pattern or message is a text, and not a {type(given).__name__}.")
    return storable(given or "")


def checked(model: type[M], given: Any) -> M:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise CallRefused(f"Nothing was stored: {describe(error, model)}") from None


def _text(given: Any) -> Any:
    return storable(given) if isinstance(given, str) else given


def _name(given: Any) -> Any:
    return name_of(given) if isinstance(given, str | UUID) else given


def _blank_as_none(given: Any) -> Any:
    return None if _name(given) == "" else given  # models fill the arguments they do not need with ""


def _listed(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if given.lstrip().startswith("["):
        return json.loads(given)
    return [given] if given.strip() else None


def _names(given: Any) -> Any:
    if isinstance(given, str) and not given.lstrip().startswith("["):
        return [part for part in given.split(",") if part.strip()] or None
    return _listed(given)


def _time(given: Any) -> datetime | None:
    return None if given in (None, "") else parse_time(given)


def _expiry(given: Any) -> datetime | None:
    if given in (None, ""):
        return None
    return parse_expiry(given if isinstance(given, datetime | timedelta) else str(given))


_A_STRING = WithJsonSchema({"type": "string"})

Query = Annotated[str, Field(max_length=MAX_TEXT), BeforeValidator(_text)]
Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT), BeforeValidator(_text), AfterValidator(redact)]
Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME), BeforeValidator(_name)]
OptionalName = Annotated[Name | None, BeforeValidator(_blank_as_none)]
OptionalText = Annotated[Text | None, BeforeValidator(_blank_as_none)]
Names = Annotated[Annotated[list[Name], Field(max_length=1000)] | None, BeforeValidator(_names)]
Texts = Annotated[Annotated[list[Text], Field(max_length=100)] | None, BeforeValidator(_listed)]
Time = Annotated[datetime | None, BeforeValidator(_time), _A_STRING]
Expiry = Annotated[datetime | None, BeforeValidator(_expiry), _A_STRING]

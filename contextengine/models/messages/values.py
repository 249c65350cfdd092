"""Turns what a caller has in hand into JSON values."""

from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from typing import Any

from contextengine.core.errors import InputError
from contextengine.core.payloads import MAX_NESTING, well_formed


def plain(value: Any, depth: int = 0) -> Any:
    """As JSON would hold it, in a copy of its own. The packages' objects are Pydantic models."""
    if isinstance(value, str):
        return value if value.isascii() else well_formed(value)
    if value is None or isinstance(value, bool | int | float):
        return value
    if depth > MAX_NESTING:
        raise InputError(f"It is nested deeper than the limit of {MAX_NESTING} levels.")
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        return [plain(item, depth + 1) for item in value]
    if hasattr(value, "model_dump"):
        dumped = value.model_dump(by_alias=True, exclude_none=True, warnings=False)
        if isinstance(dumped, dict) and "additional_kwargs" in dumped:  # LangChain keeps any object beside a message
            dumped.pop("artifact", None)
            for name in ("additional_kwargs", "response_metadata"):
                dumped[name] = {key: item for key, item in dumped.get(name, {}).items() if _is_understood(item)}
        return plain(dumped, depth + 1)
    if hasattr(value, "to_anthropic"):  # a result of `execute`
        return plain(value.to_anthropic(), depth + 1)
    if not isinstance(value, bytes) and str(value) != repr(value):  # it has a text of its own, as a date or a path does
        return plain(str(value))
    if is_dataclass(value) and not isinstance(value, type):
        return plain({field.name: getattr(value, field.name) for field in fields(value)}, depth + 1)
    raise not_understood(value)


def _is_understood(value: object) -> bool:
    try:
        plain(value)
    except InputError:
        return False
    return True


def not_understood(value: object) -> InputError:
    return InputError(
        f"An object of the type `{type(value).__name__}` is not understood. Give a text, a JSON value, or a message of "
        "Anthropic, OpenAI, LangChain, pydantic-ai or the OpenAI Agents SDK."
    )

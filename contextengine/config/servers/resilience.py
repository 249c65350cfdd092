"""The keys of a server's entry that guard its calls: `cache`, `retry` and `fallback`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator, model_validator

from contextengine.config.section import Section


class Retry(Section):
    retries: int = Field(2, ge=0, le=10)
    backoff: float = Field(0.2, ge=0, le=60)
    """Seconds before the first retry. Each further one waits twice as long."""

    @model_validator(mode="before")
    @classmethod
    def _a_number_is_the_retries(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Retry) else {"retries": given}


class Fallback(Section):
    tool: str = Field(min_length=1)
    arguments: dict[str, Any] | None = None
    """Values, or paths such as `$.query` into the failed call's arguments. None passes those on as they are."""

    @model_validator(mode="before")
    @classmethod
    def _a_text_is_the_tool(cls, given: Any) -> Any:
        return {"tool": given} if isinstance(given, str) else given


def _one_or_more(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


Fallbacks = Annotated[tuple[Fallback, ...], BeforeValidator(_one_or_more)]


class Resilience(Section):
    """The part of a server's entry that guards its calls. Each key is a glob on the tools' original names."""

    cache: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)
    retry: dict[str, Retry] = Field(default_factory=dict)
    fallback: dict[str, Fallbacks] = Field(default_factory=dict)

    @field_validator("cache", "retry", "fallback", mode="before")
    @classmethod
    def _is_keyed_by_tool(cls, given: Any, info: Any) -> Any:
        if not isinstance(given, dict):
            example = {"cache": "60", "retry": "2", "fallback": '"other__search"'}[info.field_name]
            raise ValueError(f'name the tools that it is for, as in {{"search_*": {example}}}')
        return given

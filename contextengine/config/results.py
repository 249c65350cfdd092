"""Settings for tool results that are too large for the window."""

from pydantic import Field

from contextengine.config.section import Section


class ResultSettings(Section):
    result_budget: int = Field(10_000, ge=0)

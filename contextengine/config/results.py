"""Settings for tool results that are too large for the window."""

from pydantic import Field, field_validator

from contextengine.config.section import Section

DEFAULT_RESULT_BUDGET = 10_000
_SMALLEST_BUDGET = 50


class ResultSettings(Section):
    result_budget: int = Field(DEFAULT_RESULT_BUDGET, ge=0)
    result_ttl: float = Field(24 * 3600, gt=0)
    result_max_bytes: int = Field(256 * 1024 * 1024, gt=0, lt=2**63)

    @field_validator("result_budget")
    @classmethod
    def _has_room_for_an_id(cls, budget: int) -> int:
        if 0 < budget < _SMALLEST_BUDGET:
            raise ValueError(f"a preview needs at least {_SMALLEST_BUDGET} tokens; 0 turns shortening off")
        return budget

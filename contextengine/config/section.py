"""The base of every object in the config."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


class Section(BaseModel):
    # Most are validated only as part of another, so building their own validators would slow the start for nothing.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


def _has_room_for_an_id(budget: int) -> int:
    if 0 < budget < _SMALLEST_BUDGET:
        raise ValueError(f"a preview needs at least {_SMALLEST_BUDGET} tokens; 0 turns shortening off")
    return budget


_SMALLEST_BUDGET = 50
ResultBudget = Annotated[int, Field(ge=0), AfterValidator(_has_room_for_an_id)]

"""The base of every object in the config."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    # Most are validated only as part of another, so building their own validators would slow the start for nothing.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

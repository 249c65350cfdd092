"""Settings for the turns that the SDK assembles."""

from typing import Self

from pydantic import Field, model_validator

from contextengine.config.section import Section


class TurnSettings(Section):
    model: str | None = Field(None, min_length=1)
    system_prompt: str = ""
    budget: int | None = Field(None, gt=0)
    reserved_output: int = Field(4096, ge=0)
    tool_budget: int | None = Field(None, ge=0)
    compaction_threshold: int = Field(40, ge=1)
    compaction_keep_recent: int = Field(10, ge=0)
    turn_days: float = Field(7, ge=0, le=36_500)

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.budget is not None and self.budget <= self.reserved_output:
            raise ValueError(
                f'"budget" ({self.budget:,}) includes "reserved_output" ({self.reserved_output:,}), which leaves '
                "nothing for the prompt; raise the one or lower the other"
            )
        return self

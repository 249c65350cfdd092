"""Settings for memory."""

from pydantic import Field

from contextengine.config.section import Section


class MemorySettings(Section):
    memory: bool = True
    memory_budget: int = Field(4000, ge=100)

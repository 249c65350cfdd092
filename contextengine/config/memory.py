"""Settings for memory."""

from typing import Literal

from pydantic import Field

from contextengine.config.section import Section


class RolePolicy(Section):
    """What one role may do to memory. What it may read is up to each record."""

    keys: tuple[str, ...] = ("*",)
    kinds: tuple[Literal["fact", "note", "event", "handoff"], ...] = ("fact", "note", "event", "handoff")
    erase: Literal["none", "readable", "all"] = "readable"
    export: bool = True


class MemorySettings(Section):
    memory: bool = True
    memory_budget: int = Field(4000, ge=100)
    memory_policy: dict[str, RolePolicy] = Field(default_factory=dict)
    """By role; `*` stands for the roles that are not named."""
    memory_cold_days: float | None = Field(90, gt=0, le=36_500)
    write_back: dict[str, str | None] = Field(default_factory=dict)
    """Globs on tool names, each with the argument that names the entity, or None for the current project."""

"""Settings for packing repositories."""

from pathlib import Path

from pydantic import Field, field_validator

from contextengine.config.files.variables import expand_home
from contextengine.config.section import Section


class CodeSettings(Section):
    repo_roots: tuple[str, ...] = ()
    """The folders, besides the project's, under which `ce_pack_repo` may read."""
    pack_budget: int = Field(8000, gt=0)

    @field_validator("repo_roots")
    @classmethod
    def _are_absolute(cls, roots: tuple[str, ...]) -> tuple[str, ...]:
        expanded = tuple(map(expand_home, roots))
        if not all(Path(root).is_absolute() for root in expanded):
            raise ValueError("each must be a full path, or start with ~, since clients start the proxy anywhere")
        return expanded

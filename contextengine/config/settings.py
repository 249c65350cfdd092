"""The project's own settings: the object under the config file's `contextengine` key."""

from typing import Literal

from pydantic import Field

from contextengine.config.code import CodeSettings
from contextengine.config.corpora import CorpusSettings
from contextengine.config.database import Location
from contextengine.config.memory import MemorySettings
from contextengine.config.models import ModelSettings
from contextengine.config.planning import PlanningSettings
from contextengine.config.results import ResultSettings
from contextengine.config.routing import RoutingSettings
from contextengine.config.teams import TeamSettings
from contextengine.config.telemetry import TelemetrySettings
from contextengine.config.turns import TurnSettings
from contextengine.core.names import MAX_NAME_LENGTH, qualify
from contextengine.core.scope import Scope

Exposure = Literal["auto", "routed", "stable", "all"]


class Settings(
    RoutingSettings,
    ModelSettings,
    ResultSettings,
    MemorySettings,
    TelemetrySettings,
    CodeSettings,
    CorpusSettings,
    PlanningSettings,
    TurnSettings,
    TeamSettings,
):
    exposure: Exposure = "auto"
    preapproved: tuple[str, ...] = ()
    """Globs on the listed names of the tools that the client runs unasked. `init` sets it in the client's entry."""
    separator: Literal["__", "."] = "__"
    name_length: int = Field(MAX_NAME_LENGTH, ge=MAX_NAME_LENGTH, le=128)
    """A tool's name is listed whole up to this length. `init` raises it in the entry of a client that takes more."""
    workspace: str = Field("default", min_length=1)
    role: str | None = Field(None, min_length=1)
    start_timeout: float = Field(30, gt=0)
    call_timeout: float = Field(60, gt=0)
    idle_timeout: float | None = Field(None, gt=0)
    on_change: Literal["flag", "block"] = "flag"
    catalog_ttl: float = Field(24 * 3600, gt=0)
    database: Location | None = Field(None, repr=False)
    downloads: bool = True
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()

    def adopt(self, other: "Settings") -> None:
        """Changes in place, because every part of a running engine reads this one object."""
        vars(self).update(vars(other))
        written = set(other.model_fields_set)
        self.model_fields_set.clear()
        self.model_fields_set.update(written)

    def was_written(self, name: str) -> bool:
        """Whether the user chose the value, which then wins over what a client's profile would."""
        return name in self.model_fields_set

    def listed_name(self, prefix: str, tool: str) -> str:
        return qualify(prefix, tool, self.separator, self.name_length)

    @property
    def scope(self) -> Scope:
        return Scope(self.workspace, self.role)

"""Everything that an engine is built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from contextengine.config.paths import default_data_dir
from contextengine.config.servers.entry import ServerEntry
from contextengine.config.settings import Settings


@dataclass(frozen=True)
class Lineup:
    """The servers as one workspace has them."""

    servers: tuple[ServerEntry, ...]
    skipped: Mapping[str, str]


@dataclass(frozen=True)
class Config:
    servers: tuple[ServerEntry, ...] = ()
    """As the configured workspace has them."""
    settings: Settings = field(default_factory=Settings)
    skipped: Mapping[str, str] = field(default_factory=dict)
    """The entries that could not be used, by name, each with the reason."""
    data_dir: Path = field(default_factory=default_data_dir)
    project: Path | None = None
    file: Path | None = None
    overrides: Mapping[str, object] = field(default_factory=dict)
    """The settings that came from flags, which win over the file's."""
    inactive: Mapping[str, str] = field(default_factory=dict)
    """The entries that are disabled, or another client's or project's, by name, each with the reason."""
    remarks: tuple[str, ...] = ()
    """What the file holds that has no effect."""
    unapplied: str = ""
    """What of the latest edit a running proxy could not take on, and why."""
    lineups: Mapping[str | None, Lineup] = field(default_factory=dict)
    """Of each workspace that an entry names, and under None that of all others. Empty if no entry names one."""

    def lineup_key(self, workspace: str | None) -> str | None:
        return workspace if workspace in self.lineups else None

    def lineup(self, workspace: str | None) -> Lineup:
        key = self.lineup_key(workspace)
        configured = key == self.lineup_key(self.settings.workspace)
        return Lineup(self.servers, self.skipped) if configured else self.lineups[key]

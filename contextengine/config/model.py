"""Everything that an engine is built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from contextengine.config.paths import default_data_dir
from contextengine.config.servers.entry import ServerEntry
from contextengine.config.settings import Settings
from contextengine.core.payloads import compact

_MOST_KEYS = 30


@dataclass(frozen=True)
class Lineup:
    """The servers as one workspace has them."""

    servers: tuple[ServerEntry, ...]
    skipped: Mapping[str, str]

    @property
    def secrets(self) -> set[str]:
        return {secret for entry in self.servers for secret in entry.secrets}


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
    file_keys: tuple[str, ...] = ()
    """The keys at the top of the file."""

    def lineup_key(self, workspace: str | None) -> str | None:
        return workspace if workspace in self.lineups else None

    def lineup(self, workspace: str | None) -> Lineup:
        key = self.lineup_key(workspace)
        configured = key == self.lineup_key(self.settings.workspace)
        return Lineup(self.servers, self.skipped) if configured else self.lineups[key]

    def why_no_servers(self) -> list[str]:
        """What the file holds in place of a usable server, as sentences."""
        if self.servers or self.skipped or not self.file_keys:
            return []
        if self.inactive:
            return [f"`{name}` is {reason}." for name, reason in self.inactive.items()]
        if set(self.file_keys) == {"mcpServers", "contextengine"}:  # our own file, with an empty list
            return []
        keys = ", ".join(compact(key[:60]) for key in self.file_keys[:_MOST_KEYS])
        more = " and more" if len(self.file_keys) > _MOST_KEYS else ""
        return [f'The file has the keys {keys}{more}, and no server under "mcpServers" or a key like it.']

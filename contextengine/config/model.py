"""Everything that an engine is built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from contextengine.config.paths import default_data_dir
from contextengine.config.servers import ServerEntry
from contextengine.config.settings import Settings


@dataclass(frozen=True)
class Config:
    servers: tuple[ServerEntry, ...] = ()
    settings: Settings = field(default_factory=Settings)
    skipped: Mapping[str, str] = field(default_factory=dict)
    """The entries that could not be used, by name, each with the reason."""
    data_dir: Path = field(default_factory=default_data_dir)
    project: Path | None = None
    file: Path | None = None
    overrides: Mapping[str, object] = field(default_factory=dict)
    """The settings that came from flags, which win over the file's."""

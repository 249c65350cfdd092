"""What `init` has done, kept beside the config. Without it, a server could not go back as its client wrote it."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from contextengine.config.documents import read_text
from contextengine.config.layouts import Place
from contextengine.core.errors import ConfigError
from contextengine.core.files import rewrite
from contextengine.core.payloads import Json


class Slot(BaseModel):
    """One name in one client's list of servers."""

    client: str
    file: Path
    place: Place
    name: str

    @property
    def address(self) -> tuple[Path, Place, str]:
        return self.file, self.place, self.name


class Import(Slot):
    imported_as: str
    entry: Json
    """As `init` wrote it, to tell whether the user has edited it since."""
    created: bool
    """False if the user's config had this entry already."""
    original: Json | None = None
    """The client's own entry, once it has been taken out."""
    as_written: str | None = None


class Registration(Slot):
    replaced: Json | None = None
    """An entry for the proxy that the user had written."""


class Journal(BaseModel):
    imports: list[Import] = []
    registrations: list[Registration] = []

    @classmethod
    def beside(cls, config: Path) -> Self:
        file = journal_file(config)
        try:
            return cls.model_validate(json.loads(read_text(file))) if file.exists() else cls()
        except ValueError:
            raise ConfigError(
                f"{file} is damaged. Restore the clients' files from their .bak copies, and delete it."
            ) from None

    def save(self, config: Path) -> None:
        file = journal_file(config)
        try:
            rewrite(file, json.dumps(self.model_dump(), indent=2, default=str).encode())
        except OSError as error:
            raise ConfigError(f"Cannot write {file}: {error.strerror}. Pass --config with another place.") from None


def journal_file(config: Path) -> Path:
    return config.with_name(f"{config.name}.journal")

"""What `init` has done, kept beside the config. Without it, a server could not go back as its client wrote it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from contextengine.config.files.parsing import read_text
from contextengine.config.layouts import Place, value_at
from contextengine.core.errors import ConfigError
from contextengine.core.files import rewrite
from contextengine.core.payloads import Json, as_object
from contextengine.setup.clients import CURSOR, read_document
from contextengine.setup.edits.changes import FileChange, merged

ItemsByList = Mapping[tuple[Path, Place], list[Any]]


class Slot(BaseModel):
    """One name in one client's list of servers."""

    client: str
    file: Path
    place: Place
    name: str

    @property
    def address(self) -> tuple[Path, Place, str]:
        return self.file, self.place, self.name

    @property
    def project(self) -> Path | None:
        """Claude Code keeps a list for each project in the user's file."""
        return Path(self.place[1]) if self.place[0] == "projects" else None


class Import(Slot):
    imported_as: str
    entry: Json
    """As `init` wrote it, to tell whether the user has edited it since."""
    created: bool
    """False if the user's config had this entry already."""
    original: Json | None = None
    """The client's own entry, once it has been taken out."""
    as_written: str | None = None
    tools: list[str] = []
    """As last seen, so that its allow rules stay while it is down or in another project."""


class Registration(Slot):
    replaced: Json | None = None
    """An entry for the proxy that the user had written."""
    written: Json | None = None
    """What `init` put into the entry, to tell that from what the user has added."""


class Addition(BaseModel):
    """The items that `init` added to one list in a client's file."""

    client: str
    file: Path
    place: Place
    items: list[Any] = []
    existed: int
    """How much existed before: 0 if the file did not, else 1 plus the number of keys of `place` that did."""


class Journal(BaseModel):
    imports: list[Import] = []
    registrations: list[Registration] = []
    additions: list[Addition] = []
    added: list[str] = []
    """The servers from `server add`, which no client has an entry of its own for."""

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


def set_additions(journal: Journal, changes: dict[Path, FileChange], client: str, wanted: ItemsByList) -> list[str]:
    """Makes these the items that were added for the client, and returns remarks on the files that it cannot read.

    An item that the user has taken out is not put back.
    """
    remarks = []
    earlier = {(addition.file, addition.place): addition for addition in journal.additions if addition.client == client}
    # Newest first, so that the list which made a file or an object is the last to leave it, and takes it along.
    for file, place in dict.fromkeys([*reversed(earlier), *wanted]):
        try:
            original, items = read_document(file), wanted.get((file, place), [])
            present = value_at(original, place)
            _check_is_list(file, original, place)
        except ConfigError as error:
            what = "hooks" if place[0] == "hooks" else "allow rules"
            remarks.append(f"One file's {what} were left alone. Mend it and run this again. {error}")
            continue
        addition = earlier.get((file, place))
        if addition is None:
            keys_present = sum(value_at(original, place[: depth + 1]) is not None for depth in range(len(place)))
            addition = Addition(client=client, file=file, place=place, existed=keys_present + 1 if file.exists() else 0)
            journal.additions.append(addition)
        items, addition.items = _as_edited(items, present), _as_edited(addition.items, present)
        after = merged(addition.items, present or [], items)
        addition.items = [item for item in items if item in addition.items or item not in (present or ())]
        change = changes.setdefault(file, FileChange(file))
        if after or (present is not None and addition.existed > len(place)):
            if after and client == CURSOR.name and place[0] == "hooks" and "version" not in change.applied(original):
                change.add(("version",), None, 1)  # Cursor ignores a file of hooks that has none
            change.add(place, present, after)
        elif present is not None:
            _remove_list(change, change.applied(original), addition)
        if not addition.items:
            journal.additions.remove(addition)
    return list(dict.fromkeys(remarks))


def command_of(item: Any) -> str | None:
    """The command of an item that is one hook, in either layout."""
    nested = as_object(item).get("hooks")
    command = as_object(nested[0] if isinstance(nested, list) and len(nested) == 1 else item).get("command")
    return command if isinstance(command, str) else None


def _as_edited(items: list[Any], present: list[Any] | None) -> list[Any]:
    """A hook is known by its command, so it is still ours when the user has changed its timeout."""
    hooks = {command: item for item in present or () if (command := command_of(item))}
    return [hooks.get(command_of(item) or "", item) for item in items]


def _check_is_list(file: Path, document: Json, place: Place) -> None:
    for depth in range(1, len(place) + 1):
        kind, shape = (list, "a list, in square brackets") if depth == len(place) else (dict, "an object, in braces")
        if not isinstance(value_at(document, place[:depth]), kind | None):
            raise ConfigError(f'{file}: "{".".join(place[:depth])}" must be {shape}.')


def _remove_list(change: FileChange, document: Json, addition: Addition) -> None:
    """With the objects around it, and the file, as far as `init` made them and they hold nothing else."""
    place = addition.place
    while len(place) > max(addition.existed, 1) and len(value_at(document, place[:-1])) == 1:
        place = place[:-1]
    change.add(place, value_at(document, place), None)
    change.deletes = not addition.existed and document.keys() - {"version"} == {*place} and len(place) == 1

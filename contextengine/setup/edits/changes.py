"""A change to one file: what to put where. It is checked by reading the result before anything is written."""

import itertools
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from contextengine.config.files.parsing import is_toml, parse, read_text
from contextengine.config.layouts import Place, value_at
from contextengine.core.errors import ConfigError
from contextengine.core.files import rewrite, write_private
from contextengine.core.payloads import Json, as_object
from contextengine.setup.edits import json_edits, toml_edits

_BOM = "\ufeff"


@dataclass(frozen=True)
class Edit:
    place: Place
    before: Any
    after: Any
    """None removes it."""
    as_written: str | None = None


@dataclass
class FileChange:
    """The edits to one file."""

    file: Path
    edits: list[Edit] = field(default_factory=list)
    deletes: bool = False
    """The file goes, since `init` made it and the edits leave nothing in it."""

    def add(self, place: Place, before: Any, after: Any, as_written: str | None = None) -> None:
        """Adds an edit that turns `before` into `after` at this place."""
        if before != after:
            self.edits.append(Edit(place, before, after, as_written))

    def applied(self, document: Json) -> Json:
        """A copy of the file's document, with the edits so far."""
        edited = dict(document)
        for edit in self.edits:
            _set(edited, edit.place, edit.after)
        return edited

    def result(self) -> bytes:
        """The file's new content. It is read again for this, since a running client may have written to it."""
        original = read_text(self.file) if self.file.exists() else ""
        text, expected = original.removeprefix(_BOM), parse(original, self.file)
        editor = toml_edits if is_toml(self.file) else json_edits
        for edit in self.edits:
            if value_at(expected, edit.place) != edit.before:
                raise ConfigError(f"{self.file} has changed meanwhile, so it was left alone. Run the command again.")
            _set(expected, edit.place, edit.after)
            if edit.after is None:
                text = editor.remove(text, edit.place)
            elif editor is json_edits and isinstance(edit.before, list) and isinstance(edit.after, list):
                text = json_edits.change_list(text, edit.place, edit.before, edit.after)
            else:
                text = editor.put(text, edit.place, edit.after, edit.as_written)
        if _without_empty_objects(parse(text, self.file)) != _without_empty_objects(expected):
            raise ConfigError(f"{self.file} is laid out in a way that cannot be edited safely. Edit it by hand.")
        return ((_BOM if original.startswith(_BOM) else "") + text).encode(errors="backslashreplace")

    def write(self, *, backup: bool) -> Path | None:
        """Returns the backup, if one was made."""
        if not self.edits:
            return None
        content = self.result()
        copy = _backup_name(self.file) if backup and self.file.exists() and not self.deletes else None
        try:
            if copy:
                write_private(copy, self.file.read_bytes())
            if self.deletes:
                self.file.unlink()
            else:
                rewrite(self.file, content)
        except OSError as error:
            raise ConfigError(f"Cannot write {self.file}: {error.strerror}. Check its folder's permissions.") from None
        return copy


def write_all(changes: Iterable[FileChange]) -> list[Path]:
    """All are checked before any is written. Returns the backups, of which none is left inside a project."""
    changes = [change for change in changes if change.edits]
    for change in changes:
        change.result()
    backups = [change.write(backup=change.file.name != "settings.local.json") for change in changes]
    return [backup for backup in backups if backup]


def as_written(file: Path, place: Place) -> str | None:
    written = toml_edits.written if is_toml(file) else json_edits.written
    return written(read_text(file).removeprefix(_BOM), place)


def _backup_name(file: Path) -> Path:
    stem = f"{file.name}.{time.strftime('%Y%m%d-%H%M%S')}"
    backup, numbers = file.with_name(f"{stem}.bak"), itertools.count(1)
    while backup.exists():
        backup = file.with_name(f"{stem}-{next(numbers)}.bak")
    return backup


def _set(document: Json, place: Place, value: Any) -> None:
    for key in place[:-1]:
        document[key] = dict(document.get(key) or {})
        document = document[key]
    if value is None:
        del document[place[-1]]
    else:
        document[place[-1]] = value


def _without_empty_objects(document: Json) -> Json:
    """In TOML a parent table goes with its last child."""
    return {key: value for key, value in document.items() if value != {}}


def merged(written: Any, present: Any, wanted: Any) -> Any:
    """A three-way merge of what was written last time, what is there now and what would be written today.

    None is a value that is not there.
    """
    if present == written:
        return wanted
    if isinstance(present, dict):
        written, wanted = as_object(written), as_object(wanted)
        members = {key: merged(written.get(key), present.get(key), wanted.get(key)) for key in {**present, **wanted}}
        return {key: value for key, value in members.items() if value is not None or present.get(key, 0) is None}
    if isinstance(present, list):
        written, wanted = written or [], wanted or []
        kept = [item for item in present if item in wanted or item not in written]
        return [*kept, *(item for item in wanted if item not in present and item not in written)]
    return present

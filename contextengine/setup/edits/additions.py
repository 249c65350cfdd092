"""Adds items to the lists in a client's files, and takes out again exactly those."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from contextengine.config.layouts import Place, value_at
from contextengine.core.errors import ConfigError
from contextengine.setup.edits.changes import FileChange, merged
from contextengine.setup.journal import Addition, Journal
from contextengine.setup.sources import read_document

Wanted = Mapping[tuple[Path, Place], list[Any]]


def set_additions(journal: Journal, changes: dict[Path, FileChange], client: str, wanted: Wanted) -> list[str]:
    """Makes these the items that were added for the client, and returns remarks on the files that it cannot read.

    An item that the user has taken out is not put back.
    """
    remarks = []
    earlier = {(addition.file, addition.place): addition for addition in journal.additions if addition.client == client}
    for file, place in {**earlier, **wanted}:
        try:
            document, items = read_document(file), wanted.get((file, place), [])
            present = value_at(document, place)
            if present is not None and not isinstance(present, list):
                raise ConfigError(f'{file}: "{".".join(place)}" must be a list, in square brackets.')
        except ConfigError as error:
            remarks.append(f"One file's allow rules were left alone. Mend it and run this again. {error}")
            continue
        if (addition := earlier.get((file, place))) is None:
            existed = file.exists() + sum(
                value_at(document, place[: depth + 1]) is not None for depth in range(len(place))
            )
            journal.additions.append(addition := Addition(client=client, file=file, place=place, existed=existed))
        after = merged(addition.items, present or [], items)
        addition.items = [item for item in items if item in addition.items or item not in (present or ())]
        change = changes.setdefault(file, FileChange(file))
        if after or (present is not None and addition.existed > len(place)):
            change.add(place, present, after)
        elif present is not None:
            while len(place) > max(addition.existed, 1) and len(value_at(document, place[:-1])) == 1:
                place = place[:-1]
            change.add(place, value_at(document, place), None)
            change.deletes = not addition.existed and [*document] == [*place]
        if not addition.items:
            journal.additions.remove(addition)
    return remarks

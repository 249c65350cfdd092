"""`init --undo`: the servers go back into their clients' files as those are now."""

from dataclasses import dataclass, field
from pathlib import Path

from contextengine.config.layouts import value_at
from contextengine.config.servers.proxies import command_line, flag_values, runs_the_proxy
from contextengine.config.servers.spellings import respell
from contextengine.core.errors import ConfigError
from contextengine.setup.client_entry import client_entry
from contextengine.setup.clients import Client, ServerList, client_named, read_document, why_not_editable
from contextengine.setup.edits.changes import FileChange, write_all
from contextengine.setup.journal import Import, Journal, set_additions
from contextengine.setup.own_config import OwnConfig
from contextengine.setup.rules.model import Untranslatable


@dataclass
class UndoPlan:
    own: OwnConfig
    changes: dict[Path, FileChange] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    data_dir: str | None = None
    """The one that the proxy was registered with."""

    def apply(self) -> list[Path]:
        """Writes the changes and returns the backups. The clients' files come first, so a failure loses no server."""
        backups = write_all(self.changes.values())
        if self.own.document:
            self.own.change().write(backup=False)
        self.own.journal.save(self.own.file)
        return backups


def plan_undo(config: Path, target: Client | None) -> UndoPlan:
    """For every client, unless one is given."""
    own = OwnConfig(config, Journal.beside(config))
    undoing = UndoPlan(own)
    for registration in [r for r in own.journal.registrations if target is None or r.client == target.name]:
        file, place = registration.file, registration.place
        source = ServerList(client_named(registration.client), file, place)
        if not source.in_project_file and (reason := why_not_editable(source)):
            raise ConfigError(f"{reason}. Copy the servers back by hand from {config}.")
        document = read_document(file)
        change = undoing.changes.setdefault(file, FileChange(file))
        ours = value_at(document, (*place, registration.name))
        if runs_the_proxy(command_line(ours)):
            undoing.data_dir = flag_values(command_line(ours)).get("--data-dir")
            change.add((*place, registration.name), ours, registration.replaced)
        own.journal.registrations.remove(registration)
        returning = {r.imported_as for r in own.journal.imports if r.original and (r.file, r.place) == (file, place)}
        for record in own.journal.imports:
            if record.original is None or (record.file, record.place) != (file, place):
                continue
            present = value_at(document, (*place, record.name))
            if present is None:
                change.add((*place, record.name), None, record.original, record.as_written)
                if own.entry(record.imported_as) != record.entry:
                    undoing.remarks.append(
                        f'"{record.name}" goes back as it was. Later edits to "{record.imported_as}" stay in {config}.'
                    )
            elif present != record.original:
                undoing.remarks.append(f'{file} has a new "{record.name}", which is kept. The old one is in {config}.')
            own.mark_returned(record)
        if registration.project is None and registration.replaced is None:  # else a proxy may still serve them
            _hand_over(undoing, source, [name for name in own.journal.added if name not in returning])
    for client in {addition.client for addition in own.journal.additions}:
        if target is None or client == target.name:
            undoing.remarks += set_additions(own.journal, undoing.changes, client, {})
    return undoing


def _hand_over(undoing: UndoPlan, source: ServerList, names: list[str]) -> None:
    """Gives the client these servers from `server add`, which it would lose with the proxy."""
    own, client, change = undoing.own, source.client, undoing.changes[source.file]
    served, present = own.served(client, None), source.servers(change.applied(read_document(source.file)))
    for name in (name for name in names if name in served):
        try:
            if name in present:
                raise Untranslatable("it has a server of that name")
            entry = client_entry(client, served[name])
        except Untranslatable as reason:
            undoing.remarks.append(f'{client.title} does not get "{name}", since {reason}. It stays in {own.file}.')
            continue
        change.add((*source.place, name), None, entry)
        # So that a later `init` knows it again, in the client's spelling.
        slot = {"client": client.name, "file": source.file, "place": source.place, "name": name}
        record = Import.model_validate({**slot, "imported_as": name, "entry": respell(entry), "created": False})
        own.journal.imports = [*(r for r in own.journal.imports if r.address != record.address), record]

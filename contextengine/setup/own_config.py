"""Edits the servers of the proxy's own config, and imports the clients': merging, naming and scoping them."""

from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from contextengine.config import layouts
from contextengine.config.files.variables import expand_home
from contextengine.config.servers.spellings import is_disabled, respell
from contextengine.core.errors import ConfigError
from contextengine.core.names import nearest
from contextengine.core.payloads import Json, as_object
from contextengine.core.tools import BUILTIN_SERVER
from contextengine.setup.clients import Client, read_document
from contextengine.setup.edits.changes import FileChange
from contextengine.setup.journal import Import, Journal
from contextengine.setup.rules.model import Effect
from contextengine.setup.survey import FoundServer

_AMENDED = dict.fromkeys(("clients", "deny", "ask", "disabled", "enabled"))
_CONNECTION_KEYS = ("command", "args", "env", "envFile", "cwd", "url", "headers", "transport", "oauth", "protocol")


def free_name(wanted: str, taken: Collection[str]) -> str:
    names = (wanted, *(f"{wanted}-{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)


class OwnConfig:
    """A working copy of the proxy's config and its journal. `change` gives the edits that save it."""

    def __init__(self, file: Path, journal: Journal) -> None:
        self.file = file
        self.journal = journal
        self.document = read_document(file)
        self._before = layouts.server_entries(self.document, file, None)
        self._servers: Json = {
            name: dict(raw) if isinstance(raw, dict) else raw for name, (_, raw) in self._before.items()
        }

    def entry(self, name: str) -> Json | None:
        """In our own spelling, less its clients. None if it is gone, disabled or broken."""
        with suppress(ConfigError):
            if not is_disabled(self._servers.get(name)):
                return {key: value for key, value in respell(self._servers.get(name)).items() if key != "clients"}
        return None

    def served(self, client: Client, project: Path | None) -> dict[str, Json]:
        entries = {name: self.entry(name) or {} for name in self._servers}
        return {
            name: entry
            for name, entry in entries.items()
            if entry
            and client.name in self._servers[name].get("clients", [client.name])
            and ("projects" not in entry or any(layouts.is_within(project, expand_home(p)) for p in entry["projects"]))
        }

    def check_is_free(self, name: str) -> None:
        if name == BUILTIN_SERVER:
            raise ConfigError(f'"{name}" is the name of the proxy\'s own tools. Choose another.')
        if name in self._servers:
            raise ConfigError(f'{self.file} already has "{name}". Choose another name, or `server remove` it first.')

    def add(self, name: str, entry: Json) -> None:
        self.check_is_free(name)
        self._forget(name)  # one of this name may have been deleted by hand
        self._servers[name] = entry
        self.journal.added.append(name)

    def remove(self, name: str) -> list[Import]:
        """Returns the records of its imports, which go with it."""
        self._check_has(name)
        del self._servers[name]
        return self._forget(name)

    def switch(self, name: str, *, on: bool) -> None:
        self._check_has(name)
        server = self._servers[name]
        if not isinstance(server, dict):
            raise ConfigError(f'The entry of "{name}" in {self.file} is broken. `contextengine doctor` says how.')
        if "enabled" in server:
            server["enabled"] = on
        if on:
            server.pop("disabled", None)
        elif "enabled" not in server:
            server["disabled"] = True

    def mend(self, found: FoundServer, entry: Json, dead: set[str]) -> str | None:
        """Puts a client's working entry in place of its earlier import, if that is dead. Returns the name, if so.

        The old entry's other keys stay, since the user or a client that shares it may have set them.
        """
        record = self._record(found)
        if not record or not record.created or record.entry == entry or record.imported_as not in dead:
            return None
        name = record.imported_as
        old = self.entry(name)
        if not old or entry.get("allow") != record.entry.get("allow"):  # two lists of globs cannot be merged safely
            return None
        dead.remove(name)
        kept = {key: value for key, value in old.items() if key not in _CONNECTION_KEYS}
        rules = {key: sorted({*old[key], *entry.get(key, ())}) for key in ("deny", "ask") if key in old}
        scope = {"clients": self._clients(name)} if "clients" in self._servers[name] else {}
        self._servers[name] = {**entry, **kept, **rules, **scope}
        self.mark_returned(record)
        record.entry = entry
        return name

    def effective_entry(self, found: FoundServer, entry: Json) -> Json:
        """The entry that would serve: an earlier import keeps what the user has changed in it since."""
        earlier = self._record(found)
        if earlier and earlier.entry == entry:
            return self.entry(earlier.imported_as) or entry
        return entry

    def import_entry(self, found: FoundServer, entry: Json) -> str:
        """Imports the entry unless an identical one is there, and returns its name."""
        if earlier := self._record(found):
            if earlier.entry == entry and self.entry(earlier.imported_as):
                return earlier.imported_as
            self._drop(earlier)
        source = found.source
        # Within one client, two names for one command are two instances on purpose.
        siblings = {r.imported_as for r in self.journal.imports if (r.file, r.place) == (source.file, source.place)}
        twins = [name for name in self._servers if self.entry(name) == entry and name not in siblings]
        if twins:
            name = found.name if found.name in twins else twins[0]
        else:
            taken = {**self._servers, BUILTIN_SERVER: None}
            suffix = source.project.name if source.project else source.client.name
            name = free_name(f"{found.name}-{suffix}" if found.name in taken else found.name, taken)
            self._servers[name] = {**entry, "clients": []}
        created = not twins or any(r.created for r in self.journal.imports if r.imported_as == name)
        slot: Json = {"client": source.client.name, "file": source.file, "place": source.place, "name": found.name}
        self.journal.imports.append(Import(**slot, imported_as=name, entry=entry, created=created))
        return name

    def forget_unmoved(self, found: FoundServer) -> None:
        if (earlier := self._record(found)) and earlier.original is None:
            self._drop(earlier)

    def mark_moved(self, found: FoundServer, as_written: str | None) -> None:
        record = self._record(found)
        assert record
        record.original, record.as_written = found.raw, as_written
        server = self._servers[record.imported_as]
        if "clients" in server:
            server["clients"] = sorted({*self._clients(record.imported_as), record.client})

    def add_rules(self, record: Import, effect: Effect, globs: Collection[str]) -> list[str]:
        """Returns those that are new. One that the user has taken out of the entry stays out."""
        entry, given = self.entry(record.imported_as) or {}, record.entry.get(effect, ())
        present = [*given, *entry.get(effect, ())]
        new = sorted({glob for glob in globs if not any(glob == has or fnmatchcase(glob, has) for has in present)})
        if new:
            self._unshare(record)
            self._servers[record.imported_as][effect] = sorted({*entry.get(effect, ()), *new})
            record.entry = {**record.entry, effect: sorted({*given, *new})}
        return new

    def _unshare(self, record: Import) -> None:
        """Gives the client its own copy of a shared entry, so that its rules reach no other. The prefix is kept."""
        shared, server = record.imported_as, self._servers[record.imported_as]
        others = [client for client in self._clients(shared) if client != record.client] if "clients" in server else []
        if others:
            record.imported_as, record.created = free_name(f"{shared}-{record.client}", self._servers), True
            record.entry = {"prefix": shared, **record.entry}
            self._servers[record.imported_as] = {"prefix": shared, **server, "clients": [record.client]}
            server["clients"] = others

    def mark_returned(self, record: Import) -> None:
        record.original = record.as_written = None
        name = record.imported_as
        still_moved = any(
            r.original and (r.client, r.imported_as) == (record.client, name) for r in self.journal.imports
        )
        if "clients" in as_object(self._servers.get(name)) and not still_moved:
            self._servers[name]["clients"] = [client for client in self._clients(name) if client != record.client]

    def change(self) -> FileChange:
        change = FileChange(self.file)
        home = next(((key,) for key in layouts.SERVER_KEYS if key in self.document), ("mcpServers",))
        if not self.document:
            change.add(home, None, self._servers)
            return change
        for name in {**self._before, **self._servers}:
            place, before = self._before.get(name, (home, None))
            after = self._servers.get(name)
            if isinstance(before, dict) and after and {**before, **_AMENDED} == {**after, **_AMENDED}:
                for key in _AMENDED:  # only these, so that the entry's comments stay
                    change.add((*place, name, key), before.get(key), after.get(key))
            else:
                change.add((*place, name), before, after)
        return change

    def save(self, *, backup: bool = False) -> Path | None:
        """Writes the config and then the journal. Returns the config's backup, if one was made."""
        copy = self.change().write(backup=backup)
        self.journal.save(self.file)
        return copy

    def _check_has(self, name: str) -> None:
        if name not in self._servers:
            guess = "".join(f' Did you mean "{close}"?' for close in nearest(name, self._servers, limit=1))
            raise ConfigError(f'{self.file} has no server "{name}".{guess} `contextengine server list` shows them.')

    def _forget(self, name: str) -> list[Import]:
        records = [record for record in self.journal.imports if record.imported_as == name]
        self.journal.imports = [record for record in self.journal.imports if record.imported_as != name]
        self.journal.added = [added for added in self.journal.added if added != name]
        return records

    def _clients(self, name: str) -> list[str]:
        clients = self._servers[name]["clients"]
        return list(clients) if isinstance(clients, list) else [clients]

    def _record(self, found: FoundServer) -> Import | None:
        address = (found.source.file, found.source.place, found.name)
        return next((record for record in self.journal.imports if record.address == address), None)

    def _drop(self, record: Import) -> None:
        """The client's entry has changed, so the copy goes unless someone else uses it or has edited it."""
        self.mark_returned(record)
        self.journal.imports.remove(record)
        name = record.imported_as
        shared = any(other.imported_as == name for other in self.journal.imports)
        if record.created and not shared and self._servers.get(name) == {**record.entry, "clients": []}:
            del self._servers[name]

"""Registers the proxy in a client: writes its entries and hooks there, and the allow rules for the tools' new names."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contextengine.config.clients import CLIENT_VARIABLE, FORWARDED_VARIABLE, LONG_NAME
from contextengine.config.environment import DOWNLOAD_VARIABLES, variable_of
from contextengine.config.files.variables import environment_names, needs_project
from contextengine.config.layouts import Place
from contextengine.config.servers.proxies import command_line, config_of, flag_values, runs_the_proxy
from contextengine.config.settings import Settings
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json, as_object, compact
from contextengine.setup.clients import (
    CLAUDE_CODE,
    CODEX,
    CURSOR,
    GEMINI,
    VSCODE,
    ServerList,
    read_document,
    why_not_writable,
)
from contextengine.setup.edits.changes import FileChange, merged
from contextengine.setup.health import Health
from contextengine.setup.hooks import hook_entries, hooks_file
from contextengine.setup.journal import Import, Registration, set_additions
from contextengine.setup.own_config import OwnConfig, free_name
from contextengine.setup.rules.allowances import Allowances, MovedServer, carry_allowances
from contextengine.setup.rules.model import ClientRules, Effect, Untranslatable

_START_SECONDS = 30
_BYTES_A_TOKEN = 4
_FIRST_RELEASE_CALL_SECONDS = 60


@dataclass(frozen=True)
class Proxy:
    """The options that the proxy is registered with."""

    config: Path
    data_dir: Path
    exposure: str | None = None
    hooks: bool = True

    @property
    def flags(self) -> dict[str, str]:
        """Always with both paths: a client passes on too few variables for the defaults to be the same there."""
        exposure = {"--exposure": self.exposure} if self.exposure else {}
        return {"--config": str(self.config), "--data-dir": str(self.data_dir), **exposure}


class Registrar:
    """Updates one client's files. It works from the journal, so it also covers the servers of earlier runs."""

    def __init__(
        self,
        user: ServerList,
        proxy: Proxy,
        own: OwnConfig,
        rules: ClientRules,
        health: Mapping[str, Health],
        settings: Settings,
    ) -> None:
        self.served: set[str] = set()
        self.sets_exposure = False
        self.remarks: list[str] = []
        self._user = user
        self._proxy = proxy
        self._own = own
        self._rules = rules
        self._health = health
        self._settings = settings
        self._document = read_document(user.file)
        self._moved = [r for r in own.journal.imports if r.file == user.file and r.original is not None]

    def register(self, changes: dict[Path, FileChange], taken: Collection[str]) -> None:
        """`taken` holds the names of the client's other servers, in any of its files."""
        user = self._user
        if self._moved and self._rules.unreadable:
            self.remarks.append(
                f"Nothing in {user.client.title} was brought up to date, since {self._rules.unreadable}"
            )
            return
        # A project's own entry for the proxy overrides the user's there, so it fronts the user's servers too.
        sources = {
            user.place: user,
            **{r.place: ServerList(user.client, r.file, r.place, r.project) for r in self._moved},
        }
        names = self._names(list(sources.values()), taken)
        self._choose_name_length(names[user.place])
        allowed = self._allowances(names[user.place])
        for source in sources.values():
            self._write_entry(changes[user.file], source, names[source.place], allowed)
        wanted: dict[tuple[Path, Place], list[Any]] = {}
        for target in allowed.lists:
            for name in sorted({*names.values()}):
                items = allowed.items(target, name, self._settings.separator)
                wanted.setdefault((target.file, target.place), []).extend(items)
            if target.announced_in:
                wanted[target.announced_in] = [str(target.file)]
        wanted |= self._hooks()
        self.remarks += set_additions(self._own.journal, changes, user.client.name, wanted)

    def _hooks(self) -> dict[tuple[Path, Place], list[Any]]:
        client = self._user.client
        if not self._proxy.hooks or not (file := hooks_file(client)):
            return {}
        if reason := why_not_writable(file):
            self.remarks.append(f"No hooks were installed, because {reason}.")
            return {}
        existing = self._user.servers(self._document)
        entry = existing.get(registered_name(existing, self._proxy.config) or "")
        flags = {**flag_values(command_line(entry)), **self._proxy.flags}
        return {(file, place): items for place, items in hook_entries(client, _program(), flags).items()}

    def _names(self, sources: list[ServerList], taken: Collection[str]) -> dict[Place, str]:
        """The proxy's name in each list. An entry keeps its own, unless `init` gave the long one and it is unused."""
        present = {s.place: registered_name(s.servers(self._document), self._proxy.config) for s in sources}
        in_use = {name for source in sources for name in source.servers(self._document)} - {*present.values()}
        preferred = free_name(self._rules.proxy_name, {*taken, *in_use})
        records = [r for r in self._own.journal.registrations if r.file == self._user.file]
        ours = {r.place for r in records if r.name == LONG_NAME and r.replaced is None}
        kept = {place: name for place, name in present.items() if name}
        short_name_is_free = preferred == self._rules.proxy_name and preferred != LONG_NAME
        if short_name_is_free and set(kept.values()) == {LONG_NAME} and ours == kept.keys():
            self.remarks.append(
                f'The entry "{LONG_NAME}" becomes "{preferred}", since its name is paid for once for each tool. '
                f"A script that passes mcp__{LONG_NAME} to --allowedTools needs mcp__{preferred}."
            )
            kept = {}
        return {source.place: kept.get(source.place) or kept.get(self._user.place) or preferred for source in sources}

    def _choose_name_length(self, name: str) -> None:
        """An entry that is in use keeps its tools' names, since the user may have written rules for them."""
        existing = self._user.servers(self._document).get(name)
        chosen = as_object(as_object(existing).get("env")).get(variable_of("name_length"))
        if existing is None:
            chosen = self._user.client.profile.name_length
        if str(chosen).isdigit() and not self._settings.was_written("name_length"):
            self._settings = self._settings.model_copy(update={"name_length": int(str(chosen))})

    def _allowances(self, proxy_name: str) -> Allowances:
        moved = [server for record in self._moved if (server := self._carry(record, proxy_name))]
        served = self._own.served(self._user.client, None)
        tools: dict[str, list[str]] = {}
        for server in moved:
            tools.setdefault(server.prefix, []).extend(server.tools)
        for name in served.keys() & self._health.keys() - {record.imported_as for record in self._moved}:
            tools.setdefault(served[name].get("prefix", name), []).extend(self._health[name].offered)
        size = _BYTES_A_TOKEN * sum(self._health[name].tokens or 0 for name in served if name in self._health)
        flags = flag_values(command_line(self._user.servers(self._document).get(proxy_name)))
        exposure = self._proxy.exposure or flags.get("--exposure") or self._settings.exposure
        is_small = self._user.client.profile.lists_whole(sum(map(len, tools.values())), size)
        routes = not is_small if exposure == "auto" else exposure != "all"
        return carry_allowances(moved, tools, self._settings, routes=routes)

    def _carry(self, record: Import, proxy_name: str) -> MovedServer | None:
        """Reads a moved server's allow rules, and gives it the deny and ask rules that are new since it moved."""
        health, rules, original = self._health.get(record.imported_as), self._rules, record.original or {}
        if health and health.state == "ready":
            record.tools = list(health.offered)
        if not (entry := self._own.entry(record.imported_as)):
            return None
        prefix = entry.get("prefix", record.imported_as)
        names = {self._settings.listed_name(prefix, tool): tool for tool in record.tools}
        self._restrict(record, rules.about_the_proxy(proxy_name, names))  # or `ce_call` would get round them
        allowed = []
        try:
            self._restrict(record, rules.carry(record.name, record.tools, record.project))
            allowed = rules.allowed(record.name, original, record.tools, record.project)
            rules.check_obstacles(record.name, record.tools)
        except Untranslatable as reason:
            self.remarks.append(f"{record.name} is behind the proxy, though {reason}. `init --undo` moves it back.")
        entry = self._own.entry(record.imported_as) or {}
        return MovedServer(original, prefix, record.tools, [*entry.get("deny", ()), *entry.get("ask", ())], allowed)

    def _restrict(self, record: Import, lists: Mapping[Effect, list[str]]) -> None:
        for effect, globs in lists.items():
            if added := self._own.add_rules(record, effect, globs):
                self.remarks.append(f'"{record.imported_as}" in the config gets {effect} {", ".join(added)}.')

    def _write_entry(self, change: FileChange, source: ServerList, name: str, allowed: Allowances) -> None:
        servers, served = source.servers(self._document), self._own.served(source.client, source.project)
        former = registered_name(servers, self._proxy.config) or name
        existing = servers.get(former)
        self.served |= served.keys()
        if "--exposure" in flag_values(command_line(existing)):
            self.sets_exposure = True
        record = self._registration(source, former, existing)
        written = record.written
        if written is None:
            written = written_by_first_release(served, as_object(existing), record.replaced or {})
        originals = [r.original for r in self._moved if r.original and r.imported_as in served]
        record.name, record.written = name, proxy_entry(source, served, originals, allowed, self._settings)
        entry = updated_entry(source, self._proxy, served, as_object(existing), written, record.written)
        if former != name:
            change.add((*source.place, former), existing, None)
        change.add((*source.place, name), existing if former == name else None, entry)

    def _registration(self, source: ServerList, name: str, existing: Any) -> Registration:
        new = Registration(
            client=source.client.name, file=source.file, place=source.place, name=name, replaced=existing
        )
        registrations = self._own.journal.registrations
        # An entry that the user has renamed or deleted is still the one that was registered there.
        if known := next((r for r in registrations if (r.file, r.place) == (source.file, source.place)), None):
            return known
        registrations.append(new)
        return new


def registered_name(servers: Json, config: Path) -> str | None:
    """The name of the entry that already runs this proxy, if there is one."""
    for name, raw in servers.items():
        words = command_line(raw)
        if runs_the_proxy(words) and (config_of(words).resolve() == config.resolve() or not config_of(words).exists()):
            return name
    return None


def proxy_entry(
    source: ServerList, served: Mapping[str, Json], originals: Sequence[Json], allowed: Allowances, settings: Settings
) -> Json:
    """All but the command. `served` holds the entries that it will front, and `originals` the client's own for them."""
    client, entries = source.client, list(served.values())
    variables = environment_names(entries) if client.reference or client is CODEX else []
    # Clients pass on few variables, and without these the proxy would not find what `init` has downloaded.
    env = {name: os.environ[name] for name in DOWNLOAD_VARIABLES if os.environ.get(name)}
    if client.reference:
        env |= {name: client.reference % name for name in variables}
    if variables:
        env[FORWARDED_VARIABLE] = ",".join(variables)
    if settings.name_length == client.profile.name_length:
        env[variable_of("name_length")] = str(settings.name_length)
    if allowed.preapproved:
        env[variable_of("preapproved")] = compact(allowed.preapproved)
    entry: Json = {"type": "stdio"} if client in (CLAUDE_CODE, VSCODE) else {}
    entry |= {key: names for key, names in allowed.in_entry.items() if key != "tools"}
    # The client's own limit is left alone unless a server had a longer one. That server may also have to start.
    longest = _longest(entries, "call_timeout")
    seconds = int(longest + _START_SECONDS) if longest > (client.profile.call_seconds or longest) else None
    if client is CODEX:
        entry |= _for_codex(served, originals, variables, allowed.in_entry.get("tools", []), settings)
        entry["tool_timeout_sec"] = seconds
    elif client is GEMINI:
        entry["timeout"] = seconds and seconds * 1000
    return {**{key: value for key, value in entry.items() if value}, "env": {**env, CLIENT_VARIABLE: client.name}}


def updated_entry(
    source: ServerList, proxy: Proxy, served: Mapping[str, Json], existing: Json, written: Json, wanted: Json
) -> Json:
    """The whole entry. `written` is what `proxy_entry` gave last time; what the user has changed since is kept."""
    flags = {**flag_values(command_line(existing)), **proxy.flags}
    if source.project:
        flags["--project"] = str(source.project)
    elif source.client is CURSOR and needs_project(list(served.values())):
        flags["--project"] = "${workspaceFolder}"
    command, *arguments = serve_command(flags)
    entry = merged(written, existing, wanted) if existing else wanted
    start = {**({"type": entry["type"]} if "type" in entry else {}), "command": command, "args": arguments}
    env = {**as_object(entry.get("env")), CLIENT_VARIABLE: source.client.name}
    return {**start, **entry, **start, "env": env}  # `start` twice: its keys come first, and its values win


def written_by_first_release(served: Mapping[str, Json], existing: Json, users_own: Json) -> Json:
    """Infers what the first release wrote, as it kept no record. Only its timeout for Codex differs from today's."""
    entries, seconds = list(served.values()), existing.get("tool_timeout_sec")
    its = max(_longest(entries, "call_timeout"), _FIRST_RELEASE_CALL_SECONDS) + _longest(entries, "start_timeout")
    is_its = seconds in (int(its), _FIRST_RELEASE_CALL_SECONDS) and seconds != users_own.get("tool_timeout_sec")
    return {"tool_timeout_sec": seconds} if is_its else {}


def serve_command(flags: Mapping[str, str]) -> list[str]:
    return [*_program(), "serve", *(word for flag in flags.items() for word in flag)]


def _for_codex(
    served: Mapping[str, Json],
    originals: Sequence[Json],
    variables: Sequence[str],
    approved: Sequence[str],
    settings: Settings,
) -> Json:
    """Codex passes on only the variables that it is told to, and asks by a tool's name."""
    modes = dict.fromkeys(approved, "approve")
    for name, entry in served.items():
        modes |= {settings.listed_name(entry.get("prefix", name), tool): "prompt" for tool in entry.get("ask", ())}
    parallel = [original.get("supports_parallel_tool_calls") is True for original in originals]
    return {
        "env_vars": list(variables),
        "startup_timeout_sec": _START_SECONDS,
        "required": True,  # Codex gives an optional server one second, and then asks its model without it
        "supports_parallel_tool_calls": bool(served) and len(parallel) == len(served) and all(parallel),
        "tools": {tool: {"approval_mode": mode} for tool, mode in modes.items()},
    }


def _longest(entries: Sequence[Json], key: str) -> float:
    return max((entry[key] for entry in entries if isinstance(entry.get(key), (int, float))), default=0.0)


def _program() -> list[str]:
    if "archive-v0" in Path(sys.prefix).parts:
        raise ConfigError(
            "This copy of contextengine runs from uv's cache, which may be emptied at any time. "
            "Install it with `uv tool install contextengine`, then run init again."
        )
    script = shutil.which(LONG_NAME, path=sysconfig.get_path("scripts"))
    # -P keeps the folder that the client starts it in, often a project, off the import path.
    return [script] if script else [sys.executable, "-P", "-m", LONG_NAME]

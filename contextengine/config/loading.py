"""Reads the config file. A broken file is an error; a broken entry only loses its own server."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from contextengine.config import layouts
from contextengine.config.clients import CLIENT_NAMES, CLIENT_VARIABLE, FORWARDED_VARIABLE, registered_profile
from contextengine.config.environment import environment_settings, misspelt_variables, variable_of
from contextengine.config.files.parsing import parse, read_text, refuse_repeats
from contextengine.config.files.problems import describe
from contextengine.config.files.variables import Variables, environment_names, expand_home, from_opencode, map_text
from contextengine.config.model import Config, Lineup
from contextengine.config.paths import config_file, data_folder, project_folder
from contextengine.config.servers.entry import ServerEntry
from contextengine.config.servers.proxies import without_loops
from contextengine.config.servers.resolving import resolve_entry
from contextengine.config.servers.spellings import is_disabled, overlaid, respell, unknown_keys, workspace_versions
from contextengine.config.settings import Settings
from contextengine.core.errors import ConfigError
from contextengine.core.names import nearest
from contextengine.core.payloads import Json, as_object


def load_config(
    file: Path | None = None,
    *,
    data_dir: Path | None = None,
    project: Path | None = None,
    extra_servers: Sequence[ServerEntry] = (),
    overrides: Mapping[str, object] | None = None,
) -> Config:
    """A file that was named must exist; the default one need not."""
    path = config_file(file)
    document = _read(path) if file or path.exists() else {}
    remarks = layouts.check_layout(document, path)
    project = project_folder(project)
    folder = project or layouts.project_of(path)
    overrides = {key: value for key, value in (overrides or {}).items() if value is not None}
    entries = _Entries(document, path, folder, extra_servers)
    settings = read_settings(document, path, folder, overrides)
    read = {workspace: entries.read(workspace) for workspace in (None, *entries.workspaces())}
    lineup, inactive = read.get(settings.workspace, read[None])
    return Config(
        servers=lineup.servers,
        settings=settings,
        skipped=lineup.skipped,
        inactive=inactive,
        remarks=tuple(dict.fromkeys(remarks + entries.remarks + misspelt_variables())),
        data_dir=data_folder(data_dir),
        project=project,
        file=path,
        file_keys=tuple(document),
        overrides=overrides,
        lineups={workspace: found for workspace, (found, _) in read.items()} if len(read) > 1 else {},
    )


class _Entries:
    """The server entries of one file, resolved for one workspace at a time."""

    def __init__(self, document: Json, path: Path, project: Path | None, extra: Sequence[ServerEntry]) -> None:
        self.remarks: list[str] = []
        self._document = document
        self._path = path
        self._project = project
        self._extra = extra
        self._written = layouts.server_entries(document, path, project)
        self._withheld = _forwarded_for_some(document)

    def workspaces(self) -> list[str]:
        named = (as_object(as_object(raw).get("workspaces")) for _, raw in self._written.values())
        return sorted({workspace for versions in named for workspace in versions})

    def read(self, workspace: str | None) -> tuple[Lineup, dict[str, str]]:
        """The usable entries and the inactive ones. A workspace whose version is broken never gets the shared one."""
        servers: dict[str, ServerEntry] = {}
        skipped: dict[str, str] = {}
        inactive: dict[str, str] = {}
        for name, (place, raw) in self._written.items():
            where = f"{self._path}: {'.'.join(place)}.{name}"
            try:
                versions = workspace_versions(raw)
                version = workspace if workspace in versions else None
                if version is not None:
                    where += f".workspaces.{workspace}"
                    raw = overlaid(raw, versions[version])
                entry = self._resolved(name, raw, place)
            except ConfigError as error:
                skipped[name] = f"{where}: {error}"
                continue
            if isinstance(entry, str):
                inactive[name] = entry
                continue
            servers[name] = entry.model_copy(update={"workspace": version, "withheld": self._withheld})
            self.remarks += [f"{where}: {_ignored(key)}" for key in unknown_keys(raw)]
        for extra in self._extra:
            servers[extra.name] = extra
            skipped.pop(extra.name, None)
            inactive.pop(extra.name, None)
        return Lineup(tuple(servers.values()), skipped), inactive

    def _resolved(self, name: str, raw: Json, place: layouts.Place) -> ServerEntry | str:
        """The entry, or why it is inactive."""
        path, project = self._path, self._project
        if is_disabled(raw) or layouts.switched_off(self._document, name, project):
            return "disabled"
        if place == ("context_servers",) and isinstance(raw, dict) and _is_extension(raw):
            return "an extension that only Zed can start"
        if place[0] == "mcp":
            raw = map_text(raw, lambda text: from_opencode(text, path.parent))
        entry = respell(raw, bare_variables=path.parent.name == ".gemini")
        folder = layouts.project_of(path) or path.parent
        if reason := _other_scope(entry, project):
            return reason
        return without_loops(resolve_entry(name, entry, folder=folder, project=project), path)


def read_settings(document: Json, path: Path, project: Path | None, overrides: Mapping[str, object]) -> Settings:
    """Flags win over the environment, and the environment over the file."""
    written = layouts.section(document, (layouts.SETTINGS_KEY,), path)
    inherited = environment_settings()
    try:
        refuse_repeats(written)
        return Settings.model_validate({**Variables(project).resolve({**written, **inherited}), **overrides})
    except ValidationError as error:
        problem = describe(error, Settings, layouts.ELSEWHERE)
        faulty = {str(name) for each in error.errors() for name in each["loc"][:1]}
        if variables := ", ".join(map(variable_of, sorted((faulty & inherited.keys()) - overrides.keys()))):
            raise ConfigError(f"In the environment ({variables}): {problem}") from None
    except ConfigError as error:
        problem = str(error)
    raise ConfigError(f'{path}: under "{layouts.SETTINGS_KEY}": {problem}')


def _read(path: Path) -> Json:
    text = read_text(path)
    if not text.strip("\ufeff \t\r\n"):  # also what an editor leaves for a moment while it saves
        raise ConfigError(f"{path} is empty. Add your servers to it, or run `contextengine init`.")
    return parse(text, path)


def _forwarded_for_some(document: Json) -> frozenset[str]:
    """The variables that the client would have kept from every server that did not ask for them."""
    hides = registered_profile().hides_variable
    if hides is None:
        return frozenset()
    asked_for = {*environment_names(document), *os.environ.get(FORWARDED_VARIABLE, "").split(",")}
    return frozenset(name for name in asked_for if name in os.environ and hides(name, os.environ[name]))


def _is_extension(raw: Json) -> bool:
    return not (raw.get("command") or raw.get("url")) and ("settings" in raw or raw.get("source") == "extension")


def _other_scope(entry: Json, project: Path | None) -> str | None:
    """Whose the server is, if not this proxy's. A proxy that was not told its client serves every client's."""
    client = os.environ.get(CLIENT_VARIABLE)
    for name in entry.get("clients", ()):
        if name not in CLIENT_NAMES:
            choices = nearest(name, CLIENT_NAMES, limit=1) or CLIENT_NAMES
            raise ConfigError(f'"clients": "{name}" is not known; did you mean {" or ".join(choices)}?')
    if client and "clients" in entry and client not in CLIENT_NAMES:
        raise ConfigError(f"{CLIENT_VARIABLE} must be one of {', '.join(CLIENT_NAMES)}")
    if client and client not in entry.get("clients", [client]):
        return f"not for {client}"
    folders = entry.get("projects")
    if folders is not None and not any(layouts.is_within(project, expand_home(folder)) for folder in folders):
        return f"only with --project {' or '.join(folders)}"
    return None


def _ignored(key: str) -> str:
    if key in Settings.model_fields:
        return f'"{key}" has no effect here; it belongs under "{layouts.SETTINGS_KEY}".'
    return f'"{key}" is not known, and has no effect.'

"""Reads the config file. A broken file is an error; a broken entry only loses its own server."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from contextengine.config import layouts
from contextengine.config.documents import parse, read_text, refuse_repeats
from contextengine.config.entries import resolve_entry
from contextengine.config.model import CLIENT_NAMES, CLIENT_VARIABLE, Config
from contextengine.config.paths import config_file, data_folder, project_folder
from contextengine.config.problems import describe
from contextengine.config.proxies import without_loops
from contextengine.config.servers import ServerEntry
from contextengine.config.settings import Settings
from contextengine.config.spellings import is_disabled, respell, unknown_keys
from contextengine.config.variables import Variables, expand_home
from contextengine.core.errors import ConfigError
from contextengine.core.names import nearest
from contextengine.core.payloads import Json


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
    workspace = project or layouts.project_of(path)
    servers: dict[str, ServerEntry] = {}
    skipped: dict[str, str] = {}
    inactive: dict[str, str] = {}
    for name, (place, raw) in layouts.server_entries(document, path, workspace).items():
        where = f"{path}: {'.'.join(place)}.{name}"
        try:
            if is_disabled(raw) or layouts.switched_off(document, name, workspace):
                inactive[name] = "disabled"
                continue
            entry = respell(raw, bare_variables=path.parent.name == ".gemini")
            if scope := _other_scope(entry, workspace):
                inactive[name] = scope
                continue
            folder = layouts.project_of(path) or path.parent
            servers[name] = without_loops(resolve_entry(name, entry, folder=folder, project=workspace), path)
            remarks += [f"{where}: {_ignored(key)}" for key in unknown_keys(raw)]
        except ConfigError as error:
            skipped[name] = f"{where}: {error}"
    servers.update((entry.name, entry) for entry in extra_servers)
    overrides = {key: value for key, value in (overrides or {}).items() if value is not None}
    return Config(
        servers=tuple(servers.values()),
        settings=read_settings(document, path, workspace, overrides),
        skipped={name: reason for name, reason in skipped.items() if name not in servers},
        inactive={name: reason for name, reason in inactive.items() if name not in servers},
        remarks=tuple(remarks),
        data_dir=data_folder(data_dir),
        project=project,
        file=path,
        overrides=overrides,
    )


def read_settings(document: Json, path: Path, project: Path | None, overrides: Mapping[str, object]) -> Settings:
    written = layouts.section(document, (layouts.SETTINGS_KEY,), path)
    try:
        refuse_repeats(written)
        return Settings.model_validate({**Variables(project).resolve(written), **overrides})
    except ValidationError as error:
        problem = describe(error, Settings, layouts.ELSEWHERE)
    except ConfigError as error:
        problem = str(error)
    raise ConfigError(f'{path}: under "{layouts.SETTINGS_KEY}": {problem}')


def _read(path: Path) -> Json:
    text = read_text(path)
    if not text.strip("\ufeff \t\r\n"):  # also what an editor leaves for a moment while it saves
        raise ConfigError(f"{path} is empty. Add your servers to it, or run `contextengine init`.")
    return parse(text, path)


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

"""A config from the SDK's arguments, held to the same checks as the file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from contextengine.config.database import IN_MEMORY
from contextengine.config.environment import environment_settings
from contextengine.config.files.problems import describe
from contextengine.config.model import Config, Lineup
from contextengine.config.paths import data_folder
from contextengine.config.servers.entry import ServerEntry
from contextengine.config.servers.resolving import resolve_entry
from contextengine.config.servers.spellings import respell, unknown_keys
from contextengine.config.settings import Settings
from contextengine.core.errors import ConfigError

Place = str | os.PathLike[str]


class MCPServer:
    """A server for the SDK: a local `command` or a remote `url`. Other keywords are those of a config entry."""

    def __init__(
        self, name: str, command: Place | Sequence[Place] | None = None, url: str | None = None, **entry: Any
    ) -> None:
        given = {key: _as_json(value) for key, value in {"command": command, "url": url, **entry}.items()}
        raw = {key: value for key, value in given.items() if value is not None}
        try:
            fields = respell(raw)
            if unknown := unknown_keys(raw):
                raise ConfigError(f'"{unknown[0]}" is not a setting of a server; remove it')
            self.entry = resolve_entry(name, fields, folder=Path.cwd())
        except ConfigError as error:
            raise ConfigError(f"MCPServer `{name}`: {error}") from None
        self.name = name

    def __repr__(self) -> str:
        return f"MCPServer(name={self.name!r})"  # the rest may hold secrets


def with_arguments(
    config: Config | None,
    servers: Iterable[MCPServer],
    data_dir: Place | None,
    store: Place | None,
    settings: Mapping[str, object],
) -> Config:
    """The config with the SDK's arguments applied. They win over it, or with no config over the environment."""
    settings = {key: value for key, value in settings.items() if value is not None or _none_is_off(key)}
    settings = settings if config else {**environment_settings(), **settings}
    config = with_servers(config or Config(), servers)
    if data_dir is not None:
        config = replace(config, data_dir=data_folder(Path(data_dir)))
    overrides = settings if store is None else {**settings, "database": _location(store)}
    if not overrides:
        return config
    try:
        written = {name: value for name, value in config.settings if config.settings.was_written(name)}
        merged = Settings.model_validate({**written, **overrides})
    except ValidationError as error:
        raise ConfigError(f"ContextEngine: {describe(error, Settings)}") from None
    lineup = config.lineup(merged.workspace)
    config = replace(config, servers=lineup.servers, skipped=lineup.skipped)
    return replace(config, settings=merged, overrides={**config.overrides, **overrides})


def with_servers(config: Config, servers: Iterable[MCPServer]) -> Config:
    for server in [servers] if isinstance(servers, MCPServer) else servers:
        if not isinstance(server, MCPServer):
            raise ConfigError('A server is given as MCPServer(name="git", command=["uvx", "mcp-server-git"]).')
        if server.name in [entry.name for entry in config.servers]:
            raise ConfigError(f"There is a server named `{server.name}` already. Give this one another name.")
        config = _changed(config, server.name, server.entry)
    return config


def without_server(config: Config, name: str) -> Config:
    names = [entry.name for entry in config.servers]
    if name not in names:
        raise ConfigError(f"There is no server named `{name}`. There are: {', '.join(names) or 'none'}.")
    return _changed(config, name)


def _changed(config: Config, name: str, *new: ServerEntry) -> Config:
    """Removes the named server from every workspace, and adds `new` in its place."""

    def changed(lineup: Lineup) -> Lineup:
        servers = (*(entry for entry in lineup.servers if entry.name != name), *new)
        return Lineup(servers, {other: why for other, why in lineup.skipped.items() if other != name})

    lineups = {workspace: changed(lineup) for workspace, lineup in config.lineups.items()}
    own = changed(Lineup(config.servers, config.skipped))
    return replace(config, servers=own.servers, skipped=own.skipped, lineups=lineups)


def _none_is_off(setting: str) -> bool:
    """Whether None turns the setting off, as for `embedding_model`. Otherwise it means that no value was given."""
    field = Settings.model_fields.get(setting)
    return field is None or (field.default is not None and type(None) in get_args(field.annotation))


def _location(store: Place) -> str:
    """In code, a relative path starts at the working directory, and not in the data folder as the file's does."""
    if not isinstance(store, str | os.PathLike):
        raise ConfigError(f'`memory_store` is the path of a file, a database URL or "{IN_MEMORY}".')
    written = os.fspath(store)
    is_file = isinstance(store, os.PathLike) or (written.strip() and not set(written) & {":", "="})
    return str(Path(written).expanduser().absolute()) if is_file and written != IN_MEMORY else written


def _as_json(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value

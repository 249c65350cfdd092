"""Reads the config file. A broken file is an error; a broken entry only loses its own server."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from contextengine.config.entries import read_entry
from contextengine.config.model import Config
from contextengine.config.paths import default_config_file, default_data_dir
from contextengine.config.problems import describe
from contextengine.config.servers import ServerEntry
from contextengine.config.settings import Settings
from contextengine.core.errors import ConfigError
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
    path = (file or default_config_file()).expanduser().absolute()
    document = _read(path) if file or path.exists() else {}
    servers: dict[str, ServerEntry] = {}
    skipped: dict[str, str] = {}
    for name, raw in _section(document, "mcpServers", path).items():
        try:
            if entry := read_entry(name, raw):
                servers[name] = entry
        except ConfigError as error:
            skipped[name] = f"{path}: mcpServers.{name}: {error}"
    servers.update((entry.name, entry) for entry in extra_servers)
    overrides = {key: value for key, value in (overrides or {}).items() if value is not None}
    try:
        settings = Settings.model_validate({**_section(document, "contextengine", path), **overrides})
    except ValidationError as error:
        raise ConfigError(f'{path}: under "contextengine": {describe(error, Settings)}') from None
    return Config(
        servers=tuple(servers.values()),
        settings=settings,
        skipped={name: reason for name, reason in skipped.items() if name not in servers},
        data_dir=(data_dir or default_data_dir()).expanduser().absolute(),
        project=project.expanduser().absolute() if project else None,
        file=path,
        overrides=overrides,
    )


def _read(path: Path) -> Json:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path given to --config.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    document = _parse(text, path)
    if not isinstance(document, dict):
        raise ConfigError(f'{path} must hold an object such as {{"mcpServers": {{...}}}}.')
    return document


def _parse(text: str, path: Path) -> Any:
    try:
        return json.loads(text)  # hundreds of times faster than json5, and this is on the way to the first answer
    except ValueError:
        import json5

    try:
        return json5.loads(text)
    except ValueError as error:
        place = str(error).replace("<string>:", "line ")
        raise ConfigError(f"{path}: {place}. Look for a missing comma, quote or bracket just before it.") from None


def _section(document: Json, key: str, path: Path) -> Json:
    section = document.get(key, {})
    if not isinstance(section, dict):
        raise ConfigError(f'{path}: "{key}" must be an object, in braces.')
    return section

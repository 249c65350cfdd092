"""Follows edits of the config file while the proxy or the dashboard runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from contextengine.config.loading import load_config
from contextengine.config.model import Config, Lineup
from contextengine.core.background import repeat
from contextengine.core.errors import ConfigError

log = logging.getLogger(__name__)

# Polling one file costs nothing, and works through links, on network drives and with editors that replace the file.
_POLL_SECONDS = 0.5

# These say who the callers are, or what was loaded or opened at the start.
FIXED_SETTINGS = (
    "workspace",
    "role",
    "separator",
    "name_length",
    "embedding_model",
    "downloads",
    "database",
    "memory",
    "allowed_hosts",
    "allowed_origins",
    "session_timeout",
    "public_url",
    "token_file",
)


async def follow_config(config: Config, apply: Callable[[Config], Awaitable[None]]) -> None:
    """Runs until it is cancelled."""
    if (file := config.file) is None:
        return
    # An existing file is read once more, since it may have been edited while the engine loaded.
    seen: object = None

    async def look() -> None:
        nonlocal seen, config
        if (stamp := _stamp(file)) == seen:
            return
        seen = stamp
        edited = await asyncio.to_thread(_reloaded, config)
        if edited != config or _written(edited) != _written(config):
            if edited.unapplied:
                log.warning("%s", edited.unapplied)
            await apply(edited)
            config = edited
            if not edited.unapplied:
                log.info("The edited config is in effect")

    await repeat(look, _POLL_SECONDS, first=_POLL_SECONDS)


class CurrentServers:
    """A config whose servers are read again whenever its file has changed. Its settings stay as they were."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._seen: object = None

    def config(self) -> Config:
        last = self._config
        if last.file and (stamp := _stamp(last.file)) != self._seen:
            self._seen = stamp
            overrides = {**last.overrides, "workspace": last.settings.workspace}
            try:
                edited = load_config(last.file, data_dir=last.data_dir, project=last.project, overrides=overrides)
                self._config = replace(edited, settings=last.settings)
            except ConfigError as error:
                self._config = replace(last, unapplied=f"The servers are those of the last good config. {error}")
        return self._config


def _written(config: Config) -> set[str]:
    """Writing a setting's default value changes something too: it then wins over the client's profile."""
    return config.settings.model_fields_set.difference(FIXED_SETTINGS)


def _stamp(file: Path) -> object:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _reloaded(running: Config) -> Config:
    """The file's config, with the last good value of whatever is broken or cannot change."""
    try:
        edited = load_config(
            running.file, data_dir=running.data_dir, project=running.project, overrides=running.overrides
        )
    except ConfigError as error:
        return replace(running, unapplied=f"The config edit was not applied; the last good config is in use. {error}")
    workspace = running.settings.workspace
    lineup, kept = _with_last_good(edited.lineup(workspace), running.lineup(workspace))
    notes = [f"Server `{name}` keeps its last good entry. {reason}" for name, reason in kept.items()]
    fixed = {name: getattr(running.settings, name) for name in FIXED_SETTINGS}
    if waiting := [f'"{name}"' for name, value in fixed.items() if getattr(edited.settings, name) != value]:
        notes.append(f"The change to {', '.join(waiting)} takes effect when the proxy restarts.")
    return replace(
        edited,
        servers=lineup.servers,
        skipped=lineup.skipped,
        lineups={key: _with_last_good(edited.lineup(key), running.lineup(key))[0] for key in edited.lineups},
        settings=edited.settings.model_copy(update=fixed),
        unapplied=" ".join(notes),
    )


def _with_last_good(edited: Lineup, running: Lineup) -> tuple[Lineup, dict[str, str]]:
    """The lineup, and what is wrong with each entry whose earlier version stays."""
    kept = [entry for entry in running.servers if entry.name in edited.skipped]
    reasons = {entry.name: edited.skipped[entry.name] for entry in kept}
    skipped = {name: reason for name, reason in edited.skipped.items() if name not in reasons}
    return Lineup((*edited.servers, *kept), skipped), reasons

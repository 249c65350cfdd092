"""A disposable copy of the first `tools/list`, so that it can be answered before anything heavy has loaded."""

import json
import shutil
import time
from contextlib import suppress
from pathlib import Path

from contextengine.config.clients import Profile
from contextengine.config.model import Config
from contextengine.core.files import write_private
from contextengine.core.payloads import Json, as_object, digest, encode
from contextengine.core.version import VERSION

_FOLDER = "snapshots"
_UNUSED_SECONDS = 30 * 24 * 3600


def read_snapshot(config: Config, profile: Profile) -> Json:
    """`tools` and `instructions`, or nothing."""
    try:
        return as_object(json.loads(_path(config, profile).read_bytes()))
    except (OSError, ValueError):
        return {}


def write_snapshot(config: Config, profile: Profile, snapshot: Json) -> None:
    path = _path(config, profile)
    with suppress(OSError):
        write_private(path, encode(snapshot))
        for other in path.parent.iterdir():
            if other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                other.unlink()


def drop_snapshots(config: Config) -> None:
    """For a change to the catalog that no config shows."""
    shutil.rmtree(config.data_dir / _FOLDER, ignore_errors=True)


def _path(config: Config, profile: Profile) -> Path:
    servers = [entry.model_dump(mode="json", exclude={"withheld"}) for entry in config.servers]
    key = digest([VERSION, profile.name, profile.searches_tools, config.settings.model_dump(mode="json"), servers])
    return config.data_dir / _FOLDER / f"{key}.json"

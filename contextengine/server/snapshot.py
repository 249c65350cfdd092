"""A disposable copy of the first `tools/list`, so that it can be answered before anything heavy has loaded."""

import json
import time
from contextlib import suppress
from pathlib import Path

from contextengine.config.model import Config
from contextengine.core.files import write_private
from contextengine.core.payloads import Json, as_object, digest, encode
from contextengine.core.version import VERSION

_UNUSED_SECONDS = 30 * 24 * 3600


def read_snapshot(config: Config) -> Json:
    """`tools` and `instructions`, or nothing."""
    try:
        return as_object(json.loads(_path(config).read_bytes()))
    except (OSError, ValueError):
        return {}


def write_snapshot(config: Config, snapshot: Json) -> None:
    path = _path(config)
    with suppress(OSError):
        write_private(path, encode(snapshot))
        for other in path.parent.iterdir():
            if other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                other.unlink()


def _path(config: Config) -> Path:
    settings = config.settings.model_dump(mode="json")
    settings["exposure"] = settings["exposure"] == "all"  # the other exposures start from the same list
    key = digest([VERSION, settings, [entry.model_dump(mode="json") for entry in config.servers]])
    return config.data_dir / "snapshots" / f"{key}.json"

"""What each conversation has been given, so that nothing is given twice. It holds ids and tools' names, and no text.

It is kept in files, since a hook that finds no proxy has to know it too, and a resumed conversation has a new proxy.
"""

import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from contextengine.config.model import Config
from contextengine.core.files import write_private
from contextengine.core.payloads import digest, encode
from contextengine.hooks.formats import HookCall

_KEPT_SECONDS = 30 * 86_400


@dataclass
class Given:
    """What one conversation has been given."""

    start: bool = False
    ids: set[str] = field(default_factory=set)
    """Of records, and the names of tools."""
    made: dict[str, str] = field(default_factory=dict)
    """The ids of its stored results, each with its tool's name, and of its plans."""


def load_given(config: Config, call: HookCall) -> Given:
    if call.conversation and (call.compacted or not call.forgot):
        with suppress(OSError, ValueError, TypeError):
            start, ids, made = json.loads(_file(config, call).read_bytes())
            return Given(made=made) if call.compacted else Given(start, set(ids), made)
    return Given()


def save_given(config: Config, call: HookCall, given: Given) -> None:
    """If it cannot be saved, some notes are given again."""
    if not call.conversation:
        return
    file = _file(config, call)
    with suppress(OSError):
        is_new = not file.exists()
        write_private(file, encode([given.start, sorted(given.ids), given.made]))
        for other in file.parent.iterdir() if is_new else ():
            if other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                other.unlink()


def _file(config: Config, call: HookCall) -> Path:
    name = digest([os.path.realpath(config.file or ""), call.client, call.conversation])
    return config.data_dir / "hooks" / "conversations" / f"{name}.json"

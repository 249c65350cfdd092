"""What each conversation has been given, so that nothing is given twice. It holds ids, and no text.

It is kept in files, since a hook that finds no proxy has to know it too, and a resumed conversation has a new proxy.
"""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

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


def load_given(data_dir: Path, call: HookCall) -> Given:
    if call.conversation and not call.forgot:
        with suppress(OSError, ValueError, TypeError):
            start, ids = json.loads(_file(data_dir, call).read_bytes())
            return Given(start, set(ids))
    return Given()


def save_given(data_dir: Path, call: HookCall, given: Given) -> None:
    """If it cannot be saved, some notes are given again."""
    if not call.conversation:
        return
    file = _file(data_dir, call)
    with suppress(OSError):
        is_new = not file.exists()
        write_private(file, encode([given.start, sorted(given.ids)]))
        for other in file.parent.iterdir() if is_new else ():
            if other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                other.unlink()


def _file(data_dir: Path, call: HookCall) -> Path:
    return data_dir / "hooks" / "conversations" / f"{digest([call.client, call.conversation])}.json"

"""The index of a repository: one disposable file of arrays, replaced whole so that processes need no lock.

It is kept apart from the database, which takes longer to open than a pack takes to make.
"""

import io
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextengine.core.files import write_private
from contextengine.core.payloads import digest

log = logging.getLogger(__name__)

_KEPT_SECONDS = 30 * 24 * 3600


class IndexFile:
    def __init__(self, data_dir: Path, root: Path, version: str) -> None:
        self.path = data_dir / "repositories" / f"{digest([str(root), version])}.npz"

    def load(self) -> dict[str, NDArray[Any]] | None:
        """None if it is missing or damaged; every array has a checksum."""
        with suppress(Exception), self.path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
        return None

    def save(self, arrays: Mapping[str, Any]) -> None:
        content = io.BytesIO()
        np.savez(content, **arrays)
        try:
            self.path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(self.path, content.getvalue())
        except OSError as error:
            log.warning("Cannot keep the index in %s (%s); the next pack starts over", self.path.parent, error.strerror)
            return
        for other in self.path.parent.iterdir():
            with suppress(OSError):
                if other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    other.unlink()

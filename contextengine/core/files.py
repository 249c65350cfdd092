"""Writing a file so that no reader sees half of it, and no other user sees more than before."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PATIENCE_SECONDS = 2.0 if sys.platform == "win32" else 0.0


def write_private(path: Path, content: bytes) -> None:
    with _draft(path, content) as draft:
        _replace(draft, path)


def rewrite(path: Path, content: bytes) -> None:
    """For a file that people edit: a link stays a link, the mode stays, and a power cut leaves it whole."""
    path = path.resolve()
    with _draft(path, content, durable=True) as draft:
        if path.exists():
            shutil.copymode(path, draft)
        _replace(draft, path)


def _replace(draft: Path, path: Path) -> None:
    """Windows refuses while anyone has either file open, such as a proxy that polls it or a virus scanner."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            draft.replace(path)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.02)
        else:
            return


@contextmanager
def _draft(path: Path, content: bytes, *, durable: bool = False) -> Iterator[Path]:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as draft:
            draft.write(content)
            if durable:
                draft.flush()
                os.fsync(descriptor)
        yield Path(name)
    finally:
        with suppress(OSError):
            Path(name).chmod(0o600)  # Windows cannot delete a draft that was given a read-only mode
        Path(name).unlink(missing_ok=True)

"""Writing a file so that no reader sees half of it, and no other user sees more than before."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_private(path: Path, content: bytes) -> None:
    with _draft(path, content) as draft:
        draft.replace(path)


def rewrite(path: Path, content: bytes) -> None:
    """For a file that people edit: a link stays a link, the mode stays, and a power cut leaves it whole."""
    path = path.resolve()
    with _draft(path, content, durable=True) as draft:
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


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
        Path(name).unlink(missing_ok=True)

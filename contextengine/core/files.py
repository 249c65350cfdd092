"""Writing a file so that no reader sees half of it, and no other user sees any."""

import os
import tempfile
from pathlib import Path


def write_private(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as draft:
            draft.write(content)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)

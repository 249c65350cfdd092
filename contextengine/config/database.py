"""Where the store is: the forms of the `database` setting."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

IN_MEMORY = ":memory:"
POSTGRESQL = "postgresql://"

# SQLAlchemy's spellings name a driver, which is not the user's to choose here.
_URL = re.compile(r"([a-z][a-z0-9]+)(?:\+\w+)?://(.*)", re.IGNORECASE | re.DOTALL)
_FORMS = f"a {POSTGRESQL}USER@HOST/NAME URL, the path of a SQLite file, or {IN_MEMORY}"


def normal_location(written: str) -> str:
    """A `postgresql://` URL, a file's path or `:memory:`. An error never quotes it, since it may hold a password."""
    written = written.strip()
    if url := _URL.fullmatch(written):
        scheme, rest = url[1].lower(), url[2]
        if scheme in ("postgres", "postgresql"):
            return POSTGRESQL + rest
        if scheme != "sqlite":
            raise ValueError(f"{scheme} is not supported; give {_FORMS}")
        written = rest.removeprefix("/") or IN_MEMORY
    # A mistyped URL must not become the name of a new, empty file.
    if not written or re.search(r"\0|^postgres(ql)?:|://|\b(host|dbname)=", written):
        raise ValueError(f"give {_FORMS}")
    return written if written == IN_MEMORY else str(Path(written).expanduser())


Location = Annotated[str, AfterValidator(normal_location)]

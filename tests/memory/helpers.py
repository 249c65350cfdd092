import subprocess
import sys

from contextengine.core.context import CallContext
from contextengine.core.scope import Scope


def as_role(role):
    return CallContext(Scope(role=role))


def ids(result):
    return [record["id"] for record in result["_meta"]["contextengine/records"]]


def texts(found):
    return [record.text for record in getattr(found, "records", found)]


def stored_bytes(home):
    """Read by another process: closing a file here would drop this process's locks on the database."""
    if "database" in home.settings:  # PostgreSQL promises only that no row holds it
        tables = home.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        values = (value for (table,) in tables for row in home.sql(f"SELECT * FROM {table}") for value in row)
        return b"\n".join(value if isinstance(value, bytes) else str(value).encode() for value in values)
    files = "filter(pathlib.Path.is_file, pathlib.Path().rglob('*'))"
    script = f"import pathlib, sys; [sys.stdout.buffer.write(file.read_bytes()) for file in {files}]"
    return subprocess.run([sys.executable, "-S", "-c", script], cwd=home.data, capture_output=True, check=True).stdout

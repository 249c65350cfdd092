import subprocess
import sys

from contextengine.core.context import CallContext
from contextengine.core.scope import Scope
from contextengine.core.tools import Tool, text_result


def as_role(role):
    return CallContext(Scope(role=role))


def ids(result):
    return [record["id"] for record in result["_meta"]["contextengine/records"]]


def texts(found):
    return [record.text for record in getattr(found, "records", found)]


def stored_bytes(home):
    """Read by another process: closing a file here would drop this process's locks on the database."""

    script = "import pathlib, sys; [sys.stdout.buffer.write(f.read_bytes()) for f in pathlib.Path().glob('*.db*')]"
    return subprocess.run([sys.executable, "-S", "-c", script], cwd=home.data, capture_output=True, check=True).stdout


class Crm:
    """A toolset of one tool, which answers with `say` once `ready` lets it."""

    tool = Tool("crm__get_customer", "crm", "get_customer", {})

    def __init__(self, ready=None):
        self.ready = ready

    def list(self):
        return [self.tool]

    async def call(self, tool, arguments, context):
        if self.ready:
            await self.ready.wait()
        return {**text_result(arguments["say"]), "isError": arguments.get("fail", False)}

import asyncio

import pytest

from tests.support.home import Home, tool
from tests.telemetry.support import ESCAPES, MARKUP


@pytest.fixture(scope="session")
def used(tmp_path_factory):
    """A home whose proxy has served one real client, and has since stopped."""
    home = Home(tmp_path_factory.mktemp("used"))
    reports = [tool(f"report_{n}", f"Builds sales report {n}. " + "It has many options. " * 40) for n in range(60)]
    notes = [
        tool("read_note", "Read a note."),
        tool("write_note", "Write a note."),
        tool("wipe_notes", "Delete every note."),
        tool("about", "Version."),
        tool("odd", MARKUP + ESCAPES),
        tool(MARKUP, "Peculiar."),
    ]
    home.scripted("notes", notes, entry={"deny": ["wipe_*"], "pin": ["about"]})
    home.scripted("sales", reports)
    home.servers["broken"] = {"command": str(home.path / "missing")}
    home.settings |= {"trace_file": "traces.jsonl", "trace_stderr": True}

    async def work():
        async with home.raw(name=MARKUP) as client:
            for name in ("notes__about", "sales__report_0", "broken__any"):  # each server is now known, or has failed
                await client.call(name)
            await client.call("ce_route", query="read a note", limit=1)
            await client.call("ce_call", name="notes__read_note", arguments={"text": "private words"})
            await client.call("notes__read_note", sleep=0.2)
            await client.call("notes__read_note", result={"content": [], "isError": True})
            await client.call("ce_remember", text="The launch is on Tuesday.")
            await client.call("ce_recall", query="launch")
            await client.call(MARKUP + "\ud83d")
            await client.call("ce_route", query=f"peculiar {MARKUP}{ESCAPES} sk-{'a' * 30}", limit=1)
            await client.call("ce_route", query="builds sales report", limit=3)

    asyncio.run(work())
    return home

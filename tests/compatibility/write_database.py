"""Writes this version's database into `databases/`: `python -m tests.compatibility.write_database`.

Run it once for a release that changes the schema. The file of a released version is never written again.
"""

import asyncio
import json
import os
import shutil
import sqlite3
import sys
from contextlib import chdir, closing
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from contextengine import ContextEngine, MCPServer, __version__
from tests.llm.support import CLAUDE, Model
from tests.support.home import ROOT, Home, tool
from tests.support.provider import Provider
from tests.teams.support import Client, serving

DATABASES = Path(__file__).with_name("databases")
TOKEN = "a-token-that-opens-nothing"
# Relative, because a cached listing is found by its server's whole entry.
CRM = {"command": "python", "args": ["-S", "scripted.py", "crm.json"]}
LOG = "".join(f"entry {number} is fine\n" for number in range(1, 200)) + "a \0 in the last entry"
_CENTURY = 36_500
LASTING = {
    "result_ttl": _CENTURY * 86_400,
    "plan_ttl": _CENTURY * 86_400,
    "catalog_ttl": _CENTURY * 86_400,
    "trace_days": _CENTURY,
    "turn_days": _CENTURY,
    "memory_cold_days": None,
}
"""With these settings nothing in the database grows too old to be read."""


def offer_tools(lookup):
    tools = [tool("lookup", lookup, read_only=True), tool("refund", "Refund an order.")]
    Path("crm.json").write_text(json.dumps({"tools": tools}))


def through_the_proxy(home):
    offer_tools("Look up a customer.")
    Path("token").write_text(TOKEN)
    home.servers["crm"] = CRM
    home.settings = {**LASTING, "router_model": CLAUDE, "router_timeout": 60, "result_budget": 300}
    home.settings |= {"token_file": "token", "role": "support", "limits": {"*": {"calls_per_minute": 1000}}}
    with Provider() as provider:
        model = Model(provider)
        model.servers, model.tools = {"servers": ["crm"], "queries": []}, {"tools": ["crm__lookup"]}
        home.environment.update(provider.environment)
        home.run("catalog")
        with serving(home) as served:
            client = Client(served.url, TOKEN).shake_hands()
            client.call("ce_route", query="who is this caller")
            client.call("crm__lookup", result={"content": [{"type": "text", "text": LOG}]})


async def remember(memory):
    await memory.remember("Acme once paid by cheque", entity="acme", time="2020-01-02")
    await memory.compact(entity="acme", unused_for=timedelta(0))
    for plan in ("free", "pro"):
        await memory.remember(plan, key="plan", entity="acme", pin=True)
    margin = await memory.remember("40%", key="margin", entity="acme", role="sales", visibility=["finance"])
    for role, tier in (("sales", "gold"), ("support", "silver")):
        await memory.remember(tier, key="tier", entity="acme", role=role)
    await memory.remember("Ada Byron works at Initech in 東京 🙂", entity="acme", speaker="Ada")
    await memory.remember("The contract was signed", kind="event", entity="acme", time="2024-05-06T07:08:09Z")
    await memory.remember("The offer stands", entity="acme", time="2020-01-01", expires="2020-02-01")
    passed_on = {"open_items": ["Check the margin"], "records": [margin.record.id]}
    await memory.handoff("finance", "Renew the contract", entity="acme", role="sales", **passed_on)
    await memory.remember("enterprise", key="plan", entity="acme", workspace="other")
    moved = {"entity": "bob", "workspace": "other"}
    paris = await memory.remember("Bob lives in Paris", **moved)
    await memory.remember("Bob moved to Berlin", replaces=[paris.record.id], **moved)
    await memory.remember("Forget me", entity="globex")
    await memory.erase(entity="globex")


async def converse(engine):
    support = {"role": "support"}
    policy = await engine.ingest("Refunds\ntake five days.", source="policy.md", entity_id="ada", **support)
    turn = await engine.prepare_turn("chat", "Where is my refund?", entity_id="ada", evidence=[policy.ref()], **support)
    await engine.commit_assistant_message("chat", "It takes five days.", refs=[policy.ref("lines:2")], **support)
    await engine.set_task_state("chat", {"order": 12}, **support)
    await engine.commit_assistant_chunk("chat", "Anything ", 0, **support)
    order = {"result": {"content": [{"type": "text", "text": "Order 12 was a kettle."}]}}
    await turn.execute({"type": "tool_use", "id": "call-1", "name": "crm__lookup", "input": order})
    steps = [{"id": "find", "tool": "crm__lookup", "arguments": order}]
    plans = engine.plans(entity_id="ada", **support)
    await plans.run((await plans.create("Find the order", steps=steps, criteria=[{"output": "find"}])).id)


async def through_the_sdk(home):
    offer_tools("Look up a customer by name.")
    Path("docs").mkdir()
    Path("docs/refunds.md").write_text("# Refunds\n\nRefunds go to the card that paid.")
    corpora = {"docs": {"path": "docs"}}
    async with ContextEngine([MCPServer("crm", **CRM)], cache_dir=home.data, corpora=corpora, **LASTING) as engine:
        await engine.library.index()
        for arguments in ({}, {"useful": ["docs:refunds.md"]}):
            search = {"query": "where do refunds go", **arguments}
            await engine.execute({"type": "tool_use", "id": "search", "name": "ce_search", "input": search})
        await remember(engine.memory)
        await converse(engine)
        await engine.memory.settle()


def rows_of(connection):
    tables = connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
    return {name: sorted(connection.execute(f"SELECT * FROM {name}"), key=repr) for (name,) in tables}


def dump(file):
    with closing(sqlite3.connect(file)) as written, closing(sqlite3.connect(":memory:")) as restored:
        written.execute("DELETE FROM vectors WHERE rowid > 2")  # a cache, and most of the file
        script = "".join(f"{statement}\n" for statement in written.iterdump())
        restored.executescript(script)
        assert rows_of(restored) == rows_of(written), "SQL text does not hold this database faithfully"
        assert not (empty := [name for name, rows in rows_of(written).items() if not rows]), f"Add a row to {empty}"
    return script


def main():
    if (file := DATABASES / f"{__version__}.sql").exists():
        sys.exit(f"{file.name} exists. Raise the version, or delete the file if that version is not released.")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with TemporaryDirectory() as scratch, chdir(scratch):
        home = Home(Path(scratch))
        shutil.copy(ROOT / "tests/servers/scripted.py", scratch)
        through_the_proxy(home)
        asyncio.run(through_the_sdk(home))
        script = dump(home.data / "contextengine.db")
    assert not [path for path in (scratch, ROOT, sys.prefix) if str(path) in script], "It names this machine's paths"
    file.write_text(script, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()

import asyncio

import pytest
from sqlalchemy import select

from contextengine.core.errors import ConfigError
from contextengine.core.events import ModelCalled
from contextengine.core.scope import Scope
from contextengine.core.tools import text_result
from contextengine.store.copying import all_tables
from contextengine.store.database import Database
from tests.support.home import tool
from tests.support.raw import text
from tests.telemetry.support import command


@pytest.fixture
def store():
    return "sqlite"


async def contents(database):
    tables = [table for table in all_tables() if table.name != "record_terms"]
    async with database.read() as connection:
        return {table.name: sorted(map(repr, await connection.execute(select(table)))) for table in tables}


async def test_every_table_is_copied_and_the_copy_works(start, home, postgres, embedding_model, count_tokens):
    (home.path / "docs").mkdir()
    (home.path / "docs/refunds.md").write_text("# Refunds\n\nRefunds take five days.")
    home.scripted("logs", [tool("read", "Read the log.")])
    old = await start(embedding_model=embedding_model, result_budget=300, corpora={"docs": {"path": "docs"}})
    await old.warm_up()
    await old.library.index()
    for plan in ("free", "pro"):
        await old.memory.remember(plan, key="plan", entity="acme", visibility=["sales"])
    await old.memory.remember("Ada works at Acme and has a puppy", workspace="other")
    await old.memory.remember("Gone", entity="erased")
    await old.memory.erase(entity="erased")
    await old.call("ce_route", {"query": "read the log"})
    large = await old.call("logs__read", {"result": text_result("a \0 line\n" * 2000)})
    old.events.publish(ModelCalled(Scope(), "route", "gpt-5", 1, 1, 0, 0))
    await old.memory.settle()
    await old.close()

    said = await asyncio.to_thread(command, home, "memory", "migrate", "--to", postgres)
    async with Database(home.data) as source, Database(home.data, postgres) as target:
        copied = await contents(target)
        assert copied == await contents(source)
    filled = {"records", "record_readers", "tombstones", "results", "traces", "model_calls", "passages", "tool_uses"}
    assert all(copied[name] and name in said for name in filled)

    new = await start(database=postgres)
    await new.memory.settle()
    assert (await new.memory.remember("team", key="plan", entity="acme")).record.version == 3
    assert [len((await new.memory.recall(word, workspace="other")).records) for word in ("works", "dog")] == [1, 1]
    result = {"id": large["_meta"]["contextengine/result"]["id"], "select": "lines:1-1"}
    assert "a \0 line" in text(await new.call("ce_result", result))
    with pytest.raises(ConfigError, match="is in use already"):
        await asyncio.to_thread(command, home, "memory", "migrate")


@pytest.mark.first_run
def test_a_missing_source_or_target_is_named_and_nothing_is_made(home):
    with pytest.raises(ConfigError, match="with --to"):
        command(home, "memory", "migrate")
    with pytest.raises(ConfigError, match="There is no store at"):
        command(home, "memory", "migrate", "--to", "postgresql://127.0.0.1/unused")
    assert not home.data.exists()

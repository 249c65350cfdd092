"""Several replicas on one PostgreSQL, and what each does while it is away."""

import asyncio
import json
import subprocess
import sys

import pytest

from contextengine.core.scope import Scope
from contextengine.core.tools import text_result
from contextengine.store.database import Database
from contextengine.store.postgresql import server
from tests.support.home import tool
from tests.support.postgres import cable_to, new_database, sql
from tests.support.raw import routed, text
from tests.support.waiting import eventually

_OPEN_WHEN_TOLD = """
import asyncio, pathlib, sys, alembic.command, contextengine.store.postgresql.backend
from contextengine.store.database import Database
async def main():
    async with Database(pathlib.Path(), sys.argv[1]): pass
print(flush=True), input(), asyncio.run(main())
"""


@pytest.fixture
def store():
    return "postgresql"


@pytest.fixture
async def cable(home):
    async with cable_to(home.settings["database"]) as cable:
        yield cable


def test_replicas_that_start_together_on_an_empty_database_all_come_up(home):
    with new_database() as url:
        command, pipe = [sys.executable, "-c", _OPEN_WHEN_TOLD, url], subprocess.PIPE
        replicas = [subprocess.Popen(command, env=home.environment, stdin=pipe, stdout=pipe) for _ in range(3)]
        for replica in replicas:
            replica.stdout.readline()
        for replica in replicas:
            replica.stdin.write(b"\n")
            replica.stdin.flush()
        for replica in replicas:
            replica.communicate()
        assert [replica.returncode for replica in replicas] == [0, 0, 0]
        assert len(asyncio.run(sql(url, "SELECT * FROM alembic_version"))) == 1


async def test_one_key_written_through_two_replicas_at_once_has_one_line_of_versions(start):
    replicas = [await start(), await start()]
    written = await asyncio.gather(*(replicas[n % 2].memory.remember(f"Tier {n}", key="plan") for n in range(20)))
    assert sorted(each.record.version for each in written) == list(range(1, 21))
    await asyncio.gather(*(replica.memory.remember("Likes tea", entity="ada") for replica in replicas * 3))
    assert await replicas[0].memory.entities() == {"user": 20, "ada": 1}


async def test_writes_in_different_lanes_do_not_wait_for_each_other(home):
    database = Database(home.data, home.settings["database"])
    async with database, asyncio.timeout(20), database.write("a") as first, database.write("b") as second:
        assert first is not second


async def test_a_job_runs_on_one_replica_at_a_time_and_passes_on_when_that_one_is_lost(home, cable):
    async def run_on(database):
        async with database.job("compaction"):
            return "ran"

    async with Database(home.data, cable.url) as first, Database(home.data, home.settings["database"]) as second:
        assert (await run_on(first), await run_on(second)) == ("ran", "ran")
        async with first.job("compaction"):
            waiting = asyncio.create_task(run_on(second))
            async with second.job("another"):
                assert not (await asyncio.wait([waiting], timeout=0.6))[0]
            cable.cut()
            assert await waiting == "ran"


async def test_pgvector_and_full_text_search_rank_as_sqlite_does(start, home, embedding_model):
    notes = ["The puppy chewed my shoes", "Invoices are due monthly", "Our dog dog dog barks", "A hound is ill", "Tea"]
    engines = [await start(embedding_model=embedding_model), await start(database="other.db")]
    rankings = []
    for engine in engines:
        for note in notes:
            await engine.memory.remember(note)
        await engine.memory.settle()
        rankings.append([record.text for record in (await engine.memory.recall("dogs")).records])
    assert rankings[0] == rankings[1]
    assert {notes[0], notes[2], notes[3]} <= set(rankings[0])
    assert notes[1] not in rankings[0]


@pytest.mark.parametrize("fault", ["cut", "stall"])
async def test_while_the_database_is_away_calls_relay_and_memory_says_so(
    start, home, cable, fault, count_tokens, monkeypatch, caplog
):
    home.scripted("logs", [tool("read", "Read the log.")])
    engine = await start(database=cable.url, result_budget=300)
    await engine.warm_up()
    await engine.memory.remember("Before")
    with monkeypatch.context() as hurried:
        hurried.setattr(server, "_ANSWER_SECONDS", 0.5)
        getattr(cable, fault)()
        for name, arguments in (("ce_remember", {"text": "During"}), ("ce_recall", {}), ("ce_erase", {"entity": "x"})):
            refusal = await engine.call(name, arguments)
            assert refusal["isError"]
            assert text(refusal).startswith("The database is unreachable")

        assert json.loads(text(await engine.call("logs__read", {"n": 1})))["arguments"] == {"n": 1}
        assert routed(await engine.call("ce_route", {"query": "read the log"}))[0] == "logs__read"
        large = await engine.call("logs__read", {"result": text_result("a line of the log\n" * 2000)})
        assert "not stored" in text(large)
        assert "id" not in large["_meta"]["contextengine/result"]
        assert count_tokens(text(large)) <= 300
        await engine.runtime.recorder.flush()

    async def remembers():
        return not (await engine.call("ce_remember", {"text": "After"})).get("isError")

    await cable.mend()
    await eventually(remembers)
    assert {record.text for record in (await engine.memory.recall()).records} == {"Before", "After"}
    await engine.runtime.recorder.flush()
    assert [trace["name"] for trace in await engine.runtime.recorder.store.latest(Scope(), 5000)].count(
        "logs__read"
    ) == 2
    assert not [record for record in caplog.records if record.exc_info]


async def test_a_restart_between_two_calls_goes_unnoticed(start, home):
    engine = await start()
    await asyncio.gather(*(engine.memory.remember("Before", entity=f"e{n}") for n in range(5)))
    others = "pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
    await sql(home.settings["database"], f"SELECT pg_terminate_backend(pid, 30000) FROM {others}")
    assert len(await engine.memory.entities()) == 5

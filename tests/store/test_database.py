"""What the store promises, wherever it is."""

import asyncio
import math
import random
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, select

from contextengine.core.errors import ConfigError, StoreError
from contextengine.core.scope import Scope
from contextengine.store.catalog.caches import ListingCache, listings
from contextengine.store.copying import all_tables
from contextengine.store.database import Database, upsert
from contextengine.store.halfvec import HalfVector
from contextengine.store.tombstones import tombstones
from tests.support.postgres import new_database


@pytest.fixture
async def database(home):
    async with Database(home.data, home.settings.get("database")) as database:
        yield database


@pytest.mark.both_stores
async def test_the_migrations_build_the_tables_that_the_queries_and_the_copy_know(database, store):
    def built(connection):
        tables = inspect(connection).get_table_names()
        return {name: set(connection.exec_driver_sql(f"SELECT * FROM {name}").keys()) for name in tables}

    async with database.read() as connection:
        found = await connection.run_sync(built)
    known = {table.name: set(table.c.keys()) for table in all_tables()}
    if store == "postgresql":
        del found["record_lexemes"], known["record_terms"]
    assert found == {**known, "alembic_version": {"version_num"}}


async def test_the_migrations_and_the_declared_tables_agree_on_types_keys_and_indexes(home):
    def differences(connection):
        def type_differs(_context, _found, _column, _found_type, declared):
            return False if isinstance(declared, HalfVector) else None  # plain bytes on SQLite

        context = MigrationContext.configure(connection, opts={"compare_type": type_differs})
        return compare_metadata(context, all_tables()[0].metadata)

    async with Database(home.data) as database, database.read() as connection:
        assert await connection.run_sync(differences) == []


@pytest.mark.both_stores
async def test_any_text_and_any_json_come_back_as_they_were_and_in_one_order(database):
    keys = ["", "B", "_", "a", "a\0", "a\ufdd0", "a\ufdd00", "é", "🎉"]
    for key in keys:
        await ListingCache(database).put(key, {"key": key, "half": "\ud83d", "most": math.inf})
    found = await ListingCache(database).get(keys)
    assert [found[key][0] for key in keys] == [{"key": key, "half": "\ud83d", "most": math.inf} for key in keys]
    async with database.read() as connection:
        ordered = list(await connection.scalars(select(listings.c.key).order_by(listings.c.key)))
    assert [key for key in ordered if len(key) < 2] == [key for key in keys if len(key) < 2]


@pytest.mark.both_stores
async def test_no_read_then_write_is_lost_between_two_processes_in_a_lane_or_outside(database, home):
    async def add_one(own, *lanes):
        async with own.write(*lanes) as connection:
            before = await connection.scalar(select(listings.c.fetched)) or 0
            await connection.execute(upsert(connection, listings), {"key": "n", "fetched": before + 1, "listing": {}})

    async with Database(home.data, home.settings.get("database")) as other:
        lanes = [(), ("n",), ("n", "a"), ("z", "n")] * 5
        await asyncio.gather(*(add_one(own, *some) for some in lanes for own in (database, other)))
    assert await ListingCache(database).get(["n"]) == {"n": ({}, 40)}


@pytest.mark.both_stores
async def test_a_lone_read_does_not_queue_behind_transactions(database):
    async def linger():
        async with database.snapshot():
            await read.wait()

    read = asyncio.Event()
    lingering = asyncio.gather(*(linger() for _ in range(40)))
    await asyncio.sleep(0)
    assert await asyncio.wait_for(ListingCache(database).get(["n"]), 20) == {}
    read.set()
    await lingering


@pytest.mark.both_stores
async def test_the_longest_names_and_texts_are_stored_and_found(start):
    chance, memory = random.Random(0), (await start()).memory
    entity, key, text = ("".join(chr(chance.randrange(0x4E00, 0x9FFF)) for _ in range(n)) for n in (500, 500, 5000))
    stored = await memory.remember(f"{text} {'again ' * 400}", key=key, entity=entity)
    for query in (text[-4:], "again", "again' | !x:* \\"):
        assert [record.id for record in (await memory.recall(query, entity=entity)).records] == [stored.record.id]


@pytest.mark.both_stores
async def test_work_that_begins_while_an_erasure_commits_cannot_bring_the_entity_back(start):
    eraser, busy = await start(), await start()
    await eraser.memory.remember("Owes money", entity="acme")

    async def recall_before_the_commit(_connection, _rows):
        seen.append(await busy.call("ce_recall", {"entity": "acme"}))

    seen = []
    eraser.runtime.database.check_inserts(tombstones, recall_before_the_commit)
    await eraser.memory.erase(entity="acme")
    await busy.runtime.recorder.flush()
    assert "Owes money" in str(seen)
    assert "acme" not in str(await busy.runtime.recorder.store.latest(Scope(), 10))


async def test_a_store_in_memory_is_one_engines_own_and_writes_no_file(start, home):
    first, second = await start(database=":memory:"), await start()
    await asyncio.gather(*(first.memory.remember(f"Note {number}") for number in range(10)))
    assert len((await first.memory.recall("note")).records) == 10
    assert await second.memory.entities() == {}
    assert (await first.memory.erase(entity="user")).records == 10
    assert not list(home.path.rglob("*.db*"))


@pytest.mark.parametrize("written", ["team.db", "sqlite:///team.db", "sqlite+aiosqlite:///{data}/team.db"])
def test_a_file_may_be_named_by_a_path_or_a_url(home, written):
    assert Database(home.data, written.format(data=home.data)).path == home.data / "team.db"


@pytest.mark.parametrize(
    ("written", "remedy"),
    [
        ("mysql://ada:hunter2@127.0.0.1/db", "mysql is not supported"),
        ("postgresql:/ada:hunter2@127.0.0.1/db", "give a postgresql://"),
        ("host=127.0.0.1 password=hunter2", "give a postgresql://"),
        ("postgresql://ada:hunter2@x@127.0.0.1/db", "percent-encode"),
        ("postgresql://ada:hunter2/x@127.0.0.1/db", "percent-encode"),
        ("postgresql://ada:hunter2?x@127.0.0.1/db", "percent-encode"),
    ],
)
def test_a_mistyped_url_is_refused_without_its_password(home, written, remedy):
    with pytest.raises(ConfigError, match=remedy) as refusal:
        Database(home.data, written)
    assert "hunter2" not in str(refusal.value)


def test_without_the_extra_the_install_command_is_given(home, monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    with pytest.raises(ConfigError, match=r"pip install '?contextengine\[postgres\]"):
        Database(home.data, "postgresql://127.0.0.1/db")


def test_a_database_that_is_missing_or_cannot_hold_every_text_is_named(home):
    async def attempt(url):
        async with Database(home.data, url):
            pass

    with new_database(options="ENCODING LATIN1 LOCALE 'C'") as url, pytest.raises(StoreError, match="stores LATIN1"):
        asyncio.run(attempt(url))
    with pytest.raises(StoreError, match=r"Cannot connect to the database postgresql://[^@]* does not exist"):
        asyncio.run(attempt(url))

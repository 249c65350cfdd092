"""Each release's database, opened by this version. The caches in it may be made again, and the rest must be there."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from contextengine import ContextEngine, MCPServer, Scope, __version__
from contextengine.runtime.reports import Reports
from contextengine.server.auth.authority import Authority
from contextengine.store.catalog.definitions import DefinitionStore
from contextengine.store.catalog.usage import UsageStore
from contextengine.store.copying import all_tables, copy_store
from contextengine.store.database import FILE_NAME, Database
from contextengine.store.tokens import TokenStore
from contextengine.store.traces.queries import TraceFilter
from tests.compatibility.write_database import CRM, DATABASES, LASTING, LOG, TOKEN, rows_of

SUPPORT = Scope("default", "support")


@pytest.fixture(params=sorted(DATABASES.glob("*.sql")), ids=lambda file: file.stem)
def old(request, tmp_path):
    """What the database in `tmp_path` held before this version touched it."""
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection:
        connection.executescript(request.param.read_text(encoding="utf-8"))
        [(result, turn)] = connection.execute("SELECT results.id, turns.id FROM results, turns")
        return SimpleNamespace(rows=rows_of(connection), result=result, turn=turn)


@pytest.fixture
def url(store, request):
    return request.getfixturevalue("postgres") if store == "postgresql" else None


@pytest.fixture
async def engine(old, url, tmp_path):
    """On the file itself, or on what `memory migrate` makes of it."""
    if url:
        async with Database(tmp_path) as source, Database(tmp_path, url) as target:
            await copy_store(source, target)
    settings = {"downloads": False, "embedding_model": None, **LASTING}
    async with ContextEngine([MCPServer("crm", **CRM)], cache_dir=tmp_path, memory_store=url, **settings) as engine:
        yield engine


async def call(engine, name, **arguments):
    return await engine.execute({"type": "tool_use", "id": "call", "name": name, "input": arguments}, scope=SUPPORT)


def texts(records):
    return [record.text for record in records]


async def test_every_row_is_still_there_and_decodes(old, tmp_path):
    before = {name: len(rows) for name, rows in old.rows.items() if name not in ("alembic_version", "sqlite_sequence")}
    async with Database(tmp_path) as database, database.read() as connection:
        after = {table.name: len((await connection.execute(select(table))).all()) for table in all_tables()}
    assert {name: after.get(name) for name in before} == before
    assert all(before.values())


@pytest.mark.both_stores
async def test_memory_reads_as_it_was_written_and_takes_more(engine):
    memory, acme = engine.memory, {"entity": "acme"}
    assert await memory.entities() == {"ada": 5, "acme": 11}
    plans = await memory.history("plan", **acme)
    assert [(plan.version, plan.text, plan.pinned) for plan in plans] == [(1, "free", True), (2, "pro", True)]
    assert texts(await memory.history("plan", **acme, workspace="other")) == ["enterprise"]
    assert texts(await memory.history("margin", **acme, role="finance")) == ["40%"]
    assert await memory.history("margin", **acme, role="support") == []
    assert "Conflict: sales said gold" in (await memory.recall("tier", **acme)).text
    [event] = await memory.events(**acme)
    assert (event.text, event.time) == ("The contract was signed", datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC))
    [note] = (await memory.recall("東京", **acme)).records
    assert (note.text, note.speaker) == ("Ada Byron works at Initech in 東京 🙂", "Ada")
    assert [(link.subject, link.object) for _, link in await memory.graph(**acme)] == [("Ada Byron", "Initech")]
    assert (await memory.recall("offer", **acme)).records == []

    [summary] = (await memory.recall("cheque", **acme)).records
    [cold] = [await memory.get(id) for id in summary.sources]
    assert (summary.kind, cold.cold, cold.text) == ("summary", True, "Acme once paid by cheque")
    [handoff] = (await memory.recall("renew", **acme, role="finance")).records
    assert texts((await memory.accept(handoff.id, role="finance")).records) == ["Renew the contract", "40%"]

    assert (await memory.remember("team", key="plan", **acme)).record.version == 3
    await memory.erase(**acme)
    assert await memory.entities() == {"ada": 5}


@pytest.mark.both_stores
async def test_a_conversation_goes_on_with_its_evidence_turns_and_plans(engine, old):
    chat = await engine.conversation("chat", scope=SUPPORT)
    said = [(message.role, message.content[0]["text"]) for message in chat.messages]
    assert said == [("user", "Where is my refund?"), ("assistant", "It takes five days.")]
    assert (chat.entity, chat.task_state) == ("ada", '{"order":12}')
    cited = await engine.evidence(chat.messages[1].refs[0], scope=SUPPORT)
    assert (cited.source, "take five days." in cited.text) == ("policy.md", True)
    await engine.commit_assistant_chunk("chat", "else?", 1, scope=SUPPORT)
    assert (await engine.finalize_assistant_message("chat", scope=SUPPORT)).content[0]["text"] == "Anything else?"

    replay = await engine.replay(old.turn, scope=SUPPORT)
    assert (replay.erased, replay.expired) == ([], [])
    assert "Refunds go to the card that paid." in "".join(form.text for _, form in replay.pack.chosen)
    plans = engine.plans(scope=SUPPORT)
    [plan] = [await plans.get(listed["id"]) for listed in await plans.recent()]
    assert (plan.spec.goal, plan.status) == ("Find the order", "done")
    assert plan.outputs == {"find": "Order 12 was a kettle."}


@pytest.mark.both_stores
async def test_what_the_proxy_kept_is_there(engine, old):
    reports = Reports(engine.runtime.config, engine.runtime.database, None)
    listing = await reports.listing(TraceFilter(Scope()), 100)
    assert {trace["kind"] for trace in listing["traces"]} == {"server", "route", "call", "turn"}
    assert {entry["purpose"] for entry in listing["ledger"]} == {"hierarchy", "route"}
    [crm] = await reports.servers()
    assert [tool.name for tool in crm.tools] == ["crm__lookup", "crm__refund"]

    stored = await call(engine, "ce_result", id=old.result, select="lines:199-200")
    assert all(line in stored.raw["content"][0]["text"] for line in LOG.split("\n")[-2:])
    [use] = await UsageStore(engine.runtime.database).all(SUPPORT, "any model")
    assert (use.query, use.tool) == ("who is this caller", ("crm", "lookup"))
    versions = (await DefinitionStore(engine.runtime.database).histories("crm"))["lookup"]
    assert [version.approved is not None for version in versions] == [True, False]
    assert (
        await Authority(engine.runtime.config.settings, TokenStore(engine.runtime.database)).caller(TOKEN)
    ).scope == SUPPORT


@pytest.mark.parametrize("old", [DATABASES / "0.1.0.sql"], ids=["0.1.0"], indirect=True)
async def test_a_record_that_an_earlier_analyser_indexed_is_found_by_todays_words(old, tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection, connection:
        connection.execute("UPDATE records SET text = 'It is in C#, المَدْرَسَةِ' WHERE text = 'The contract was signed'")
    async with ContextEngine(cache_dir=tmp_path, downloads=False, embedding_model=None, **LASTING) as engine:
        found = [texts((await engine.memory.recall(word, entity="acme")).records) for word in ("C#", "المدرسة", "C")]
    assert [len(some) for some in found] == [1, 1, 0]


@pytest.mark.both_stores
async def test_a_replaced_note_stays_replaced(engine, old):
    if "record_replacements" not in old.rows:
        pytest.skip("Notes could not replace one another yet")
    recalled = await engine.memory.recall("Bob", entity="bob", workspace="other")
    assert texts(recalled.records) == ["Bob moved to Berlin"]


async def test_the_newest_database_has_todays_schema(tmp_path):
    async with Database(tmp_path):
        pass
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection:
        [(revision,)] = connection.execute("SELECT version_num FROM alembic_version")
    newest = (DATABASES / f"{__version__}.sql").read_text(encoding="utf-8")
    assert f"INSERT INTO \"alembic_version\" VALUES('{revision}');" in newest

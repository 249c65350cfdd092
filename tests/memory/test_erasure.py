import asyncio
import json
import random
import re
import sqlite3
import subprocess
import sys
import time
import unicodedata
import zlib
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from contextengine import ContextEngineError
from contextengine.core.context import CallContext
from contextengine.core.scope import Scope
from contextengine.core.tools import text_result
from contextengine.core.trace import trace
from contextengine.store.catalog.usage import UsageStore, Use
from contextengine.store.erasure.sought import Quotes
from contextengine.store.results import ResultStore
from tests.memory.helpers import ids, stored_bytes, texts
from tests.support.home import tool
from tests.support.raw import text
from tests.support.waiting import eventually

pytestmark = pytest.mark.both_stores


async def mention(engine, id, said):
    """Puts a text into a route's trace, a stored result and a learned query."""
    await engine.call("ce_route", {"query": said})
    await engine.runtime.recorder.flush()
    await ResultStore(engine.runtime.database).put(
        {id: (json.dumps({"rows": f"first\n{said}"}), None)}, Scope(), 600, 10**8
    )
    await learn(engine, said)


async def learn(engine, said):
    await UsageStore(engine.runtime.database).add([Use("default", None, said, "crm", "get", None, None)], time.time())


async def mentions(engine, *result_ids):
    await engine.runtime.recorder.flush()
    routes = [found for found in await engine.runtime.recorder.store.latest(Scope(), 100) if found["kind"] == "route"]
    return (
        sorted(route["spans"][0]["attributes"]["query"] for route in routes),
        [id for id in result_ids if await ResultStore(engine.runtime.database).get(id, Scope(), 600)],
        sorted(use.query for use in await UsageStore(engine.runtime.database).all(Scope(), "")),
    )


async def test_an_erased_entity_is_gone_from_the_files_bytes_and_no_other_is(start, home, embedding_model):
    engine = await start(embedding_model=embedding_model, result_budget=200)
    memory, about = engine.memory, {"entity": "customer_42"}
    cold = "Zanzibar office is run by Quixote " * 20
    await memory.remember(cold, **about)
    await memory.compact(unused_for=timedelta(0))
    for number in range(60):
        await engine.call("ce_remember", {"text": f"Xylophone {number}", "key": f"kumquat{number % 7}", **about})
        await engine.call("ce_remember", {"text": f"Survivor {number}", "entity": "customer_421"})
    await memory.handoff("support", "Wombat escalation", open_items=["Narwhal"], **about)
    await engine.call("ce_recall", {"query": "xylophone", **about})
    await engine.call("ce_export_memory", about)
    await mention(engine, "gone", "refund Customer_42 Jabberwock")
    await mention(engine, "kept", "refund customer_421")
    await memory.settle()
    words = [b"zanzibar", b"quixot", b"xylophon", b"kumquat", b"wombat", b"narwhal", b"jabberwock"]
    before = stored_bytes(home)
    assert all(word in before.lower() for word in words)
    assert zlib.compress(cold.strip().encode()) in before

    erased = await engine.call("ce_erase_memory", about)
    assert erased["_meta"]["contextengine/erasure"] == {"records": 63, "status": "complete"}
    assert all(word in text(erased) for word in ("exports", "JSONL", "OTLP"))
    assert ("PostgreSQL keeps its bytes" in text(erased)) == ("database" in home.settings)
    assert ids(await engine.call("ce_recall", about)) == []
    assert await mentions(engine, "gone", "kept") == (["refund customer_421"], ["kept"], ["refund customer_421"])
    after = stored_bytes(home)
    assert [word for word in words if word in after.lower()] == []
    assert b"customer_42" not in after.lower().replace(b"customer_421", b"")
    assert zlib.compress(cold.strip().encode()) not in after
    assert await memory.entities() == {"customer_421": 60}


async def test_a_name_is_found_however_json_escaped_it(engine):
    store = ResultStore(engine.runtime.database)
    await store.put({"kept": (json.dumps("Müllerin\nCORP\\nan"), None)}, Scope(), 600, 10**8)
    for name in ("Müller", "张三", "CORP\\nancy", 'The "Bar"', "R&D/Oslo 🎉"):
        said = f"first\n{name}的订单"
        spellings = {
            "escaped": json.dumps(said),
            "nested": json.dumps({"body": json.dumps({"rows": json.dumps(said)})}),
            "for a page": json.dumps(said).replace("&", "\\u0026").replace("/", "\\/"),
            "decomposed": json.dumps(unicodedata.normalize("NFD", said)),
        }
        for id, spelt in spellings.items():
            await store.put({id: (spelt, None)}, Scope(), 600, 10**8)
        await engine.memory.erase(entity=name)
        assert (await mentions(engine, "kept", *spellings))[1] == ["kept"], name


async def test_erasing_a_record_takes_its_versions_and_what_cites_or_quotes_it(engine, home):
    memory = engine.memory
    await memory.remember("12 Platypus Lane", key="address")
    [id] = ids(await engine.call("ce_remember", {"text": "9 Axolotl Road", "key": "address"}))
    await memory.remember("Likes tea")
    await memory.handoff("support", "Send the Okapi parcel", records=[id])
    await memory.handoff("support", "Another matter", entity="other", records=[id])
    await mention(engine, "quotes", "map 9 axolotl road")
    await mention(engine, "kept", "list every user")

    assert (await memory.erase(id=id)).records == 3
    assert await mentions(engine, "quotes", "kept") == (["list every user"], ["kept"], ["list every user"])
    assert id not in json.dumps(await engine.runtime.recorder.store.latest(Scope(), 100))
    assert texts(await memory.recall()) == ["Another matter", "Likes tea"]
    assert [word for word in (b"platypus", b"axolotl", b"okapi") if word in stored_bytes(home).lower()] == []


async def test_erasure_has_no_default_and_is_not_reached_through_a_door(engine):
    await engine.memory.remember("Keep me")
    for arguments in ({}, {"entity": " "}, {"entity": "user", "id": "m0"}):
        assert "Nothing was erased" in text(await engine.call("ce_erase", arguments))
    assert (await engine.call("ce_call", {"name": "ce_erase_memory", "arguments": {"entity": "user"}}))["isError"]
    await engine.memory.erase(entity="%")
    await engine.memory.erase(entity="user", workspace="another")
    assert await engine.memory.entities() == {"user": 1}


async def test_traces_results_queries_and_write_backs_under_way_in_another_engine_are_not_kept(start, home):
    eraser = await start()
    home.scripted("crm", [tool("get")])
    busy = await start(result_budget=200, write_back={"crm__get": "id"})
    await busy.warm_up()
    gate, owes = home.path / "gate", text_result("customer_42 owes Jabberwock money\n" * 500)
    rows = {"id": "customer_42", "wait_for": str(gate), "result": owes}
    call = asyncio.create_task(busy.call("crm__get", rows))
    with trace(busy.events, "route", "ce_route", CallContext(), query="bill customer_42"):
        await asyncio.sleep(0)
        await eraser.memory.erase(entity="customer_42")
    gate.touch()
    late = (await call)["_meta"]["contextengine/result"]["id"]
    await learn(busy, "bill customer_42")
    await learn(busy, "bill customer_421")
    assert await mentions(busy, late) == ([], [], ["bill customer_421"])
    await busy.memory.settle()
    assert b"Jabberwock" not in stored_bytes(home)

    fresh = (await busy.call("crm__get", rows))["_meta"]["contextengine/result"]["id"]
    assert (await mentions(busy, fresh))[1] == [fresh]
    await busy.memory.settle()
    assert await busy.memory.entities() == {"customer_42": 1}


@pytest.mark.sqlite_only
async def test_a_reader_leaves_the_erasure_pending_and_it_completes_later(engine, home, start):
    await engine.memory.remember("Jabberwock", entity="acme")
    with closing(sqlite3.connect(engine.runtime.database.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM records").fetchone()
        assert "pending" in text(await engine.call("ce_erase", {"entity": "acme"}))
        assert await engine.memory.entities() == {}
        assert b"Jabberwock" in stored_bytes(home)
    await start()
    await eventually(lambda: b"jabberwock" not in stored_bytes(home).lower())


async def test_an_empty_workspace_is_refused_and_not_taken_for_the_default_one(memory):
    await memory.remember("Lives in Oslo.", entity="ada")
    with pytest.raises(ContextEngineError, match="workspace"):
        await memory.erase(entity="ada", workspace="")
    assert texts(await memory.recall(entity="ada")) == ["Lives in Oslo."]


@pytest.mark.parametrize(("entity", "others"), [("user", 0), ("team", 40)])
async def test_erasing_an_entity_takes_what_quotes_its_records_and_a_common_word_names_nothing(
    engine, home, entity, others
):
    notes = ["Allergic to Jabberwock pollen.", "住在北京市朝阳区", "yes", *(f"Owns {n} okapis" for n in range(others))]
    await engine.memory.import_({"records": [{"entity": entity, "text": note} for note in notes]})
    await engine.memory.compact(unused_for=timedelta(0))
    await mention(engine, "quotes", "who is allergic to\njabberwock pollen?")
    await mention(engine, "unspaced", "他住在北京市朝阳区吗")
    unrelated = f"yes: {entity}=42 owns 3 okapis2, allergic to dust"
    await mention(engine, "kept", unrelated)
    await engine.call("ce_route", {"query": notes[0]})  # its trace is not written yet

    await engine.memory.erase(entity=entity)
    await learn(engine, notes[0])
    assert await mentions(engine, "quotes", "unspaced", "kept") == ([unrelated], ["kept"], [unrelated])
    assert b"jabberwock" not in stored_bytes(home).lower()


async def test_others_write_while_an_erasure_searches_and_what_they_wrote_is_searched_too(start, monkeypatch):
    eraser, other = await start(), await start()
    await eraser.memory.remember("Allergic to Jabberwock pollen")
    store, loop, is_in = ResultStore(other.runtime.database), asyncio.get_running_loop(), Quotes.is_in
    before = {"large": "Jabberwock slow", "rewritten": "nothing yet"}
    await store.put({id: (said, None) for id, said in before.items()}, Scope(), 600, 10**8)

    def write_meanwhile(quotes, said):
        if said == before["large"]:
            quoting = dict.fromkeys(["new", "rewritten"], ("is allergic to Jabberwock pollen", None))
            asyncio.run_coroutine_threadsafe(store.put(quoting, Scope(), 600, 10**8, wait=False), loop).result()
            written.append(True)
        return is_in(quotes, said)

    written = []
    monkeypatch.setattr(Quotes, "is_in", write_meanwhile)
    await eraser.memory.erase(entity="user")
    assert written == [True]
    assert (await mentions(other, "large", "new", "rewritten"))[1] == ["large"]


@pytest.mark.sqlite_only
async def test_no_copy_stays_even_in_pages_that_another_program_freed(start, home):
    eraser, other = await start(), await start()
    chance = random.Random(20)

    def notes(count):
        for entity in chance.choices(["aaa", "bbb", "ccc"], k=count):
            words = (f"{chance.getrandbits(40):x}q{entity}q" for _ in range(chance.choice([2, 5, 30])))
            yield {"entity": entity, "text": " ".join(words)}

    await other.memory.import_({"records": list(notes(300))})
    with closing(sqlite3.connect(eraser.runtime.database.path, isolation_level=None)) as careless:
        careless.execute("PRAGMA secure_delete=OFF")
        careless.execute("CREATE TABLE copies AS SELECT text FROM records")
        careless.execute("DELETE FROM copies WHERE rowid % 3 = 0")
        careless.execute("DROP TABLE copies")
    kept = (await other.memory.export(entity="ccc"))["records"]
    for entity in ("aaa", "bbb"):
        assert not (await eraser.memory.erase(entity=entity)).pending
        assert stored_bytes(home).count(f"q{entity}q".encode()) == 0
    assert (await other.memory.export(entity="ccc"))["records"] == kept
    assert home.sql("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.sqlite_only
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_erasing_a_note_does_not_rewrite_the_results_beside_it(engine):
    def written():  # with that of children that have ended
        return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])

    await ResultStore(engine.runtime.database).put({"large": ("a log line\n" * 10**6, None)}, Scope(), 600, 10**8)
    [id] = ids(await engine.call("ce_remember", {"text": "Allergic to Jabberwock pollen"}))
    before = written()
    assert not (await engine.memory.erase(id=id)).pending
    assert written() - before < 2_000_000


@pytest.mark.sqlite_only
@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
async def test_with_room_to_delete_but_not_to_scrub_the_erasure_is_pending(start, home):
    home.run("memory", "remember", "Jabberwock", "--entity", "acme")
    home.sql("CREATE TABLE filler AS SELECT zeroblob(2000000)")
    home.run("memory", "remember", "Jabberwock " * 800, "--entity", "acme")
    limited = ["sh", "-c", 'ulimit -f 1500 && exec "$@"', "sh", *home.command("memory", "erase", "--entity", "acme")]
    ended = await asyncio.to_thread(subprocess.run, limited, env=home.environment, capture_output=True, text=True)
    assert (ended.returncode, "pending" in ended.stdout) == (0, True), ended.stderr
    assert home.sql("SELECT count(*) FROM records") == [(0,)]
    await start()
    await eventually(lambda: home.sql("SELECT pending FROM tombstones") == [(0,)])
    assert b"jabberwock" not in stored_bytes(home).lower()

import asyncio
import json
import sqlite3
import time
import unicodedata
import zlib
from contextlib import closing
from datetime import timedelta

import pytest

from contextengine import ContextEngineError
from contextengine.core.context import CallContext
from contextengine.core.scope import Scope
from contextengine.core.tools import text_result
from contextengine.core.trace import trace
from contextengine.store.catalog.usage import UsageStore, Use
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
        id, Scope(), json.dumps({"rows": f"first\n{said}"}), None, 600, 10**8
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
    await store.put("kept", Scope(), json.dumps("Müllerin\nCORP\\nan"), None, 600, 10**8)
    for name in ("Müller", "张三", "CORP\\nancy", 'The "Bar"', "R&D/Oslo 🎉"):
        said = f"first\n{name}的订单"
        spellings = {
            "escaped": json.dumps(said),
            "nested": json.dumps({"body": json.dumps({"rows": json.dumps(said)})}),
            "for a page": json.dumps(said).replace("&", "\\u0026").replace("/", "\\/"),
            "decomposed": json.dumps(unicodedata.normalize("NFD", said)),
        }
        for id, spelt in spellings.items():
            await store.put(id, Scope(), spelt, None, 600, 10**8)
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

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest

from tests.memory.helpers import texts
from tests.support.provider import Reply
from tests.support.waiting import eventually

pytestmark = pytest.mark.both_stores

LONG_AGO = (datetime.now(UTC) - timedelta(days=200)).isoformat()


async def old(memory, *records):
    await memory.import_({"records": [{"entity": "user", "written": LONG_AGO, **record} for record in records]})


async def test_stale_records_are_folded_and_the_rest_are_kept(memory):
    await old(
        memory,
        {"key": "fax", "text": "555"},
        {"kind": "event", "text": "Moved office"},
        {"text": "Pinned note", "pinned": True},
        {"text": "Recalled note"},
        *({"key": "status", "text": status} for status in ("lead", "trial", "paying")),
    )
    await memory.remember("Told just now", time="2001-01-01")
    await memory.recall("recalled")
    await memory.settle()

    [summary] = (await memory.compact()).summaries
    assert [(await memory.get(id)).text for id in summary.sources] == ["555", "Moved office"]
    assert [line[11:] for line in summary.text.splitlines()] == ["fax = 555", "Moved office"]
    kept = {"Pinned note", "Recalled note", "paying", "Told just now", summary.text}
    assert set(texts(await memory.recall())) == kept
    assert texts(await memory.history("status")) == ["lead", "trial", "paying"]
    assert (await memory.compact()).cooled == 0


async def test_a_cold_record_is_found_by_a_deep_recall_and_comes_back(memory):
    await old(memory, {"text": "The safe is behind the painting"})
    [summary] = (await memory.compact()).summaries
    [id] = summary.sources
    assert (await memory.get(id)).cold
    assert id not in (await memory.recall("safe")).text
    assert id in (await memory.recall("safe", deep=True)).text
    assert id in (await memory.recall("safe")).text


async def test_a_summary_has_versions_and_only_the_readers_of_its_sources(memory):
    await old(memory, {"text": "Opened an account"}, {"text": "Margin is thin", "visibility": ["sales"]})
    first = (await memory.compact()).summaries[0]
    await old(memory, {"text": "Closed a ticket"})
    [second] = (await memory.compact()).summaries
    assert (second.version, second.sources[0]) == (2, first.id)
    assert texts(await memory.recall(role="support")) == [second.text]
    assert [line[11:] for line in second.text.splitlines()] == ["Opened an account", "Closed a ticket"]
    assert "Margin is thin" in (await memory.recall(role="sales")).text


async def test_erasing_a_source_takes_its_summaries_and_the_rest_are_folded_again(memory):
    await old(memory, {"text": "Wrong address"}, {"text": "Right address"})
    [summary] = (await memory.compact()).summaries
    assert (await memory.erase(id=summary.sources[0])).records == 2
    assert [again.text[11:] for again in (await memory.compact()).summaries] == ["Right address"]


async def test_the_model_writes_the_summary_and_its_failure_costs_nothing(with_model, provider):
    provider.script("They moved.", Reply(status=400))
    await old(with_model.memory, {"text": "Moved office"})
    assert texts((await with_model.memory.compact()).summaries) == ["They moved."]
    await old(with_model.memory, {"text": "Hired Ada"})
    [summary] = (await with_model.memory.compact()).summaries
    assert summary.text.startswith("They moved.\n")
    assert summary.text.endswith("Hired Ada")


async def test_an_erasure_holds_against_a_compaction_under_way(with_model, provider, start):
    provider.script(Reply("They moved.", hold=(hold := threading.Event())))
    await old(with_model.memory, {"text": "Moved office"})
    compacting = asyncio.create_task(with_model.memory.compact())
    await eventually(lambda: provider.requests)
    await (await start()).memory.erase(entity="user")
    hold.set()
    assert (await compacting).summaries == []
    assert await with_model.memory.entities() == {}

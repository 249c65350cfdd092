import asyncio
import json

import pytest
from sqlalchemy import delete, select

from contextengine import ContextEngine
from contextengine.core.events import ModelCalled
from contextengine.core.scope import Scope
from contextengine.models.prices import price
from contextengine.store.traces.queries import trace_mentions, traces
from tests.support.home import tool
from tests.support.waiting import eventually
from tests.telemetry.support import command, listed, made, recording, summary

pytestmark = pytest.mark.both_stores

DAY = 86_400


class Collecting:
    def __init__(self):
        self.names = []

    def write(self, batch):
        self.names += [trace.name for trace in batch]


class Failing:
    async def write(self, batch):
        raise OSError("the disk is full")


class Stuck(Collecting):
    def __init__(self):
        super().__init__()
        self.released = asyncio.Event()

    async def write(self, batch):
        await self.released.wait()
        super().write(batch)


async def test_a_failing_or_stuck_sink_holds_up_neither_the_store_nor_another_sink(home, caplog):
    stuck, sound = Stuck(), Collecting()
    async with recording(home, [Failing(), stuck, sound]) as run:
        for name in ("first", "second"):
            run.events.publish(made("call", name))
            await eventually(lambda name=name: name in sound.names)
        await eventually(lambda: run.names())
        assert stuck.names == []
        stuck.released.set()
        await run.add()
        assert await run.names() == ["second", "first"]
        assert stuck.names == ["first", "second"]
    assert caplog.text.count("Failing is losing traces: the disk is full") == 1


async def test_a_call_succeeds_though_its_trace_cannot_be_written(home, caplog):
    home.scripted("notes", [tool("read")])
    home.settings["trace_file"] = str(home.path)  # a folder
    home.save()
    async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
        for _ in range(2):
            assert not (await engine.call("notes__read")).get("isError")
            await engine.runtime.recorder.flush()
    assert "JsonlSink is losing traces" in caplog.text


async def test_an_attribute_that_is_not_json_costs_no_trace(home):
    async with recording(home) as run:
        await run.add(made("call", "odd", path=home.path, query="half \ud83d"))
        assert await run.names() == ["odd"]


async def test_old_traces_are_pruned_but_not_those_of_another_config(home):
    theirs = Scope("theirs")
    async with recording(home, trace_days=2) as run:
        await run.recorder.store.write([made("call", "theirs", ago=9 * DAY, scope=theirs)])
        await run.add(made("call", "old", ago=3 * DAY), made("call", "new", ago=DAY))
        assert (await run.names(), await run.names(theirs)) == (["new"], ["theirs"])


async def test_the_oldest_traces_go_when_the_store_or_the_file_is_full(home):
    async with recording(home, trace_megabytes=0.1, trace_file="t.jsonl") as run:
        for start in (0, 1500):
            await run.add(*(made("call", str(n), ago=3000 - n) for n in range(start, start + 1500)))
        kept = await run.names()
    assert 100 < len(kept) < 160
    assert kept == [str(n) for n in range(2999, 2999 - len(kept), -1)]
    files = [(home.data / name).read_text().splitlines() for name in ("t.jsonl.1", "t.jsonl")]
    assert [json.loads(lines[0])["name"] for lines in files] == ["0", "1500"]


async def test_a_role_reads_only_its_own_traces_and_costs(home):
    scopes = {"owner": Scope(), "sales": Scope(role="sales"), "legal": Scope(role="legal"), "far": Scope("b", "sales")}
    async with recording(home, role="sales") as run:
        await run.add(*(made("call", name, scope=scope, tokens={"results": 7}) for name, scope in scopes.items()))
        await run.add(*(ModelCalled(scope, name, "gpt-5", 1, 1, 0, 0) for name, scope in scopes.items()))
        owners = await run.recorder.store.latest(Scope(), 10)
        seen = await run.reports.summary(trace=next(trace["id"] for trace in owners if trace["name"] == "legal"))
    assert {trace["name"] for trace in owners} == {"owner", "sales", "legal"}
    assert [row["name"] for row in seen["tools"] + seen["recent"]] == ["sales", "sales"]
    assert [row["purpose"] for row in seen["ledger"]] == ["sales"]
    assert (seen["composition"]["totals"]["results"], seen["trace"]) == (7, None)


async def test_traces_are_found_by_what_they_mention_and_leave_nothing_behind(home):
    async with recording(home) as run:
        await run.add(made("call", "ada", entity="Ada", record_ids=["r1", "r1"]), made("call", "other"))
        naming = select(trace_mentions.c.trace_id).where(trace_mentions.c.value == "r1")
        async with run.reports.database.write() as connection:
            await connection.execute(delete(traces).where(traces.c.id.in_(naming)))
            assert (await connection.execute(select(trace_mentions))).all() == []
        assert await run.names() == ["other"]


def test_the_ledger_prices_each_model_call_and_outlives_pruned_traces(home):
    async def work():
        async with recording(home, trace_days=1) as run:
            routing = ModelCalled(Scope(role="sales"), "route", "claude-haiku-4-5", 10_000, 1000, 6000, 2000)
            local = ModelCalled(Scope(), "memory", "my-local-model", 50, 5, 0, 0)
            await run.add(routing, routing, local, made("route", "ce_route", ago=2 * DAY))

    asyncio.run(work())
    found = listed(home)
    assert found["traces"] == []
    rows = [[row[key] for key in ("role", "purpose", "calls", "input_tokens", "usd")] for row in found["ledger"]]
    each = (2000 * 1 + 6000 * 0.1 + 2000 * 1.25 + 1000 * 5) / 1e6
    assert rows == [[None, "memory", 1, 50, None], ["sales", "route", 2, 20_000, pytest.approx(2 * each)]]
    assert summary(home)["savings"]["saved_usd"] == pytest.approx(-2 * each)
    assert "3 model calls: $0.0202 and some unpriced" in command(home, "traces")
    for words in (["traces", "--costs"], ["dashboard"], ["dashboard", "--format", "html"]):
        assert all(part in command(home, *words) for part in ("claude-haiku-4-5", "$0.0202", "no price"))


def test_a_model_is_priced_with_or_without_its_provider_in_front():
    assert price("openai/gpt-4o", 1000) == price("openai:gpt-4o", 1000) == price("gpt-4o", 1000) == 0.0025
    assert price("llama3.2:3b", 1000) is None

import asyncio
import json

import pytest

from contextengine.calls.results.budget import whole_results
from contextengine.calls.results.document import Document
from contextengine.config.loading import load_config
from contextengine.core.context import CallContext
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import compact
from contextengine.core.scope import Scope
from contextengine.core.trace import Trace
from tests.results.samples import NEEDLE, log, orders
from tests.support.raw import text
from tests.support.waiting import eventually

IMAGE = {"type": "image", "mimeType": "image/png", "data": "QUJD" * 5000}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": "REVG" * 5000}


def said(words):
    return {"type": "text", "text": words}


def stored_ids(home):
    return [id for (id,) in home.sql("SELECT id FROM results ORDER BY created")]


@pytest.mark.both_stores
async def test_a_ten_megabyte_log_is_previewed_and_read_through_the_real_proxy(home, proxy, count_tokens):
    async with home.raw() as client:
        listed = next(tool for tool in await client.tools() if tool["name"] == "ce_result")
        shortened = await client.call("big__echo", result={"content": [said(log(150_000))]})
        id = shortened["_meta"]["contextengine/result"]["id"]
        line = await client.call("ce_result", id=id, select="lines:75001-75001")
        found = await client.call("ce.result", id=id, query="rejected certificates")
    assert count_tokens(compact(listed)) <= 125
    assert count_tokens(text(shortened)) <= 10_000
    assert id in text(shortened)
    assert f"[lines:75001-75001] 2026-03-01T10:30:00Z {NEEDLE}" in text(shortened)
    assert line["content"][0]["text"] == f"2026-03-01T10:30:00Z {NEEDLE}\n"
    assert NEEDLE in text(found)


async def test_a_result_at_the_budget_is_untouched_and_one_token_more_is_shortened(proxy, count_tokens):
    exact = {"content": [said(" word" * 500), IMAGE], "vendor": 1}
    assert count_tokens(" word" * 500) == 500
    async with proxy() as p:
        assert await p.relay(exact) == exact
        assert "Shortened" in text(await p.relay(" word" * 501))


async def test_text_structured_content_and_text_resources_share_one_budget(proxy, count_tokens):
    third = " word" * 200
    resource = {"type": "resource", "resource": {"uri": "file:///notes.txt", "text": third + " in a resource"}}
    async with proxy() as p:
        result = await p.relay({"content": [said(third), resource], "structuredContent": {"more": third, "n": 7}})
        id = result["_meta"]["contextengine/result"]["id"]
        assert "in a resource" in text(await p.read(id, query="resource"))
        assert (await p.read(id, select="$.n"))["content"][0]["text"] == "7"
    assert "structuredContent" not in result
    assert [part["type"] for part in result["content"]] == ["text"]
    assert "file:///notes.txt" in text(result)
    assert count_tokens(text(result)) <= 500


async def test_everything_but_the_text_survives_shortening(proxy):
    strange = {"type": "hologram", "text": "kept"}
    content = [IMAGE, {**said(log(500)), "annotations": {"priority": 1}}, AUDIO, strange]
    async with proxy() as p:
        result = await p.relay({"content": content, "isError": True, "_meta": {"theirs": 1}, "vendor": [2]})
    assert (result["isError"], result["_meta"]["theirs"], result["vendor"]) == (True, 1, [2])
    assert [result["content"][index] for index in (0, 2, 3)] == [IMAGE, AUDIO, strange]
    assert result["content"][1]["annotations"] == {"priority": 1}
    assert NEEDLE in result["content"][1]["text"]


async def test_a_question_or_a_task_is_not_a_result_to_shorten(proxy):
    question = {"resultType": "input_required", "requestState": "s" * 9000, "content": [said(log(200))]}
    task = {"task": {"taskId": "t1", "status": "working"}, "structuredContent": orders(200)}
    async with proxy() as p:
        assert await p.relay(question, CallContext(retries_for_input=True)) == question
        assert await p.relay(task) == {**task, "task": {"taskId": "big:t1", "status": "working"}}


@pytest.mark.parametrize("budget", [0, 500])
async def test_output_schema_is_listed_only_while_nothing_is_shortened(proxy, budget):
    whole = {"content": [], "structuredContent": orders(300)}
    async with proxy(result_budget=budget) as p:
        assert (await p.relay(whole) == whole) == (budget == 0)
        assert ("outputSchema" in p.engine.runtime.catalog.inventory.find("big__echo")[0].listed) == (budget == 0)


@pytest.mark.both_stores
async def test_a_result_through_a_door_is_stored_once_and_traced_with_both_sizes(home, proxy, count_tokens):
    traces = []
    async with proxy() as p:
        p.engine.events.subscribe(Trace, traces.append)
        result = await p.engine.call(
            "ce_call", {"name": "big__echo", "arguments": {"result": {"content": [said(log(300))]}}}
        )
        await p.relay("twelve bytes")
        answer = await p.read(stored_ids(home)[0], select="lines:1-2")
    shortened, small, read = [trace for trace in traces if trace.kind == "call"]
    sizes = next(span.attributes for span in shortened.spans if "original_tokens" in span.attributes)
    assert len(stored_ids(home)) == 1
    assert (sizes["original_tokens"], sizes["result_tokens"]) == (count_tokens(log(300)), count_tokens(text(result)))
    assert shortened.tokens == {"results": sizes["result_tokens"]}
    assert [(d["kind"], d["action"]) for d in shortened.decisions] == [("results", "shorten")]
    assert small.tokens == {"results": 3}
    assert read.tokens == {"results": sum(count_tokens(part["text"]) for part in answer["content"])}


async def test_a_built_in_tool_is_held_to_the_budget_too(home, proxy):
    home.scripted("wordy", [], instructions="Mind the gap. " * 500)
    async with proxy() as p:
        await p.engine.runtime.fleet.connect_all()
        assert "Shortened" in text(await p.engine.call("ce_status", {"server": "wordy"}))


@pytest.mark.both_stores
async def test_a_feature_can_take_a_whole_result_and_store_one_of_its_own(proxy):
    async with proxy() as p:
        with whole_results():
            assert text(await p.relay(log(300))) == log(300)
        id = await p.engine.runtime.stack.results.keep(Document("my own\nresult"), Scope())
        assert (await p.read(id, select="lines:2"))["content"][0]["text"] == "result"
        assert "Shortened" in text(await p.relay(log(300)))


async def test_a_small_result_does_not_wait_for_the_vocabulary(proxy, monkeypatch):
    monkeypatch.setattr("contextengine.models.tokens.Tokenizers.load", lambda _: asyncio.Event().wait())
    async with proxy() as p, asyncio.timeout(60):
        assert text(await p.relay("x" * 500)) == "x" * 500


@pytest.mark.both_stores
async def test_only_the_same_role_or_the_owner_of_the_workspace_reads_a_result(proxy):
    async def may_read(id, *scope):
        return not (await p.read(id, CallContext(Scope(*scope)), select="lines:1")).get("isError")

    async with proxy() as p:
        billing = await p.store(log(300), CallContext(Scope("acme", "billing")))
        owners = await p.store(log(300), CallContext(Scope("acme")))
        assert await may_read(billing, "acme", "billing")
        assert await may_read(billing, "acme")
        assert not await may_read(billing, "acme", "support")
        assert not await may_read(billing, "other")
        assert not await may_read(owners, "acme", "billing")


@pytest.mark.both_stores
async def test_results_outlive_the_proxy_and_expire_by_size_and_by_age(home, proxy):
    async with proxy(result_max_bytes=int(len(log(300)) * 2.5)) as p:
        ids = [await p.store(log(300)) for _ in range(3)]
    async with proxy() as p:
        assert stored_ids(home) == ids[1:]
        assert NEEDLE in text(await p.read(ids[1], select="re:ERROR"))
    async with proxy(result_ttl=0.001) as p:
        assert "expired" in text(await p.read(ids[2], select="re:ERROR"))
        await eventually(lambda: not stored_ids(home))


@pytest.mark.both_stores
async def test_a_result_that_cannot_be_stored_says_so_and_evicts_nothing(home, proxy):
    async with proxy(result_max_bytes=30_000) as p:
        earlier = await p.store(log(300))
        result = await p.relay(log(3000))
    assert "not stored" in text(result)
    assert "result_max_bytes" in text(result)
    assert NEEDLE in text(result)
    assert "id" not in result["_meta"]["contextengine/result"]
    assert stored_ids(home) == [earlier]


def test_a_budget_too_small_for_an_id_is_refused(home):
    home.config.write_text(json.dumps({"mcpServers": {}, "contextengine": {"result_budget": 10}}))
    with pytest.raises(ConfigError, match="at least 50"):
        load_config(home.config, data_dir=home.data)

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from contextengine.calls.results.budget import whole_results
from contextengine.calls.results.document import Document
from contextengine.config.loading import load_config
from contextengine.core.context import CallContext
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import compact
from contextengine.core.scope import Scope
from contextengine.core.trace import Trace
from tests.results.samples import NEEDLE, log, orders, people
from tests.support.home import tool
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
    assert f"\n2026-03-01T10:30:00Z {NEEDLE}\n" in text(shortened)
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


@pytest.mark.parametrize(
    ("client", "shortened"),
    [("tests", [False, True, True]), ("claude-code", [False, True, False]), ("gemini-cli", [False, False, True])],
)
async def test_only_what_the_client_will_show_is_counted(home, proxy, client, shortened):
    home.settings["result_budget"] = 500
    fits, long = " word" * 400, " word" * 600
    results = [(fits, {"content": fits}), ("Done.", {"notes": long}), (long, {"count": 600})]
    async with home.raw(name=client) as raw:
        answers = [
            await raw.call("big__echo", result={"content": [said(t)], "structuredContent": s}) for t, s in results
        ]
    assert ["Shortened" in text(answer) for answer in answers] == shortened


async def test_a_servers_budget_wins_over_a_tools_own_limit_which_wins_over_the_general_one(home, proxy, count_tokens):
    marked = {"_meta": {"anthropic/maxResultSizeChars": 30_000}, "outputSchema": {"type": "object"}}
    tools = [{**tool(name), **marked} for name in ("get_log", "get_page", "other")]
    home.scripted("by_tool", tools, entry={"result_budget": {"get_*": 100, "get_page": 0}})
    home.scripted("whole", tools, entry={"result_budget": 200})

    async def tokens(name, lines):
        return count_tokens(text(await p.engine.call(name, {"result": {"content": [said(log(lines))]}})))

    async with proxy() as p:
        assert await tokens("by_tool__get_log", 300) <= 100 < await tokens("whole__other", 300) <= 200
        assert await tokens("by_tool__get_page", 900) == count_tokens(log(900))
        assert await tokens("by_tool__other", 300) == count_tokens(log(300))
        assert await tokens("by_tool__other", 900) <= 500
        listed = [p.engine.runtime.catalog.inventory.find(f"by_tool__get_{name}")[0].listed for name in ("log", "page")]
    assert ["outputSchema" in definition for definition in listed] == [False, True]


def test_a_servers_budget_that_is_too_small_is_refused_with_the_remedy(home):
    home.scripted("shop", [], entry={"result_budget": {"get_*": 10}})
    assert "at least 50 tokens" in home.run("doctor", check=False).stdout


async def test_a_preview_is_smaller_where_the_client_would_show_only_a_note(home, proxy, count_tokens):
    result = {"content": [said(json.dumps(people(300)))]}
    sizes = []
    for client in ("claude-code", "tests"):
        async with home.raw(name=client) as raw:
            sizes.append(count_tokens(text(await raw.call("big__echo", result=result))))
    assert sizes[0] <= 2000 < sizes[1]


async def test_a_preview_shows_what_the_arguments_or_the_latest_route_ask_for(proxy):
    lines = [f"Order {number} was sent to a customer in Leeds." for number in range(3000)]
    result = {"content": [said("\n".join(lines))]}
    async with proxy() as p:
        assert lines[987] not in text(await p.relay(result))
        assert lines[987] in text(await p.engine.call("big__echo", {"result": result, "order": 987}))
        await p.engine.call("ce_route", {"query": "where did order 654 go"})
        assert lines[654] in text(await p.relay(result))


async def test_a_routes_card_gives_the_shape_of_what_the_tool_returns(home, proxy):
    row = {"type": "object", "properties": {"id": {"type": "integer"}, "name": {"type": "string"}}}
    shape = {
        "type": "object",
        "$defs": {"Row": row},
        "properties": {"rows": {"type": "array", "items": {"$ref": "#/$defs/Row"}}},
    }
    home.scripted("shop", [{**tool("list_orders"), "outputSchema": shape}])
    async with proxy() as p:
        await p.engine.runtime.fleet.connect_all()
        assert "Returns: {rows: [{id: integer, name}]}" in text(
            await p.engine.call("ce_route", {"query": "list orders"})
        )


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


async def test_a_result_does_not_wait_for_a_locked_database_and_is_not_stored_later(home, proxy):
    async with proxy() as p:
        earlier = await p.store(log(300))
        with closing(sqlite3.connect(p.engine.runtime.database.path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            shown = await asyncio.gather(*(p.relay(log(300)) for _ in range(3)))
        for result in shown:
            assert all(words in text(result) for words in ("not stored", "busy", NEEDLE))
        await p.engine.runtime.recorder.flush()
        later = await asyncio.gather(*(p.store(log(300)) for _ in range(8)))
    assert sorted(stored_ids(home)) == sorted([earlier, *later])


def test_a_budget_too_small_for_an_id_is_refused(home):
    home.config.write_text(json.dumps({"mcpServers": {}, "contextengine": {"result_budget": 10}}))
    with pytest.raises(ConfigError, match="at least 50"):
        load_config(home.config, data_dir=home.data)

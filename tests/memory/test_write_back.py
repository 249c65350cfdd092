import asyncio
import threading

from contextengine.core.records import Link
from contextengine.core.tools import error_result, result_text, text_result
from tests.memory.helpers import as_role, texts
from tests.support.home import tool
from tests.support.provider import Reply
from tests.support.waiting import eventually


async def test_with_no_model_the_turn_is_kept_as_an_event(memory):
    results = [("crm__get", text_result("plan: pro")), {"name": "time", "content": "noon"}]
    outcome = await memory.process_turn("Which plan?", "Pro.", results, entity="acme")
    assert (outcome.written, outcome.rejected) == (1, 0)
    kept = "User: Which plan?\nAssistant: Pro.\nTool crm__get: plan: pro\nTool time: noon"
    assert texts(await memory.events(entity="acme")) == [kept]


async def test_the_model_extracts_and_what_is_malformed_or_forbidden_is_counted(start, provider):
    policy = {"support": {"keys": ["plan", "contact*"]}}
    memory = (await start(router_model="gpt-5-mini", memory_policy=policy)).memory
    await memory.import_({"records": [{"entity": "acme", "key": "plan", "text": "free", "author": "sales"}]})
    facts = [
        {"key": "plan", "value": "pro", "tool": "crm__get", "entity": "elsewhere"},
        {"key": "contact", "value": "ada of initech", "relations": [["ada", "works at", "initech"]]},
        {"key": "contact", "value": "ada of initech"},
        {"key": "margin", "value": 0.4},
        {"value": "no key"},
    ]
    provider.default = {"facts": facts, "events": [{"text": "Upgraded", "time": "2025-01-02"}, 7]}
    outcome = await memory.process_turn("Hi", "Hello", [("crm__get", "pro")], entity="acme", role="support")

    assert (outcome.written, outcome.unchanged, outcome.rejected) == (3, 1, 3)
    assert all(part in provider.requests[-1].user for part in ('["plan"]', "Hi", "Hello", "crm__get: pro"))
    recalled = (await memory.recall("plan", entity="acme")).text
    assert "from tool crm__get" in recalled
    assert "Conflict: sales said free" in recalled
    assert [link for _, link in await memory.graph(entity="acme")] == [Link("ada", "works at", "initech")]


async def test_a_failing_model_does_not_lose_the_turn(with_model, provider):
    provider.default = "Sorry, no JSON today."
    assert texts(await with_model.memory.process_turn("I moved to Oslo")) == ["User: I moved to Oslo"]


async def test_a_turn_that_may_repeat_a_restricted_record_is_restricted_too(memory):
    await memory.process_turn("Hello", entity="acme", role="sales")
    await memory.remember("40%", key="margin", entity="acme", visibility=["finance"], role="sales")
    await memory.process_turn("The margin?", "40%", entity="acme", role="sales")
    assert texts(await memory.events(entity="acme", role="support")) == ["User: Hello"]
    assert len(await memory.events(entity="acme", role="finance")) == 2

    recalled = (await memory.recall(entity="acme", role="sales")).text
    await memory.process_turn("And the margin of acme?", "40%", role="sales")
    await memory.process_turn("Compare them", "40%", [("ce_recall", recalled)], entity="hooli", role="sales")
    assert await memory.entities(role="support") == {"acme": 1}
    assert await memory.entities(role="finance") == {"acme": 3, "user": 1, "hooli": 1}


async def test_chosen_tools_are_written_back_without_holding_up_the_call(home, start, provider):
    home.scripted("crm", [tool("get_customer"), tool("ping")])
    engine = await start(memory_model="gpt-5-mini", write_back={"crm__get_*": "id"}, result_budget=200)
    provider.default = Reply('{"facts": [{"key": "plan", "value": "pro"}]}', hold=(hold := threading.Event()))
    rows = "".join(f"order {number}\n" for number in range(600))
    await engine.call("crm__ping", {"id": 6})
    await engine.call("crm__get_customer", {"id": 7, "result": error_result("No such customer")})
    shown = await engine.call("crm__get_customer", {"id": 42, "result": text_result(rows)}, as_role("sales"))
    assert result_text(shown).startswith("[Shortened")
    hold.set()
    await engine.memory.settle()

    [asked] = provider.requests
    assert " ".join(rows.split()) in asked.user
    [fact] = await engine.memory.facts(entity="42")
    assert (fact.record.text, fact.record.source, fact.record.visibility) == ("pro", "crm__get_customer", ("sales",))
    assert await engine.memory.entities() == {"42": 1}


async def test_a_cached_answer_a_picture_and_a_tasks_handle_are_not_written_back(home, start):
    home.scripted("crm", [tool("get", read_only=True)], entry={"cache": {"get": 600}})
    engine = await start(write_back={"crm.get": None})
    picture = {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]}
    structured = {"content": [], "structuredContent": {"seats": 5}}
    for result in (text_result("plan: pro"), text_result("plan: pro"), picture, {"task": {"taskId": "1"}}, structured):
        assert not (await engine.call("ce_read", {"name": "crm__get", "arguments": {"result": result}})).get("isError")
    await engine.memory.settle()
    assert texts(await engine.memory.events()) == ["Tool crm__get: plan: pro", 'Tool crm__get: {"seats":5}']


async def test_an_erasure_holds_against_a_write_back_under_way(with_model, provider, start):
    provider.default = Reply('{"facts": [{"key": "plan", "value": "pro"}]}', hold=(hold := threading.Event()))
    memory = with_model.memory
    turns = asyncio.gather(*(memory.process_turn("We are on pro", entity=entity) for entity in ("acme", "hooli")))
    await eventually(lambda: len(provider.requests) == 2)
    await (await start()).memory.erase(entity="acme")
    hold.set()
    assert [(outcome.written, outcome.rejected) for outcome in await turns] == [(0, 1), (1, 0)]
    assert (await memory.process_turn("We are back", entity="acme")).written == 1

import asyncio
import json

import pytest

from contextengine.core.errors import CallRefused
from tests.planning.support import as_role, statuses, step
from tests.support.provider import Provider, Reply
from tests.support.raw import routed, text
from tests.support.waiting import eventually


def about(result):
    return result["_meta"]["contextengine/plan"]


def states(plan):
    return {id: outcome.status for id, outcome in plan.outcomes.items()}


@pytest.fixture
def model(shops, monkeypatch):
    with Provider() as provider:
        provider.use(monkeypatch)
        shops.home.settings["plan_model"] = "gpt-5-mini"
        yield provider


@pytest.mark.both_stores
@pytest.mark.real_process
async def test_a_plan_outlives_a_kill_and_repeats_no_write_unasked(shops, home):
    steps = [
        step("price", data={"euros": 12}),
        step("order", "a__put", sku="first"),
        step("slow", "a__put", _after="order", wait_for=str(shops.gate)),
        step("last", _after="slow", text="costs ${price.euros}"),
    ]
    criteria = [{"output": "price.euros", "max": 20}, "The customer is happy"]
    async with home.raw() as client:
        assert "ce_plan" in routed(await client.call("ce_route", query="make a plan with acceptance criteria"))
        made = await client.call("ce_plan", goal="Order a kettle", steps=steps, criteria=criteria)
        id = about(made)["id"]
        assert about(made)["status"] == "ready" and shops.called == []
        client.begin("tools/call", {"name": "ce_plan", "arguments": {"id": id, "run": True}})
        await eventually(lambda: len(shops.called) == 3)
        assert "running in another call" in text(await client.call("ce_plan", id=id, run=True))
        client.process.kill()
    shops.gate.touch()
    async with home.raw() as client:
        assert f"{id} v1, waiting: Order a kettle" in text(await client.call("ce_plan"))
        resumed = await client.call("ce_plan", id=id, run=True)
        assert about(resumed)["waiting"] == ["slow"] and "is not repeated unasked" in text(resumed)
        finished = await client.call("ce_plan", id=id, done=["slow"])
        assert about(finished)["status"] == "done" and finished["content"][1]["text"] == "costs 12"
        assert [verdict["status"] for verdict in about(finished)["criteria"]] == ["met", "not checked"]
        await client.call("ce_plan", id=id, run=True)
        recalled = text(await client.call("ce_recall", query="kettle"))
    assert recalled.count("done, 4 of 4 steps finished") == 1 and "The customer is happy: not checked" in recalled
    assert sorted(shops.called) == ["a__get", "a__get", "a__put", "a__put"]


async def test_without_a_model_steps_are_validated_and_tools_suggested(shops):
    refused = {
        "form a cycle": {"steps": [step("x", _after="x")]},
        "no tool named `a__gte`": {"steps": [step("x", "a__gte")]},
        "needs the user's approval": {"steps": [step("x", _fallback="a__pay")]},
        "needs the argument(s) words": {"steps": [step("x", "a__find")]},
        "unknown constraint `size`": {"steps": [step("x", sku="${constraints.size}")]},
        "Criterion 1 refers to the unknown step `y`": {"steps": [step("x")], "criteria": [{"output": "y"}]},
        "regular expression is not valid": {"steps": [step("x")], "criteria": [{"output": "x", "matches": "("}]},
        "a criterion is a text": {"criteria": [{"equals": 3}]},
        "cannot be read as JSON": {"steps": '[{"id": '},
        "needs a `tool`": {"steps": [{"id": "x"}]},
    }
    async with shops.engine() as engine:
        for cause, given in refused.items():
            result = await engine.call("ce_plan", {"goal": "Buy", **given})
            assert result["isError"] and cause in text(result) and "No plan was made" in text(result)
        assert await engine.plans().recent() == []
        assert "Tools for the goal:\na__put" in text(await engine.call("ce_plan", {"goal": "Place an order"}))

        draft = await engine.call("ce_plan", {"goal": "Buy", "steps": ["look up the price"], "run": True})
        assert about(draft)["status"] == "draft" and "Tools for step1:\na__get" in text(draft) and not shops.called
        id, steps = about(draft)["id"], [{"id": "step1", "tool": "a__get"}, step("more", "a__plain")]
        ran = await engine.call("ce_plan", {"id": id, "steps": steps, "run": True})
        assert statuses(ran) == {"step1": "ok", "more": "ok"} and about(ran)["version"] == 2
        assert about(await engine.call("ce_plan", {"id": id, "steps": steps}))["version"] == 2
        first = json.loads(text(await engine.call("ce_plan", {"id": id, "version": 1})))
    assert first == {"version": 1, "goal": "Buy", "steps": [{"id": "step1", "description": "look up the price"}]}


async def test_a_changed_constraint_makes_its_steps_stale_and_theirs_in_turn(shops):
    steps = [
        step("price", text="size ${constraints.size}"),
        step("order", "a__put", sku="${price}"),
        step("baked", sku="red", _constraints=["colour"]),
        step("apart"),
    ]
    async with shops.engine() as engine:
        plans = engine.plans()
        id = (await plans.create("Buy", steps=steps, constraints={"size": 1, "colour": "red"})).id
        await plans.run(id)
        plan = await plans.revise(id, constraints={"size": 2})
        assert states(plan) == {"price": "stale", "order": "stale", "baked": "ok", "apart": "ok"}
        assert plan.notes == ["order may have written already, and the next run does so again."]
        assert (await plans.run(id)).status == "done" and len(shops.called) == 6
        plan = await plans.revise(id, constraints={"colour": "blue"})
        assert states(plan)["baked"] == "stale" and "Check the arguments of baked" in plan.notes[0]
        with pytest.raises(CallRefused, match=r"unknown constraint `size`.*unchanged"):
            await plans.revise(id, constraints={"size": None})

        listed = await plans.create("Buy", steps=[step("x", _constraints="c2"), step("y")], constraints=["new", "red"])
        listed = await plans.revise(listed.id, constraints=["blue", "new"])
    assert listed.spec.constraints == {"c1": "new", "c2": "blue"} and states(listed) == {"x": "stale", "y": "pending"}
    assert shops.arguments("put") == [{"sku": "size 1"}, {"sku": "size 2"}]


async def test_a_failed_step_gets_its_fallback_or_a_like_tool_and_a_new_write_waits(shops):
    shops.add("b")
    spare = {"tool": "b__put", "arguments": {"sku": "${item}"}}
    steps = [
        step("first", "a__plain"),
        step("price", sku="fails at a"),
        step("order", "a__put", _for_each=["p", "fails at a"], sku="${item}", _after="price", _fallback=spare),
    ]
    async with shops.engine() as engine:
        ran = await engine.call("ce_plan", {"goal": "Buy", "steps": steps, "run": True})
        assert "price failed, so b__get replaces a__get" in text(ran) and "b__put" not in shops.called
        id = about(ran)["id"]
        assert about(await engine.call("ce_plan", {"id": id, "run": True}))["waiting"] == ["order"]
        assert about(await engine.call("ce_plan", {"id": id, "approve": "order"}))["status"] == "done"
    assert sorted(shops.called) == ["a__get", "a__plain", "a__put", "a__put", "b__get", "b__put"]
    assert shops.journal[-1]["arguments"] == {"sku": "fails at a"}


async def test_criteria_are_checked_one_by_one(shops):
    expected = [
        ({"output": "x.n", "equals": 3}, "met"),
        ({"output": "x.n", "min": 1, "max": "${constraints.most}"}, "not met"),
        ({"output": "x.rows", "min": 2, "contains": 'say "b"'}, "met"),
        ({"output": "x.rows", "lacks": "a"}, "not met"),
        ({"output": "x.none"}, "not met"),
        ({"output": "x.gone"}, "not met"),
        ({"output": "x.rows[0]", "min": 1}, "not met"),
        ({"output": "y", "matches": r"^\d{2}$", "equals": 42, "min": 42}, "met"),
        ({"output": "bad"}, "not met"),
        ("It reads well", "not checked"),
    ]
    steps = [
        step("x", data={"n": 3, "rows": ["a", 'say "b"'], "none": []}),
        step("y", text="42"),
        step("bad", fail="a"),
    ]
    async with shops.engine() as engine:
        plans = engine.plans()
        made = await plans.create("Count", steps=steps, constraints={"most": 2}, criteria=[c for c, _ in expected])
        plan = await plans.run(made.id)
        assert [verdict.status for verdict in plan.verdicts] == [status for _, status in expected]
        assert plan.verdicts[1].reason == "it should be at most 2, and is 3"
        await plans.revise(plan.id, remove=["bad"], criteria=[expected[1][0]])
        assert (await plans.run(plan.id)).status == "failed" and len(shops.called) == 3


async def test_a_plan_is_its_roles_alone_until_it_is_handed_over(shops):
    sales, support = as_role("sales"), as_role("support")
    async with shops.engine() as engine:
        plans, by_sales, by_support = engine.plans(), engine.plans(role="sales"), engine.plans(role="support")
        await engine.memory.remember("The margin is thin", visibility=["sales"])
        steps = [step("ask", "ce_recall", query="margin"), step("order", "a__put"), step("check", flaky=1)]
        id = (await by_sales.create("Reorder", steps=steps)).id
        assert "thin" in (await by_sales.run(id)).outputs["ask"]
        assert "There is no plan" in text(await engine.call("ce_plan", {"id": id}, support))
        assert await by_support.recent() == []

        assert "now holds it" in text(await engine.call("ce_plan", {"id": id, "to": "support"}, sales))
        assert id in (await engine.memory.recall(role="support")).text and await by_sales.recent() == []
        plan = await plans.run(id)  # by the owner, yet in the holder's role
        assert plan.status == "done" and "margin" not in str((await by_support.get(id)).outputs)
        assert shops.called.count("a__put") == 1

        quoting = await by_sales.create("Quote", steps=[steps[0], step("copy", text="${ask}")])
        await by_sales.run(quoting.id)
        with pytest.raises(CallRefused, match="which `support` may not read"):
            await by_sales.hand_over(quoting.id, "support")


async def test_under_ce_read_a_plan_only_reads(shops):
    shops.add("b")

    async def read(**arguments):
        return await engine.call("ce_read", {"name": "ce_plan", "arguments": arguments})

    async with shops.engine() as engine:
        ran = await read(goal="Buy", steps=[step("price"), step("order", "a__put")], run=True)
        assert statuses(ran) == {"price": "ok", "order": "failed"} and about(ran)["version"] == 1
        for change in ({"discard": True}, {"to": "sales"}, {"done": ["order"]}, {"goal": "Sell"}):
            assert "Use ce_call" in text(await read(id=about(ran)["id"], **change))
        assert await engine.memory.entities() == {}
    assert shops.called == ["a__get"]


@pytest.mark.both_stores
async def test_plans_are_erased_discarded_and_expire(shops, home):
    async with shops.engine() as engine:
        plans = engine.plans()
        await plans.create("Its own", entity="Zoë Quist")
        told = await plans.create(
            "Told of her", steps=[step("x", sku="${constraints.a} Quist")], constraints={"a": "Zoë"}
        )
        await plans.run(told.id)
        steps = [step("slow", wait_for=str(shops.gate)), step("write", "a__put", _after="slow")]
        running = asyncio.create_task(plans.run((await plans.create("Call Zoë Quist", steps=steps)).id))
        other, spare = await plans.create("Another"), await plans.create("Spare")
        await eventually(lambda: len(shops.called) == 2)
        await engine.memory.erase(entity="Zoë Quist")
        shops.gate.touch()
        with pytest.raises(CallRefused, match="was erased"):
            await running
        await engine.call("ce_plan", {"id": spare.id, "discard": True})
        assert [plan["id"] for plan in await plans.recent()] == [other.id] and "a__put" not in shops.called
    assert not any(b"Quist" in file.read_bytes() for file in home.data.glob("*.db*"))
    async with shops.engine(plan_ttl=1) as engine, asyncio.timeout(60):
        while await engine.plans().recent():
            await asyncio.sleep(0.1)


async def test_a_model_drafts_from_routed_tools_and_memory_revises_the_rest_and_judges(shops, model):
    first = [step("order", "a__put", sku="${constraints.size}"), step("price", fail="a", _after="order")]
    model.script(
        {"steps": [step("x", "a__invented")]},
        {"constraints": {"size": "XL", "colour": "red"}, "criteria": ["It is cheap", "It is soon"], "steps": first},
        {"steps": [step("order", "a__put", sku="again"), step("price", text="9"), step("send", "a__set")]},
        {"verdicts": [{"criterion": 1, "met": False, "reason": "9 is much"}, {"criterion": 2, "met": None}]},
    )
    async with shops.engine() as engine:
        plans = engine.plans()
        liked = (await engine.memory.remember("Every product we order has to be red")).record
        plan = await plans.create("Place an order for a product", constraints={"size": "S"})
        asked, corrected = model.requests
        assert "a__put" in asked.user and "has to be red" in asked.user and "a__pay" not in asked.user
        assert "no tool named `a__invented`" in corrected.user
        assert plan.spec.constraints == {"size": "S", "colour": "red"} and shops.called == []

        plan = await plans.run(plan.id)
        assert "a is busy" in model.requests[2].user and plan.waiting == ["send"] and plan.outputs["price"] == "9"
        plan = await plans.run(plan.id, approve=["send"])
        assert [(v.status, v.by) for v in plan.verdicts] == [("not met", "model"), ("not checked", None)]
        assert shops.arguments("put") == [{"sku": "S"}]

        await engine.memory.erase(id=liked.id)
        assert await plans.recent() == [] and await engine.memory.entities() == {}


async def test_revisions_are_bounded_and_a_model_that_fails_loses_nothing(shops, model):
    model.default = lambda request: {"steps": [step("x", fail="a", attempt=len(model.requests))]}
    async with shops.engine() as engine:
        plans = engine.plans()
        plan = await plans.run((await plans.create("Look", steps=[step("x", fail="a")])).id)
        assert (plan.status, plan.spec.version, len(shops.called)) == ("failed", 3, 3)

        model.script({"steps": [step("x", sku="blue", _constraints="colour")]})
        baked = [step("x", sku="red", _constraints="colour")]
        plan = await plans.create("Look", steps=baked, constraints={"colour": "red"})
        assert (await plans.revise(plan.id, constraints={"colour": "blue"})).spec.steps[0].arguments == {"sku": "blue"}

        model.default = Reply("No.", status=400)
        result = await engine.call("ce_plan", {"goal": "Look up the price"})
    assert about(result)["status"] == "draft" and "were not taken" in text(result) and "a__get" in text(result)


async def test_a_step_in_words_may_start_with_a_bracket_and_a_finished_plan_is_not_told_to_run_again(shops):
    async with shops.engine() as engine:
        plan = await engine.plans().create("Buy", steps=["[1] Look up the price"])
        assert plan.spec.steps[0].description == "[1] Look up the price"
        spec = {"goal": "Buy", "steps": [step("price")], "criteria": [{"output": "price", "equals": 1}], "run": True}
        result = await engine.call("ce_plan", spec)
    assert result["isError"] and "Every step has finished." in result["content"][0]["text"]

import pytest

from contextengine.core.errors import InputError
from contextengine.core.trace import Trace
from contextengine.models.prices import price
from tests.planning.support import step
from tests.support.provider import Provider


@pytest.fixture
def documented(shops, home):
    (home.path / "docs").mkdir()
    (home.path / "docs/orders.md").write_text("# Orders\nAn order for a kettle takes the code K7.")
    home.settings["corpora"] = {"docs": {"path": str(home.path / "docs")}}
    return shops


async def test_handle_spars_recalls_retrieves_plans_runs_and_remembers_under_one_trace(documented, monkeypatch):
    traces = []
    with Provider() as provider:
        provider.use(monkeypatch)
        provider.script({"steps": [step("order", "a__put", text="K7 is ordered")], "criteria": [{"output": "order"}]})
        async with documented.engine(plan_model="gpt-5-mini") as engine:
            await engine.library.index()
            await engine.memory.remember("Her kettle has to be red", entity="ada")
            engine.events.subscribe(Trace, traces.append)
            handled = await engine.handle("Place an order for a kettle", entity_id="ada", role="sales")
            recalled = await engine.memory.recall("kettle order", entity="ada", role="sales")
    [asked], [trace] = provider.requests, [trace for trace in traces if trace.kind != "server"]
    assert "has to be red" in asked.user and "code K7" in asked.user
    assert handled.plan.status == "done" and documented.called == ["a__put"]
    assert all(words in str(handled) for words in ("has to be red", "code K7", "order: K7 is ordered"))
    assert "1 of 1 steps finished" in recalled.text and "K7 is ordered" in recalled.text
    names = [span.name for span in trace.spans]
    assert names.index("ce_route") < names.index("ce_spar") < names.index("ce_plan") < names.index("a__put")
    assert (trace.id, trace.scope.role) == (handled.trace_id, "sales")
    assert handled.cost_usd == trace.root.attributes["cost_usd"] == price("gpt-5-mini", 100, 20) > 0


async def test_without_a_model_handle_follows_the_intent_and_runs_the_callers_steps(documented):
    async with documented.engine() as engine:
        await engine.library.index()
        await engine.handle("Remember that the kettle is for Ada")
        asked = await engine.handle("Do you remember whom the kettle is for?")
        assert (asked.intents, asked.passages, asked.plan, asked.cost_usd) == (["memory"], "", None, 0)
        assert "for Ada" in asked.recalled.text
        assert "K7" in (await engine.handle("What do the docs say on an order?")).passages
        assert "a__put" in (unplanned := await engine.handle("Place an order")).tools and unplanned.plan is None

        steps = [step("price", text="9"), step("order", "a__put")]
        looked = await engine.handle("Buy one", steps=steps, read_only=True)
        assert looked.plan.outputs == {"price": "9"} and not looked.remembered.records

        await engine.memory.remember("red", key="colour", role="sales")
        await engine.memory.remember("blue", key="colour", role="billing")
        disputed = await engine.handle("Buy one in the right colour", steps=steps)
        assert disputed.plan.status == "ready" and "in conflict" in disputed.plan.notes[0]
        with pytest.raises(InputError, match="`request` is a text"):
            await engine.handle(" ")
    assert documented.called == ["a__get"]


async def test_a_turn_spars_before_its_answer_and_nothing_runs_as_the_owner_by_omission(shops):
    call = {"type": "tool_use", "id": "call_1", "name": "a__get", "input": {"text": "It costs 120 euros"}}
    async with shops.engine(budget=20_000) as engine:
        first = await engine.assemble("What is the price of a kettle?", role="sales", memory="Postage is 15 euros")
        assert (await first.spar()).next_call["name"] == "ce_route"
        result = await first.execute(call)
        assert (await first.spar("120 euros, and 15 for postage.", evidence=[result.evidence])).ready

        history = [
            {"role": "user", "content": "What is the price of a kettle?"},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result.to_anthropic()]},
        ]
        second = await engine.assemble(history=history, role="sales")
        assert (await second.spar("It is 120 euros.")).ready
        assert "evidence or output: 210." in str(await second.spar({"role": "assistant", "content": "210 euros."}))

        for forgetful in (engine.pipeline([step("x")]), engine.script("1"), engine.handle("Buy"), engine.spar("Why?")):
            with pytest.raises(InputError, match="would run as the owner"):
                await forgetful
        with pytest.raises(InputError, match="would run as the owner"):
            engine.plans()
        assert (await engine.script("await call('a__get', text='hi')", role="sales")).value == "hi"

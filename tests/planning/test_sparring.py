from datetime import timedelta

from contextengine import ContextEngine
from contextengine.core.records import now
from tests.planning.support import step
from tests.support.provider import Provider
from tests.support.raw import text


def kinds(spar):
    return [(finding.kind, finding.place) for finding in spar.findings]


async def test_sparring_through_the_proxy_leads_to_the_calls_that_settle_it(shops, home):
    async def spar(**arguments):
        result = await client.call("ce_read", name="ce_spar", arguments={"question": "Price of a kettle?", **arguments})
        return result["_meta"]["contextengine/spar"], text(result)

    async with home.raw() as client:
        found, said = await spar()
        assert said.startswith("Learn more first.") and "speaks of: price, kettle" in said
        route = found["findings"][0]["next_call"]
        assert "a__get" in text(await client.call(route["name"], **route["arguments"]))

        await client.call("ce_plan", goal="Find the kettle's price", steps=[step("price", text="1200.50 EUR")])
        [finding] = (await spar())[0]["findings"]
        assert finding["text"] == "These steps have not run: price. (Its goal: Find the kettle's price)"
        await client.call("ce_plan", **(run := finding["next_call"]["arguments"]))
        found, said = await spar(draft="1. It costs 1,200.5.", plan=run["id"])
        assert found["ready"] and said.startswith("Answer now") and "No model challenged" in said
        assert "evidence or output: 1300." in (await spar(draft="It costs 1300.", plan=run["id"]))[1]


async def test_it_names_what_is_contradictory_or_stale_in_memory(shops):
    async with shops.engine() as engine:
        remember, spar = engine.memory.remember, engine.spar
        await remember("Lisbon", key="office city")
        await remember("Porto", key="office city")
        await remember("gold", key="support tier", role="sales")
        await remember("silver", key="support tier", role="billing", visibility=["billing"])
        await remember("SPRING", key="discount code", expires=now() - timedelta(days=1))

        assert (await spar("Which city is the office in?", draft="Porto, no longer Lisbon.")).ready
        outdated = await spar("Which city is the office in?", draft="It is in Lisbon.")
        assert kinds(outdated) == [("contradictory", "memory")] and "is now Porto" in str(outdated)
        disputed = await spar("What is the support tier?")
        assert "sales said gold" in str(disputed) and "billing said silver" in str(disputed)
        assert "gold" in text(await engine.call(**disputed.next_call))
        assert (await spar("What is the support tier?", role="sales")).ready
        assert kinds(await spar("What is the discount code?"))[0] == ("stale", "memory")


async def test_it_names_lost_evidence_stale_steps_and_unmet_criteria(shops):
    async with shops.engine(result_budget=100) as engine:
        plans, spar = engine.plans(), engine.spar
        long = await engine.call("a__get", {"text": "row\n" * 500 + "total 7431"})
        id = long["_meta"]["contextengine/result"]["id"]
        assert (await spar("The total?", draft="7431", evidence=[id])).ready
        assert kinds(await spar("The total?", role="sales", evidence=[id, "some"])) == [("stale", "evidence")]

        steps, criteria = [step("x", text="${constraints.size}")], [{"output": "x", "equals": "L"}]
        plan = await plans.run(
            (await plans.create("Fit", steps=steps, constraints={"size": "S"}, criteria=criteria)).id
        )
        assert kinds(await spar("Does it fit?")) == [("contradictory", "the plan")]
        await plans.revise(plan.id, constraints={"size": "L"})
        assert kinds(await spar("Does it fit?")) == [("stale", "the plan")]


async def test_a_model_challenges_the_draft(shops, monkeypatch):
    with Provider({"objections": [{"text": "Nothing says so.", "lookup": "delivery time"}]}) as provider:
        provider.use(monkeypatch)
        async with shops.engine(plan_model="gpt-5-mini") as engine:
            spar = await engine.spar("When?", draft="Tomorrow.", evidence=["It is in stock."])
    assert "It is in stock." in provider.requests[0].user and kinds(spar) == [("challenged", "the draft")]
    assert spar.next_call == {"name": "ce_route", "arguments": {"query": "delivery time"}}


async def test_a_question_goes_to_a_search_tool_only_if_it_opts_in_and_then_without_secrets(shops, home):
    (home.path / "refunds.md").write_text("A refund takes 14 days.")
    live = {"tool": "a__find", "query_argument": "words"}
    async with shops.engine(corpora={"docs": {"path": "refunds.md"}, "web": live}) as engine:
        await engine.library.index()
        assert (await engine.spar("Refund days?", "14")).ready
    assert shops.called == []

    secret = "sk-" + "a1" * 20
    async with shops.engine(corpora={"web": live | {"assemble": True}}, memory=False) as engine:
        await engine.handle(f"What do the docs say of {secret}")
    assert shops.arguments("find") == [{"words": "What do the docs say of [redacted]"}]


async def test_with_no_model_it_says_that_a_drafts_meaning_was_not_checked(home):
    async with ContextEngine(cache_dir=home.data, **home.settings) as engine:
        spar = await engine.spar(
            "What will the bank do?", "It will raise rates.", evidence=["The bank will cut rates."]
        )
    assert spar.unchecked and "was not checked" in str(spar) and "stand in no evidence: raise" in str(spar)

from tests.support.raw import routed, text


async def test_a_route_tells_the_intent_and_offers_its_tools_beside_the_downstream_ones(shops, home):
    (home.path / "docs").mkdir()
    (home.path / "docs/returns.md").write_text("# Returns\nA kettle can be returned within 30 days.")
    home.settings["corpora"] = {"docs": {"path": str(home.path / "docs")}}
    for name in "bcd":
        shops.add(name)
    cases = {
        "Look up the price of a product": {},
        "What did we decide about the price of this product?": {"memory": "ce_recall"},
        "Remember that I order every product in red": {"memory": "ce_remember"},
        "What does our handbook say on the price of a product?": {"documents": "ce_search"},
        "Do you remember the product? See the docs, and make a plan to order it": {
            "memory": "ce_recall",
            "documents": "ce_search",
            "plan": "ce_plan",
        },
    }
    async with home.raw() as client:
        for query, expected in cases.items():
            route = await client.call("ce_route", query=query, limit=4)
            assert route["_meta"]["contextengine/intent"] == list(expected)
            names = routed(route)
            assert len(names) == 4 and {*expected.values()} <= {*names} and any("__" in name for name in names)

        route = await client.call("ce_route", query="Find the price, then order the product, then pay", limit=3)
        assert "Built in for this request: plan (ce_plan)." in text(route)
        assert all("__" in name for name in routed(route))
        assert "ce_recall" in routed(await client.call("ce_route", query="Where did we leave off?"))


async def test_a_built_in_that_is_asked_for_comes_before_tools_that_hardly_fit(shops):
    async with shops.engine() as engine:
        route = await engine.call("ce_route", {"query": "Keep in mind that my neighbour's parrot has a price"})
    assert "No tool clearly matches" in text(route)
    assert routed(route)[0] == "ce_remember" and any("__" in name for name in routed(route))


async def test_a_tool_that_is_off_is_not_offered(shops):
    async with shops.engine(memory=False) as engine:
        route = await engine.call("ce_route", {"query": "Do you remember what the docs say on the price?"})
    assert route["_meta"]["contextengine/intent"] == [] and "ce_recall" not in text(route)

"""What `tools/list` holds, and when a client is told that it changed."""

import json

import pytest

from contextengine.core.payloads import compact
from tests.support.home import tool
from tests.support.raw import routed, text

CHANGED = "notifications/tools/list_changed"
LISTED = {"ce_route", "ce_read", "ce_call", "ce_result", "ce_remember", "ce_recall", "ce_handoff", "ce_erase"}
FRUIT = ["apple", "banana", "cherry", "damson"]


@pytest.fixture(autouse=True)
def orchard(home):
    tools = [tool(name, f"Pick a ripe {name}.") for name in [*FRUIT, "pinned", "risky", "secret"]]
    home.scripted("farm", tools, entry={"pin": ["pinned"], "ask": ["risky"], "deny": ["secret"]})


async def downstream(client):
    return [name.removeprefix("farm__") for name in await client.tool_names() if name.startswith("farm__")]


async def test_routed_lists_the_latest_route_and_announces_only_changes(home):
    async with home.raw() as client:
        assert client.greeting["capabilities"]["tools"] == {"listChanged": True}
        assert set(await client.tool_names()) == LISTED | {"farm__pinned", "farm__risky"}

        async def route(query, **more):
            await client.call("ce_route", query=query, **more)
            return (await downstream(client))[2:], len(client.notified(CHANGED))

        assert await route("banana") == (["banana"], 1)
        assert await route("banana") == (["banana"], 1)
        assert await route("apple banana") == (["banana", "apple"], 2)
        assert await route("cherry", keep=True) == (["banana", "apple", "cherry"], 3)
        assert await route("damson") == (["damson"], 4)
        assert json.loads(text(await client.call("farm__apple")))["tool"] == "apple"


async def test_keep_evicts_the_oldest_once_the_definitions_outgrow_the_budget(home, count_tokens):
    home.scripted("farm", [tool(name, f"Pick a {name}. " + "It is ripe. " * 20) for name in FRUIT])
    home.settings["route_budget"] = 250
    async with home.raw() as client:
        for name in FRUIT:
            await client.call("ce_route", query=name, keep=True)
        subset = [listed for listed in await client.tools() if listed["name"].startswith("farm__")]

    assert [listed["name"] for listed in subset] == ["farm__cherry", "farm__damson"]
    assert count_tokens(compact(subset)) <= 250


@pytest.mark.parametrize(
    ("flags", "options"),
    [(["--exposure", "stable"], {}), ([], {"era": "stateless"}), ([], {"name": "claude-ai"})],
    ids=["asked for", "stateless protocol", "client that mishandles changes"],
)
async def test_stable_never_changes_its_list(home, flags, options):
    async with home.raw(*flags, **options) as client:
        before = await client.tools()
        assert routed(await client.call("ce_route", query="banana")) == ["farm__banana"]
        await client.call("farm__banana")

        assert json.dumps(await client.tools()) == json.dumps(before)
        assert await downstream(client) == ["pinned", "risky"]
        assert client.notified(CHANGED) == []


async def test_all_lists_every_permitted_tool_in_the_dotted_spelling_when_asked(home):
    home.settings |= {"exposure": "all", "separator": "."}
    async with home.raw() as client:
        names = await client.tool_names()
        assert [name for name in names if name.startswith("farm")] == [f"farm.{n}" for n in [*FRUIT, "pinned", "risky"]]
        assert {"ce.route", "ce.call", "ce.status"} <= set(names)
        assert routed(await client.call("ce.route", query="cherry")) == ["farm.cherry"]
        assert not (await client.call("ce_call", name="farm__cherry")).get("isError")


async def test_the_listed_tools_stay_within_1400_tokens_and_say_what_is_behind_them(home, count_tokens):
    async def listed():
        home.run("catalog")
        async with home.raw() as client:
            own = [listed for listed in await client.tools() if listed["name"] in LISTED]
        assert count_tokens(compact(own)) <= 1400
        assert len(own[0]["description"].encode()) <= 2048
        assert own[0]["_meta"] == {"anthropic/alwaysLoad": True}
        return own[0]["description"]

    few = await listed()
    assert "apple, banana" in few
    assert "secret" not in few

    for number in range(12):
        tools = [tool(f"operation_{number}_{index}") for index in range(40)]
        home.scripted(f"depot{number}", tools, instructions="Stores and ships crates of fruit to the shops in town.")
    many = await listed()
    assert "depot11: Stores and ships" in many
    assert "operation_" not in many

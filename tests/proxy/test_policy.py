"""The per-server lists hold by every spelling and through every door."""

import json

import pytest

from tests.support.home import tool
from tests.support.raw import routed, text


@pytest.fixture
async def engine(home, engine_of):
    tools = [tool("look", read_only=True), *map(tool, ["list_rows", "write", "commit", "drop_table", "unlisted"])]
    lists = {
        "allow": ["l*", "write", "commit", "drop_*"],
        "deny": ["drop_*"],
        "ask": ["commit"],
        "read_only": ["list_*"],
    }
    home.scripted("db", tools, entry=lists)
    async with engine_of() as engine:
        yield engine


async def calls_so_far(engine):
    return json.loads(text(await engine.call("db__look")))["calls"] - 1


@pytest.mark.parametrize("original", ["drop_table", "unlisted"])
async def test_what_is_not_allowed_is_neither_routed_nor_callable(engine, original):
    for name in (f"db__{original}", f"db.{original}", original):
        for door, arguments in ((name, {}), ("ce_call", {"name": name}), ("ce_read", {"name": name})):
            result = await engine.call(door, arguments)
            assert result["isError"]
            assert original not in text(result).partition("Nearest")[2]
        assert f"db__{original}" not in routed(await engine.call("ce_route", {"query": name}))
    assert await calls_so_far(engine) == 0


async def test_an_ask_tool_runs_only_under_its_own_name(engine):
    nested = {"name": "ce_call", "arguments": {"name": "db__commit"}}
    for arguments in ({"name": "db__commit"}, {"name": "db.commit"}, nested, {"name": "ce_erase_memory"}):
        refusal = await engine.call("ce_call", arguments)
        assert refusal["isError"]
        assert "its own name" in text(refusal)
    assert await calls_so_far(engine) == 0
    assert json.loads(text(await engine.call("db__commit")))["tool"] == "commit"


async def test_ce_read_runs_only_what_is_marked_or_configured_read_only(engine):
    refusal = await engine.call("ce_read", {"name": "db__write"})
    smuggled = await engine.call("ce_read", {"name": "ce_call", "arguments": {"name": "db__write"}})

    assert refusal["isError"]
    assert "ce_call" in text(refusal)
    assert '"read_only"' in text(refusal)
    assert smuggled["isError"]
    assert await calls_so_far(engine) == 0
    for name in ("db__look", "db__list_rows"):
        assert "isError" not in await engine.call("ce_read", {"name": name})


async def test_ce_read_goes_by_the_live_definition_not_the_cached_one(home, engine_of):
    home.scripted("db", [tool("look", read_only=True)])
    async with engine_of() as engine:
        await engine.warm_up()
    home.scripted("db", [tool("look")])
    async with engine_of() as engine:
        assert "not marked read-only" in text(await engine.call("ce_read", {"name": "db__look"}))
        assert await calls_so_far(engine) == 0

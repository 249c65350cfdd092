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


async def test_a_rule_that_restricts_applies_in_any_case_and_one_that_permits_does_not(home, engine_of):
    lists = {"deny": ["GO", "drop_*"], "ask": ["Commit"], "read_only": ["WRITE"]}
    home.scripted("db", list(map(tool, ["go", "Drop_table", "commit", "write", "wipe"])), entry=lists)
    home.settings |= {"role": "intern", "roles": {"intern": {"tools": {"deny": ["DB__WIPE"]}}}}
    async with engine_of() as engine:
        for name in ("db__go", "db__Drop_table", "db__wipe"):
            assert "There is no tool" in text(await engine.call(name))
        assert "its own name" in text(await engine.call("ce_call", {"name": "db__commit"}))
        assert "not marked read-only" in text(await engine.call("ce_read", {"name": "db__write"}))
        assert "WRITE" not in text(await engine.call("ce_status"))  # a role with rules is not told of the config


async def test_a_rule_that_names_no_tool_is_reported_by_catalog_status_and_the_log(home):
    home.scripted("db", [tool("go"), tool("look")], entry={"deny": ["GO", "db__drop_*"], "cache": {"lok": 5}})
    reports = [
        '"deny" names "db__drop_*", which is none of its tools.',
        '"cache" names "lok", which is none of its tools.',
    ]
    assert home.json("catalog")["servers"][0]["problems"] == reports
    async with home.raw() as client:
        await client.call("db__look")
        assert " ".join(reports) in text(await client.call("ce_status"))
    assert home.log.read_text().count("which is none of its tools") == len(reports)


async def test_a_file_with_no_servers_has_its_keys_named(home):
    home.config.write_text(json.dumps({"theme": "dark", "tool_hosts": {}, "contextengine": home.settings}))
    keys = 'the keys "theme", "tool_hosts", "contextengine"'
    for command in ("catalog", "doctor"):
        assert keys in " ".join(home.run(command, save=False).stdout.split())
    async with home.raw(save=False) as client:
        assert keys in text(await client.call("ce_status"))

"""A call that is nearly right either works or says exactly how to mend it."""

import json

import pytest

from contextengine.core.errors import RpcError
from tests.support.home import tool
from tests.support.raw import routed, text

SEARCH = tool("search_issues", required=["query"], query="string", page="integer")


@pytest.fixture
async def engine(home, engine_of):
    home.scripted("tracker", [SEARCH, tool("close_issue")])
    async with engine_of() as engine:
        yield engine


def failure(message):
    return {"content": [{"type": "text", "text": message}], "isError": True}


async def test_arguments_may_come_as_json_text(engine):
    wanted = {"query": "crash"}
    door = {"name": "tracker__search_issues", "arguments": json.dumps(wanted)}
    for name, arguments in (
        ("tracker__search_issues", json.dumps(wanted)),
        ("ce_call", door),
        ("ce.call", json.dumps(door)),
    ):
        assert json.loads(text(await engine.call(name, arguments)))["arguments"] == wanted


@pytest.mark.parametrize(
    ("arguments", "cause"), [("{query: ", "not JSON"), ("[1]", "not an object"), ("[" * 5000, "JSON")]
)
async def test_arguments_that_are_no_object_get_the_cause_and_the_schema(engine, arguments, cause):
    result = await engine.call("ce_call", {"name": "tracker__search_issues", "arguments": arguments})
    assert result["isError"]
    assert cause in text(result)
    assert '"required":["query"]' in text(result)


async def test_a_misspelt_name_gets_the_nearest_first(engine):
    for name in ("tracker__serch_issues", "traker.search_issues", "search_issues", "mcp__ce__tracker__search_issues"):
        result = await engine.call("ce_call", {"name": name})
        assert result["isError"]
        assert "Nearest: tracker__search_issues" in text(result)


async def test_a_rejection_for_the_arguments_gains_the_schema(engine):
    as_result = await engine.call("tracker__search_issues", {"page": "two", "result": failure("No good.")})
    as_error = await engine.call("tracker__search_issues", {"error": {"code": -32602, "message": "No good."}})
    own_tool = await engine.call("ce_route", {"querry": "x"})

    for result in (as_result, as_error):
        assert result["isError"]
        assert result["content"][0]["text"] == "No good."
        assert json.dumps(SEARCH["inputSchema"], separators=(",", ":")) in text(result)
    assert 'did you mean "query"' in text(own_tool)
    assert '"properties"' in text(own_tool)


async def test_any_other_failure_arrives_unchanged(engine):
    assert await engine.call("tracker__search_issues", {"query": "x", "result": failure("Down.")}) == failure("Down.")
    with pytest.raises(RpcError) as raised:
        await engine.call("tracker__close_issue", {"error": {"code": -32050, "message": "Busy.", "data": [1]}})
    assert (raised.value.code, raised.value.message, raised.value.data) == (-32050, "Busy.", [1])


async def test_half_an_emoji_is_mended_in_a_query_and_kept_in_what_is_passed_on(engine):
    assert routed(await engine.call("ce_route", {"query": "search issues \ud83d"}))[0] == "tracker__search_issues"
    passed = await engine.call("ce_call", {"name": "tracker__search_issues", "arguments": '{"query": "\ud83d"}'})
    assert json.loads(text(passed))["arguments"] == {"query": "\ud83d"}


async def test_half_an_emoji_in_a_listing_does_not_break_a_strict_client(home):
    tools = [tool("jot", "Jot a note \ud83d"), tool("cut\ud83d")]
    home.scripted("notes", tools, instructions="Be brief \ud83d", entry={"pin": ["*"]})
    async with home.client() as client:
        assert "notes__jot" in [listed.name for listed in (await client.list_tools()).tools]
        assert "Be brief ?" in text(await client.call_tool("ce_route", {"query": "jot a note"}))
        assert "skipped cut?" in text(await client.call_tool("ce_status", {}))


async def test_arguments_beside_the_name_are_told_where_they_belong(engine):
    result = await engine.call("ce_call", {"name": "tracker__search_issues", "query": "crash"})
    assert result["isError"]
    assert 'not query. Put the tool\'s own in "arguments"' in text(result)


async def test_status_takes_a_blank_server_for_none_and_counts_permitted_tools(home, engine_of):
    home.scripted("tracker", [SEARCH, tool("close_issue")], entry={"deny": ["close_*"]})
    async with engine_of() as engine:
        await engine.warm_up()
        assert text(await engine.call("ce_status", {"server": ""})) == "tracker: ready, 1 tools."

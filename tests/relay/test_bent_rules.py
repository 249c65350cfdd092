"""Servers that bend the protocol's rules, or change behind the proxy's back."""

import json
import math

import pytest

from tests.relay.support import act, add, engine_of, failure, remote, report
from tests.support.raw import text
from tests.support.waiting import eventually

shares_the_proxies = pytest.mark.asyncio(loop_scope="session")


async def tools_of(client):
    return {tool["name"]: tool for tool in (await client.request("tools/list"))["tools"]}


@shares_the_proxies
async def test_an_argument_that_only_looks_like_a_changed_uri_arrives_as_it_was(client):
    arguments = {"word": "mcp-stateless+hello", "unshared": "mcp-stateless+note://stateless"}
    assert (await act(client, "stateless", **arguments))["params"]["arguments"] == arguments


@shares_the_proxies
async def test_numbers_that_json_lacks_reach_a_client_as_null(client):
    result = '{"content": [], "structuredContent": {"range": [-Infinity, NaN, 1e999, 1.5], "name": "NaN"}}'
    answer = f'{{"jsonrpc": "2.0", "id": <id>, "result": {result}}}\n'
    relayed = await client.call("handshake__act", print=answer)
    assert relayed["structuredContent"] == {"range": [None, None, None, 1.5], "name": "NaN"}


async def test_numbers_that_json_lacks_are_left_out_of_a_schema(home):
    size = {"type": "number", "minimum": 0, "maximum": math.inf, "examples": [1, math.nan]}
    add(home, "odd", tools=[{"name": "scale", "inputSchema": {"properties": {"size": size}}}], entry={"pin": ["*"]})
    async with home.raw() as client:
        schema = (await tools_of(client))["odd__scale"]["inputSchema"]
        assert schema["properties"]["size"] == {"type": "number", "minimum": 0, "examples": [1]}
        assert (await act(client, "odd", most=math.inf))["params"]["arguments"] == {"most": None}


async def test_an_answer_is_found_among_other_text_on_its_line(home):
    add(home, "chatty")
    answer = {"jsonrpc": "2.0", "id": "<id>", "result": {"content": [{"type": "text", "text": "mine"}]}}
    logged = json.dumps({**answer, "result": {"action": "accept"}})
    async with engine_of(home) as engine:
        for printed in ("working... ", "\r50% {", '{"level": "info"}', f"the client said {logged}\n"):
            assert report(await engine.call("chatty__act", {"print": printed}))["label"] == "chatty"
        assert text(await engine.call("chatty__act", {"print": f"{json.dumps(answer)} done\n", "hang": 1})) == "mine"


@pytest.mark.parametrize(
    ("printed", "hint"),
    [
        ('{"jsonrpc": "2.0", "id": <id>, "result": {}}', "ends with no line break"),
        ('working... {"jsonrpc": "2.0", "id": "q", "method": "roots/list"}\n', "logs belong on stderr"),
    ],
)
async def test_a_timeout_names_the_output_that_may_have_caused_it(home, printed, hint):
    add(home, "chatty", entry={"call_timeout": 0.5})
    async with engine_of(home) as engine:
        assert hint in failure(await engine.call("chatty__act", {"print": printed, "hang": True}))


async def test_an_older_server_can_replace_one_that_was_cached_as_stateless(home):
    for era in ("stateless", "handshake"):
        add(home, "swapped", era=era, fault="ignores discovery")
        async with engine_of(home) as engine:
            assert report(await engine.call("swapped__act", {}))["calls"] == 1


async def test_a_list_is_read_again_once_it_has_outlived_its_ttl(home):
    lifetimes = {"zero": 0, "brief": 200, "lasting": 3_600_000}
    for name, ttl in lifetimes.items():
        add(home, name, era="stateless", ttl=ttl, entry={"pin": ["*"]})
    async with home.raw() as client:
        for name in lifetimes:
            await act(client, name, add_quietly=[{"name": "new"}])

        async def renewed():
            return {"zero__new", "brief__new"} <= (await tools_of(client)).keys()

        await eventually(renewed, 20)
        assert "lasting__new" not in await tools_of(client)


async def test_a_stopped_servers_expired_list_is_read_again(home):
    add(home, "brief", era="stateless", ttl=1, entry={"pin": ["*"]})
    async with home.raw() as client:
        await act(client, "brief")
    add(home, "brief", era="stateless", ttl=1, entry={"pin": ["*"]}, tools=[{"name": "new"}])
    async with home.raw() as client:

        async def renewed():
            return "brief__new" in await tools_of(client)

        await eventually(renewed, 20)


async def test_a_remote_tool_with_an_invalid_header_mark_is_skipped_and_reported(home):
    marks = {"sound": ("string", "Region"), "spaced": ("string", "My Region"), "inexact": ("number", "Region")}
    tools = [
        {"name": name, "inputSchema": {"properties": {"region": {"type": kind, "x-mcp-header": header}}}}
        for name, (kind, header) in marks.items()
    ]
    with remote(home, "far", "json", era="stateless", tools=tools):
        async with engine_of(home) as engine:
            await engine.runtime.fleet.connect_all()
            server = engine.runtime.fleet.get("far")
            assert [tool.name for tool in server.list()] == ["act", "job", "sound"]
            assert ["x-mcp-header" in problem for problem in server.status().problems] == [True, True]

import gzip
import json

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from starlette.responses import Response

from contextengine.core.names import qualify
from tests.servers.remote import Remote
from tests.support.home import CLIENT_MODES


async def test_a_bare_url_of_any_kind_works_and_every_request_has_the_headers(remote, connect):
    crm = await connect(remote.url, headers={"X-Team": "blue\n"})
    assert await crm.ok(text="héllo") == "héllo"
    assert {seen.headers["x-team"] for seen in remote.seen} == {"blue"}


async def test_a_server_without_oauth_leaves_no_token_file(protected, home, connect):
    protected.authority = None
    await (await connect(protected.url)).ok()
    assert not (home.data / "oauth").exists()


async def test_a_ten_megabyte_result_arrives_whole(remote, home, connect):
    home.settings["result_budget"] = 0
    crm = await connect(remote.url)
    assert await crm.ok(text="0123456789", times=1_000_000) == "0123456789" * 1_000_000


@pytest.mark.parametrize("kind", ["stateless"])
async def test_the_routing_headers_carry_a_renamed_tools_own_name(remote, connect):
    crm = await connect(remote.url)
    name = qualify("crm", "sales.report")
    assert await crm.ok(name, region="Zürich") == "sales in Zürich"
    assert await crm.ok(name, region="west") == "sales in west"
    headers = remote.calls[-1].headers
    assert [headers[f"mcp-{key}"] for key in ("method", "name", "param-region")] == [
        "tools/call",
        "sales.report",
        "west",
    ]


async def test_the_callers_token_never_goes_downstream(home):
    async with Remote("stateless") as bare, Remote() as keyed:
        home.servers = {"bare": {"url": bare.url}, "keyed": {"url": keyed.url, "headers": {"Authorization": "Own 1"}}}
        credentials = {"Authorization": "Bearer callers-own", "Cookie": "id=callers-own"}
        async with home.http() as base, httpx2.AsyncClient(headers=credentials, timeout=60) as http:
            for mode in CLIENT_MODES.values():
                async with Client(streamable_http_client(f"{base}/mcp", http_client=http), mode=mode) as client:
                    for server in home.servers:
                        assert (await client.call_tool(f"{server}__echo", {"text": "hi"})).content[0].text == "hi"
    assert "callers-own" not in repr(bare.seen + keyed.seen)
    assert {seen.headers.get("authorization") for seen in bare.seen} == {None}
    assert {seen.headers.get("authorization") for seen in keyed.seen} == {"Own 1"}


@pytest.mark.parametrize("kind", ["handshake"])
@pytest.mark.parametrize(
    ("media_type", "frame"), [("application/json", "%s"), ("text/event-stream", "data: %s\r\n\r\n")]
)
async def test_half_an_emoji_does_not_lose_a_compressed_answer(remote, connect, media_type, frame):
    def answer(seen):
        result = {"content": [{"type": "text", "text": "😀 \\ud83d \ud83d"}]}
        body = frame % json.dumps({"jsonrpc": "2.0", "id": seen.message.get("id"), "result": result})
        return seen.tool and Response(gzip.compress(body.encode()), 200, {"Content-Encoding": "gzip"}, media_type)

    crm = await connect(remote.url)
    remote.front = answer
    assert await crm.ok() == "😀 \\ud83d \ud83d"


async def test_half_an_emoji_in_an_argument_arrives_as_sent(remote, connect):
    crm = await connect(remote.url)
    remote.faults = [Response(status_code=413)]
    assert "HTTP 413" in await crm.error(text="cut \ud83d")
    assert remote.calls[0].message["params"]["arguments"] == {"text": "cut \ud83d"}

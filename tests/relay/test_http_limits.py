"""What HTTP clients may hold on to, and which web pages may be clients."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2

from tests.relay.support import HttpClient, act, add, gone
from tests.support.waiting import eventually
from tests.teams.support import Client, add_tokens, serving

PAGE = "https://app.example"


@asynccontextmanager
async def connected(url, sent):
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx2.URL(url).port)
    try:
        writer.write(sent)
        yield reader, writer
    finally:
        writer.transport.abort()


def head(path, length):
    return f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {length}\r\n\r\n".encode()


def test_the_least_recently_used_session_of_the_caller_with_the_most_makes_room(home):
    home.settings["max_sessions"] = 4
    careful, careless = add_tokens(home, "acme/dev", "globex/dev")
    with serving(home) as served:
        other = Client(served.url, careful).shake_hands()
        first, second, third = (Client(served.url, careless).shake_hands() for _ in range(3))
        assert first.status() == 200
        fourth = Client(served.url, careless).shake_hands()
        assert [each.status() for each in (other, first, second, third, fourth)] == [200, 200, 404, 200, 200]


async def test_sessions_in_use_are_kept_and_an_ended_one_takes_its_server_with_it(home):
    home.settings["max_sessions"] = 2
    add(home, "own", entry={"isolation": "connection"})
    async with home.http() as url, HttpClient.connect(url, sse=True) as legacy, HttpClient.connect(url) as client:
        pid = (await act(client, "own"))["pid"]
        refused = await legacy.http.get(f"{url}/sse")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
        assert '"max_sessions"' in refused.json()["error"]["message"]
        client._posts["stream"].cancel()

        async def admitted():
            async with legacy.http.stream("GET", f"{url}/sse") as response:
                return response.status_code == 200

        await eventually(admitted, 20)
        await gone(pid)
        assert await legacy.request("ping") == {}


async def test_what_is_abandoned_ends_after_its_timeout_and_what_is_in_use_does_not(home):
    home.settings |= {"request_timeout": 1, "session_timeout": 1}
    add(home, "own", entry={"isolation": "connection"})
    async with home.http() as url, HttpClient.connect(url) as staying, HttpClient.connect(url) as leaving:
        pid = (await act(leaving, "own"))["pid"]
        leaving._posts["stream"].cancel()
        _, slow_call = staying.begin("tools/call", {"name": "own__act", "arguments": {"wait": "the end"}})

        async def last_words(sent):
            async with connected(url, sent) as (reader, _):
                return await asyncio.wait_for(reader.read(), 20)

        pipelined = b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n" + head("/mcp", 9) + b"{"
        halves = (b"", b"POST /mcp HT", head("/mcp", 9) + b"{", head("/v1/assemble", 9), pipelined)
        silent, half_a_line, *bodies = await asyncio.gather(*map(last_words, halves))
        assert silent == half_a_line == b""
        assert all(b"HTTP/1.1 408" in said and b'"request_timeout"' in said for said in bodies), bodies
        await gone(pid)
        await act(staying, "own", open="the end")
        assert not (await slow_call).get("isError")
    assert "Traceback" not in home.log.read_text()


async def test_unfinished_bodies_are_limited_together(home):
    home.settings["request_timeout"] = 600
    async with home.http() as url, AsyncExitStack() as stack:
        readers = []
        for mebibytes in (60, 50, 50, 50, 50):
            reader, writer = await stack.enter_async_context(connected(url, head("/mcp", 2**26)))
            writer.write(bytes(mebibytes * 2**20))
            await writer.drain()
            readers.append(reader)
        assert b"over the limit of 256 MiB" in await asyncio.wait_for(readers[0].read(), 20)
        async with HttpClient.connect(url) as client:
            assert await client.request("ping") == {}


def test_only_a_page_of_an_allowed_origin_may_call_and_read_the_answers(home):
    home.settings["allowed_origins"] = [PAGE]
    [token] = add_tokens(home, "acme/dev")
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization, mcp-param-a"}
    with serving(home) as served, httpx2.Client(base_url=served.url, trust_env=False) as http:
        for path in ("/mcp", "/messages/", "/v1/assemble"):
            preflight = http.options(path, headers={"Origin": PAGE, **asks})
            assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (200, PAGE)
            assert preflight.headers["access-control-allow-headers"] == "authorization, mcp-param-a"

        def listing(token, origin):
            request = Client(served.url, token).prepared("tools/list")
            return http.request(**{**request, "headers": {**request["headers"], "Origin": origin}})

        for response, status in ((listing(token, PAGE), 200), (listing(None, PAGE), 401)):
            assert (response.status_code, response.headers["access-control-allow-origin"]) == (status, PAGE)
            assert {"Mcp-Session-Id", "WWW-Authenticate"} < set(
                response.headers["access-control-expose-headers"].split(", ")
            )
        for origin in ("https://other.example", "http://localhost:3000", "null"):
            preflight = http.options("/mcp", headers={"Origin": origin, **asks})
            assert (preflight.status_code, '"allowed_origins"' in preflight.text) == (403, True)
            assert "access-control-allow-origin" not in listing(token, origin).headers

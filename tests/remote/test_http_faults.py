import asyncio

import pytest
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response, StreamingResponse

from contextengine.core.payloads import MAX_MESSAGE_BYTES
from contextengine.core.tools import result_text
from tests.support.waiting import eventually

NOT_REPEATED = "may have had an effect, so it was not repeated"
handshake_only = pytest.mark.parametrize("kind", ["handshake"])


def rpc_error(status, code, message):
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}, status)


async def test_after_a_restart_the_next_call_runs_once(remote, connect):
    crm = await connect(remote.url)
    await crm.ok(text="before")
    await remote.stop()
    await remote.start()
    assert await crm.ok(text="after") == "after"
    assert remote.ran == ["before", "after"]


@handshake_only
async def test_after_a_restart_parallel_calls_each_run_once(remote, connect):
    crm = await connect(remote.url)
    await remote.stop()
    await remote.start()
    texts = list("abcdefgh")
    assert await asyncio.gather(*(crm.ok(text=text) for text in texts)) == texts
    assert sorted(remote.ran) == texts


@handshake_only
@pytest.mark.parametrize("words", ["Bad Request: No valid session ID provided", "Bad Request: Server not initialized"])
async def test_a_forgotten_connection_is_recognised_in_a_400(remote, connect, words):
    crm = await connect(remote.url)
    remote.faults = [rpc_error(400, -32000, words)]
    assert await crm.ok(text="once") == "once"
    assert remote.ran == ["once"]


@pytest.mark.parametrize("kind", ["handshake", "sse"])
@pytest.mark.parametrize("headers", [{}, {"Authorization": "Token opensesame"}])
async def test_a_401_for_an_old_session_gets_a_new_handshake(remote, connect, headers):
    crm = await connect(remote.url, headers=headers)
    for text in ("first", "second"):
        remote.faults = [Response(status_code=401)]
        assert await crm.ok(text=text) == text
    assert remote.ran == ["first", "second"]


@handshake_only
@pytest.mark.parametrize("refused", ["initialize", "tools/list", "tools/call"])
async def test_a_401_for_the_new_session_too_needs_a_login(remote, connect, refused):
    crm = await connect(remote.url)
    remote.front = lambda seen: (
        Response(status_code=401) if seen.message.get("method") in (refused, "tools/call") else None
    )
    assert "needs a login" in await crm.error()
    assert crm.status.state == "needs login"


@pytest.mark.parametrize("kind", ["stateless"])
async def test_an_older_server_can_take_a_stateless_ones_place(remote, connect):
    crm = await connect(remote.url)
    remote.kind = "handshake"
    remote.faults = [rpc_error(400, -32600, "Bad Request: Missing session ID")]
    assert await crm.ok(text="once") == "once"
    assert "mcp-session-id" in remote.calls[-1].headers


@handshake_only
@pytest.mark.parametrize("form", [b"\xef\xbb\xbf%s", b"\xef\xbb\xbfdata: %s\n\n", b"data: \xef\xbb\xbf%s\n\n"])
async def test_an_answer_survives_a_byte_order_mark_and_a_bad_byte(remote, connect, form):
    def answer(seen):
        result = b'{"content":[{"type":"text","text":"caf\xe9 \xef\xbb\xbf\xc3\xa9"}]}'
        body = b'{"jsonrpc":"2.0","id":%d,"result":%s}' % (seen.message["id"], result)
        return Response(form % body, media_type="text/event-stream" if b"data" in form else "application/json")

    crm = await connect(remote.url)
    remote.front = lambda seen: seen.tool and answer(seen)
    assert await crm.ok() == "caf\ufffd \ufeff\xe9"


@handshake_only
@pytest.mark.parametrize(("body", "what"), [('{"jsonrpc": "2.0", ', "JSON"), ('{"jsonrpc": "2.0"}', "JSON-RPC")])
async def test_an_unreadable_answer_is_described_in_a_sentence(remote, connect, body, what):
    crm = await connect(remote.url)
    remote.faults = [Response(body, media_type="application/json")]
    assert f"Server `crm` answered with a message that is not valid {what}.\n" in await crm.error()


@handshake_only
async def test_a_tools_own_error_about_a_session_is_relayed_and_not_resent(remote, connect):
    crm = await connect(remote.url)
    remote.faults = [rpc_error(400, -32602, "Invalid session: no such therapy session")]
    assert "therapy" in result_text(await crm.engine.call("crm__echo", {}))
    assert len(remote.calls) == 1


@pytest.mark.parametrize("kind", ["handshake", "sse"])
async def test_only_the_refused_call_is_resent_and_not_one_that_is_running(remote, connect):
    crm = await connect(remote.url)
    running = asyncio.create_task(crm.error("crm__wait"))
    await eventually(lambda: remote.ran)
    remote.faults = [Response(status_code=404)]
    assert await crm.ok(text="resent") == "resent"
    assert NOT_REPEATED in await running
    assert remote.ran == ["wait", "resent"]


async def test_an_http_error_fails_only_its_own_call_and_is_not_repeated(remote, connect):
    crm = await connect(remote.url, headers={"Authorization": "Token opensesame"})
    running = asyncio.create_task(crm.ok("crm__wait"))
    await eventually(lambda: remote.ran)
    remote.faults = [
        Response(status_code=429, headers={"Retry-After": "7"}),
        PlainTextResponse("no database for opensesame", 500),
        HTMLResponse("<h1>Bad gateway</h1>", 502),
        PlainTextResponse("admins only", 403),
    ]
    assert "HTTP 429 Too Many Requests. It may answer again in 7 s.\nNothing ran." in await crm.error()
    failed = await crm.error()
    assert "HTTP 500 Internal Server Error (no database for [redacted])" in failed
    assert NOT_REPEATED in failed
    assert "HTTP 502 Bad Gateway." in await crm.error()
    assert "HTTP 403 Forbidden (admins only)" in await crm.error()
    remote.release.set()
    assert await running == "released"
    assert (len(remote.calls), crm.status.state) == (5, "ready")


async def test_a_refused_connection_says_that_nothing_ran_and_the_server_can_come_back(remote, connect):
    crm = await connect(remote.url)
    await remote.stop()
    error = await crm.error()
    assert "could not be reached" in error
    assert "Nothing ran" in error
    await remote.start()
    assert await crm.ok(text="back") == "back"


async def test_a_connection_cut_mid_call_is_reported_and_the_call_is_not_repeated(remote, connect):
    crm = await connect(remote.url)
    running = asyncio.create_task(crm.error("crm__wait"))
    await eventually(lambda: remote.ran)
    remote.cut_connections()
    assert NOT_REPEATED in await running
    await crm.ok(text="next")
    assert remote.ran == ["wait", "next"]


@handshake_only
@pytest.mark.parametrize("status", [404, 401])
async def test_a_call_whose_stream_cannot_be_resumed_is_not_repeated(remote, connect, status):
    crm = await connect(remote.url)
    remote.faults = [Response("id: 1\nretry: 1\ndata:\n\n", media_type="text/event-stream")]
    remote.front = lambda seen: Response(status_code=status) if "last-event-id" in seen.headers else None
    assert NOT_REPEATED in await crm.error()
    assert len(remote.calls) == 1


@handshake_only
@pytest.mark.parametrize("media_type", ["application/json", "text/event-stream"])
async def test_an_answer_that_never_ends_is_refused_at_the_size_limit(remote, connect, media_type):
    async def endless():
        yield b"data: "
        while True:
            yield b"x" * 2**20
            await asyncio.sleep(0)

    crm = await connect(remote.url)
    remote.faults = [StreamingResponse(endless(), media_type=media_type)]
    error = await crm.error()
    assert "over the limit of 64 MiB" in error
    assert NOT_REPEATED in error
    assert await crm.ok(text="next") == "next"


@pytest.mark.parametrize("kind", ["sse"])
async def test_an_answer_over_the_limit_on_the_legacy_stream_is_refused(remote, connect):
    crm = await connect(remote.url)
    assert "over the limit of 64 MiB" in await crm.error(text="x", times=MAX_MESSAGE_BYTES)
    assert await crm.ok(text="next") == "next"


@handshake_only
@pytest.mark.parametrize("transport", [None, "sse"])
@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (HTMLResponse("<html>Welcome</html>"), 'a web page instead of MCP; check that its "url"'),
        (HTMLResponse("<html>Gone</html>", 404), 'HTTP 404 Not Found; check that its "url"'),
        (JSONResponse({"hello": "world"}), 'instead of MCP; check that its "url"'),
        (Response(status_code=302, headers={"Location": "http://127.0.0.1:1/signin?key=hidden"}), "/signin"),
        (Response(status_code=503), "HTTP 503"),
    ],
)
async def test_a_wrong_url_says_what_was_there(remote, connect, caplog, transport, response, cause):
    remote.front = lambda seen: response
    crm = await connect(f"{remote.url}?key=hidden", type=transport)
    error = await crm.error()
    assert cause in error
    assert "hidden" not in error
    assert not [record for record in caplog.records if record.exc_info and record.name.startswith("mcp.client")]


@handshake_only
async def test_a_servers_refusal_to_connect_is_quoted(remote, connect):
    remote.front = lambda seen: rpc_error(200, -32000, "This workspace is suspended")
    assert "This workspace is suspended" in await (await connect(remote.url)).error()


@handshake_only
async def test_a_header_that_cannot_be_sent_is_named_without_its_value(remote, connect):
    error = await (await connect(remote.url, headers={"X-Team": "“blue”"})).error()
    assert "'X-Team' header; fix the header" in error
    assert "blue" not in error


async def test_a_url_that_cannot_be_parsed_says_so(connect):
    assert '"url"' in await (await connect("http://127.0.0.1:port/mcp")).error()

"""A client gets only what its own revision of the protocol can parse, and may send what that revision allows."""

import json
import secrets

import httpx2
import pytest

from tests.relay.support import ELICIT, KEY, SAMPLE, HttpClient, act, add, answer, report
from tests.support.raw import RemoteError
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="session")

AUDIO = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
LINK = {"type": "resource_link", "uri": "file:///a.txt", "name": "a", "annotations": {"priority": 1}}
LINK_AS_TEXT = {"type": "text", "text": "Resource file:///a.txt (a)", "annotations": {"priority": 1}}
VISIT = {"mode": "url", "message": "Log in", "url": "https://example.com/login"}
OPEN_URL = {"method": "elicitation/create", "params": VISIT}
VISIT_FIRST = {"code": -32042, "message": "Not yet.", "data": {"elicitations": [{**VISIT, "elicitationId": "e1"}]}}
OPENS_URLS = {"elicitation": {"form": {}, "url": {}}, "sampling": {}}


def left_out(kind, version):
    return {"type": "text", "text": f"[Left out: {kind} content, which this client's MCP {version} cannot carry]"}


def call(id, **todo):
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "own__act", "arguments": todo}}


def ping(id):
    return {"jsonrpc": "2.0", "id": id, "method": "ping"}


async def as_the_client_gets(client, question, server="stateless"):
    client._answers[question["method"]] = lambda params: {"action": "accept", "got": params}
    return (await act(client, server, ask=question))["answer"]["got"]


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("2024-11-05", [left_out("audio", "2024-11-05"), LINK_AS_TEXT, left_out("hologram", "2024-11-05")]),
        ("2025-03-26", [AUDIO, LINK_AS_TEXT, left_out("hologram", "2025-03-26")]),
        ("2025-06-18", [AUDIO, LINK, {"type": "hologram"}]),
    ],
)
@pytest.mark.parametrize("sse", [False, True])
async def test_content_of_a_later_revision_arrives_as_text(url, sse, version, expected):
    async with HttpClient.connect(url, sse=sse, version=version) as client:
        result = await client.call("handshake__act", result={"content": [AUDIO, LINK, {"type": "hologram"}]})
        assert (client.greeting["protocolVersion"], result["content"]) == (version, expected)
        assert "tasks" not in client.greeting["capabilities"]
        assert ("completions" in client.greeting["capabilities"]) == (version != "2024-11-05")


async def test_another_replica_knows_a_sessions_revision(url, home):
    home.settings["exposure"] = "stable"
    add(home, "own")
    async with home.http() as other:
        for version, expected in (("2025-03-26", LINK_AS_TEXT), ("2025-06-18", LINK)):
            async with HttpClient.connect(url, version=version) as client:
                client._url = f"{other}/mcp"
                assert (await client.call("own__act", result={"content": [LINK]}))["content"] == [expected]
                client._url = f"{url}/mcp"


async def test_an_old_client_gets_a_prompts_links_and_structured_content_as_text(url):
    async with HttpClient.connect(url, version="2025-03-26") as client:
        messages = (await client.request("prompts/get", {"name": "handshake__greet"}))["messages"]
        assert [message["content"]["type"] for message in messages] == ["text", "text", "text", "resource"]
        result = await client.call("stateless__act", result={"structuredContent": {"sum": 3}})
        assert result["content"] == [{"type": "text", "text": '{"sum":3}'}]


@pytest.mark.parametrize("value", [[], 0, False, "", [1]])
async def test_a_handshake_clients_structured_content_is_always_an_object(stdio_clients, value):
    result = await stdio_clients["handshake"].call("stateless__act", result={"content": [], "structuredContent": value})
    assert result["structuredContent"] == {"result": value}


async def test_questions_are_put_in_an_old_clients_terms(url):
    said = {"type": "text", "text": "Hear this"}
    sample = {**SAMPLE, "params": {"messages": [{"role": "user", "content": [said, AUDIO]}], "maxTokens": 5}}
    async with HttpClient.connect(url, version="2024-11-05") as client:
        messages = (await as_the_client_gets(client, sample))["messages"]
        assert messages == [{"role": "user", "content": block} for block in (said, left_out("audio", "2024-11-05"))]
    fields = {"size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}]}, "extras": {"type": "array"}}

    def form(*required):
        return {**ELICIT, "params": {"message": "?", "requestedSchema": {"properties": fields, "required": required}}}

    async with HttpClient.connect(url, version="2025-06-18") as client:
        schema = (await as_the_client_gets(client, form()))["requestedSchema"]
        assert schema["properties"] == {"size": {"type": "string", "enum": ["s"], "enumNames": ["Small"]}}
        assert "no multiple choice" in (await act(client, "own", ask=form("extras")))["answer"]["refused"]
        assert "cannot open a URL" in (await act(client, "own", ask=OPEN_URL))["answer"]["refused"]


async def test_a_url_elicitation_reaches_a_handshake_client_with_an_id(url):
    async with HttpClient.connect(url, capabilities=OPENS_URLS) as client:
        first, second = [await as_the_client_gets(client, OPEN_URL) for _ in range(2)]
        assert first.pop("elicitationId") != second.pop("elicitationId")
        assert first == VISIT
        named = {**VISIT, "elicitationId": "the server's"}
        assert await as_the_client_gets(client, {**OPEN_URL, "params": named}, "own") == named


@pytest.mark.parametrize(("code", "stateless_code"), [(-32002, -32602), (-32042, -32603), (-32050, -32603)])
async def test_only_a_handshake_client_gets_a_retired_or_reserved_code(client, code, stateless_code):
    with pytest.raises(RemoteError) as raised:
        await client.call("handshake__act", error={**VISIT_FIRST, "code": code})
    assert raised.value.code == (stateless_code if client.era == "stateless" else code)
    assert raised.value.data == VISIT_FIRST["data"]
    assert (VISIT["url"] in raised.value.message) == (client.era == "stateless" and code == -32042)


async def test_a_stateless_client_is_asked_to_open_the_url_that_a_server_requires(stdio_clients):
    client, meta = stdio_clients["stateless"], {KEY + "clientCapabilities": OPENS_URLS}

    async def reply(params, asked, action):
        responses = {key: {"action": action} for key in asked["inputRequests"]}
        again = {**params, "inputResponses": responses, "requestState": asked["requestState"]}
        return await client.request("tools/call", again)

    gate = secrets.token_hex(4)
    params = {"name": "handshake__act", "arguments": {"error": VISIT_FIRST, "until": gate}, "_meta": meta}
    asked = await client.request("tools/call", params)
    assert list(asked["inputRequests"].values()) == [OPEN_URL]
    with pytest.raises(RemoteError, match="Not yet"):
        await reply(params, asked, "decline")
    too_soon = await reply(params, await client.request("tools/call", params), "accept")
    await act(client, "handshake", open=gate)
    assert report(await reply(params, too_soon, "accept"))["label"] == "handshake"


async def test_a_batch_on_stdio_is_answered_with_one_array(home):
    add(home, "own")
    async with home.raw(version="2025-03-26") as client:
        notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "d"}}
        mixed = [call("a", result={"content": [LINK]}), notice, ping("b"), {"jsonrpc": "2.0", "id": "c"}]
        for batch in ([notice], [*mixed, call("d", wait="for ever"), cancel]):
            client.process.stdin.write(json.dumps(batch).encode() + b"\n")
        [answers] = await eventually(lambda: client.strays, 20)
    assert {each["id"]: each.get("result", "refused") for each in answers} == {
        "a": {"content": [LINK_AS_TEXT]},
        "b": {},
        "c": "refused",
    }


@pytest.mark.parametrize("sse", [False, True])
async def test_a_posted_batch_runs_at_once_and_its_questions_get_through(url, sse):
    async with HttpClient.connect(url, sse=sse, version="2025-03-26") as client:
        batch = [call("a", wait="b ran"), call("b", open="b ran", ask=SAMPLE), call("c", size=1_100_000), ping("d")]
        client.post([*batch, {"jsonrpc": "2.0", "method": "notifications/initialized"}])
        await eventually(lambda: len(client.strays) == len(batch), 20)
    results = {each["id"]: each["result"] for each in client.strays}
    assert (sorted(results), report(results["b"])["answer"]) == (list("abcd"), answer("tests", SAMPLE))


async def test_a_posted_batch_gets_the_status_that_its_messages_call_for(url):
    notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    async with HttpClient.connect(url, version="2025-03-26") as client, httpx2.AsyncClient(trust_env=False) as http:

        async def post(batch, **headers):
            return await http.post(f"{url}/mcp", json=batch, headers=client._headers | headers)

        assert (await post([notice, notice])).status_code == 202
        assert (await post([ping(1), ping(2)], **{"mcp-session-id": "unknown"})).status_code == 404
        partly = await post([ping(1), {"id": 2}])
        assert (partly.status_code, partly.text.count('"result"'), partly.text.count('"error"')) == (200, 1, 1)
        for response, cause in [
            (await post([]), "1 to 100"),
            (await post([notice] * 101), "1 to 100"),
            (await post([ping(1), ping(1)]), "the same id"),
            (await post([{**ping(1), "method": "initialize"}]), "posted alone"),
            (await post([ping(1)], **{"mcp-protocol-version": "2025-06-18"}), "from MCP 2025-06-18 on"),
        ]:
            assert response.status_code == 400
            assert cause in response.json()["error"]["message"]

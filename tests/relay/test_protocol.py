"""Each era of client with each era of server, on every transport."""

import asyncio
import secrets

import pytest
from mcp import Client

from tests.relay.support import ELICIT, KEY, META_TOOLS, ROOTS, SAMPLE, act, answer, failure, report, until_reported
from tests.support.home import CLIENT_MODES
from tests.support.raw import RemoteError, routed, text
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="session")

ODD_RESULT = {
    "content": [
        {"type": "text", "text": "half \ud83d, whole 😀, other half \ude00, spelt \\ud83d", "unknown": None},
        {"type": "hologram", "frames": [1, None, {"a": None}]},
        {"type": "image", "data": "AAAA", "mimeType": "image/png", "annotations": {"priority": 0.5}},
    ],
    "structuredContent": {"nothing": None, "large": 2**70, "\ud800": "key"},
    "isError": False,
    "_meta": {"vendor/key": None},
    "unknown": {"field": None},
}


def doors(era):
    return pytest.mark.parametrize("client", [door for door in META_TOOLS if door.endswith(era)], indirect=True)


def without_envelope(result):
    meta = {key: value for key, value in result["_meta"].items() if key != KEY + "serverInfo"}
    return {**{key: value for key, value in result.items() if key != "resultType"}, "_meta": meta}


async def listen(client, **wanted):
    """Returns the function that ends it."""
    if client.era == "handshake":
        for uri in wanted.get("resourceSubscriptions", ()):
            await client.request("resources/subscribe", {"uri": uri})
        return lambda: [
            client.begin("resources/unsubscribe", {"uri": u}) for u in wanted.get("resourceSubscriptions", ())
        ]
    request_id, _ = client.begin("subscriptions/listen", {"notifications": wanted})
    await client.notification("notifications/subscriptions/acknowledged")
    return lambda: client.send({"method": "notifications/cancelled", "params": {"requestId": request_id}})


async def test_unknown_fields_nulls_and_half_emoji_arrive_as_sent(client, server):
    result = await client.call(f"{server}__act", result=ODD_RESULT)
    assert without_envelope(result) == ODD_RESULT
    assert result.get("resultType") == ("complete" if client.era == "stateless" else None)


async def test_a_requests_meta_and_unknown_fields_reach_the_server(client, server):
    params = {"name": f"{server}__act", "arguments": {"a": None}, "unknown": [None], "_meta": {"traceparent": "00-1"}}
    seen = report(await client.request("tools/call", params))["params"]
    assert (seen["name"], seen["arguments"], seen["unknown"]) == ("act", {"a": None}, [None])
    assert seen["_meta"]["traceparent"] == "00-1"
    assert (KEY + "protocolVersion" in seen["_meta"]) == (server == "stateless")


async def test_a_servers_error_keeps_its_code_and_data(client, server):
    with pytest.raises(RemoteError) as raised:
        await client.call(f"{server}__act", error={"code": 1234, "message": "No \ud83d", "data": {"why": [None]}})
    assert (raised.value.code, raised.value.message, raised.value.data) == (1234, "No \ud83d", {"why": [None]})


async def test_progress_arrives_in_order_under_the_clients_token(client, server):
    await act(client, server, meta={"progressToken": "mine"}, progress=3, say="\ud83d")
    expected = [{"progressToken": "mine", "progress": step, "message": "\ud83d"} for step in range(3)]
    assert client.notified("notifications/progress") == expected


async def test_logs_arrive_from_the_clients_level_up(client, server):
    if client.era == "handshake":
        await client.request("logging/setLevel", {"level": "warning"})
    meta = {KEY + "logLevel": "warning"} if client.era == "stateless" else None
    seen = await act(client, server, meta=meta, log=["info", "warning", "error"])
    assert [message["level"] for message in client.notified("notifications/message")] == ["warning", "error"]
    assert seen.get("level") or seen["params"]["_meta"][KEY + "logLevel"], "the server was never told to log"


@pytest.mark.parametrize("question", [ELICIT, SAMPLE], ids=["elicitation", "sampling"])
async def test_a_servers_question_gets_the_clients_answer(client, server, question):
    assert (await act(client, server, ask=question))["answer"] == answer("tests", question)


async def test_a_server_gets_the_roots_of_its_sole_client(stdio_clients, era, server):
    assert (await act(stdio_clients[era], server, ask=ROOTS))["answer"] == answer("tests", ROOTS)


async def test_a_server_can_follow_a_task_that_its_sole_client_runs(stdio_clients):
    poll = {"method": "tasks/get", "params": {"taskId": "the client's"}}
    assert (await act(stdio_clients["handshake"], "handshake", ask=poll))["answer"] == answer("tests", poll)


async def test_prompts_are_listed_fetched_and_completed_under_their_servers_name(client, server):
    listed = (await client.request("prompts/list"))["prompts"]
    assert {"name": f"{server}__greet", "arguments": [{"name": "who"}]} in listed
    prompt = await client.request("prompts/get", {"name": f"{server}__greet", "arguments": {"who": "Ada"}})
    assert prompt["messages"][0]["content"]["text"] == f"{server} greets Ada"
    asked = {"ref": {"type": "ref/prompt", "name": f"{server}__greet"}, "argument": {"name": "who", "value": "A"}}
    assert (await client.request("completion/complete", asked))["completion"]["values"] == [server, "greet", "A"]


async def test_only_colliding_uris_change_and_each_leads_to_its_own_server(client):
    listed = [item["uri"] for item in (await client.request("resources/list"))["resources"]]
    assert listed[:2] == ["note://common", "note://handshake"]
    assert {"mcp-stateless+note://common", "note://stateless"} <= set(listed)
    templates = (await client.request("resources/templates/list"))["resourceTemplates"]
    assert [item["uriTemplate"] for item in templates[:2]] == ["page://{number}", "mcp-stateless+page://{number}"]
    for uri, content in {
        "note://common": "handshake has note://common",
        "note://stateless": "stateless has note://stateless",
        "mcp-stateless+note://common": "stateless has note://common",
        "page://3": "handshake has page://3",
        "mcp-stateless+page://3": "stateless has page://3",
    }.items():
        assert (await client.request("resources/read", {"uri": uri}))["contents"] == [{"uri": uri, "text": content}]
    reference = {"type": "ref/resource", "uri": "mcp-stateless+page://{number}"}
    completed = await client.request("completion/complete", {"ref": reference, "argument": {"name": "n", "value": "1"}})
    assert completed["completion"]["values"] == ["stateless", "page://{number}", "1"]


async def test_links_in_results_and_prompts_lead_back_to_the_server_that_gave_them(client, server):
    alias = "mcp-stateless+" if server == "stateless" else ""
    expected = [f"{alias}note://common", f"note://{server}", f"{alias}page://7"]
    messages = (await client.request("prompts/get", {"name": f"{server}__greet"}))["messages"]
    for blocks in ((await client.call(f"{server}__act", links=True))["content"], [m["content"] for m in messages[1:]]):
        assert [block.get("resource", block)["uri"] for block in blocks] == expected
    assert (await act(client, server, uri=expected[0]))["params"]["arguments"] == {"uri": "note://common"}


async def test_a_subscription_brings_updates_until_it_is_ended(client, server):
    uri = "mcp-stateless+note://common" if server == "stateless" else "note://common"
    end = await listen(client, resourceSubscriptions=[uri])
    await act(client, server, update="note://common")
    update = await client.notification("notifications/resources/updated")
    assert (update["uri"], "_meta" in update) == (uri, client.era == "stateless")
    end()

    async def unsubscribed():
        return not (await act(client, server))["subscribed"]

    await eventually(unsubscribed, 20)


async def test_a_servers_changed_lists_update_the_catalog_and_the_client_hears(client, server):
    name = f"new{secrets.token_hex(4)}"
    await asyncio.gather(client.request("prompts/list"), client.request("resources/list"))
    end = await listen(client, promptsListChanged=True, resourcesListChanged=True)
    added = {"tools": {"name": name}, "prompts": {"name": name}, "resources": {"name": name, "uri": f"note://{name}"}}
    await act(client, server, add=added)
    await client.notification("notifications/prompts/list_changed")
    await client.notification("notifications/resources/list_changed")
    end()
    assert {"name": f"{server}__{name}"} in (await client.request("prompts/list"))["prompts"]
    assert added["resources"] in (await client.request("resources/list"))["resources"]

    async def routable():
        return f"{server}__{name}" in routed(await client.call("ce_route", query=f"{server}__{name}"))

    await eventually(routable, 20)


async def test_a_ten_megabyte_message_goes_both_ways(client):
    result = {"content": [{"type": "text", "text": "ten bytes." * 2**20}]}
    assert text(await client.call("handshake__act", result=result)) == text(result)


async def test_a_ten_megabyte_result_reaches_the_python_client_as_it_comes(url, era):
    async with Client(f"{url}/mcp", mode=CLIENT_MODES[era], cache=None) as client:
        assert len(text(await client.call_tool("handshake__act", {"size": 10_000_000}))) == 10_000_000


async def test_a_request_nested_too_deeply_is_refused_and_the_next_is_answered(client):
    def nested(depth):
        return [nested(depth - 1)] if depth else []

    for depth in (130, 300):
        with pytest.raises(RemoteError, match="nested deeper than the limit of 128"):
            await client.call("handshake__act", deep=nested(depth))
    assert (await act(client, "handshake", deep=nested(100)))["params"]["arguments"] == {"deep": nested(100)}


@doors("handshake")  # the limit is applied before the era is known
async def test_a_request_over_the_size_limit_is_refused_and_the_next_is_answered(client):
    with pytest.raises(RemoteError, match="over the limit of 64 MiB"):
        await client.call("handshake__act", large="x" * 2**26)
    assert (await act(client, "handshake"))["label"] == "handshake"


async def test_a_result_past_a_limit_fails_its_call_alone(stdio_clients):
    client = stdio_clients["handshake"]
    before = (await act(client, "handshake"))["pid"]
    assert "`handshake` answered with a message over the limit" in failure(
        await client.call("handshake__act", size=2**26)
    )
    for depth in (130, 100_000):
        assert "nested deeper than the limit" in failure(await client.call("handshake__act", depth=depth))
    assert (await act(client, "handshake"))["pid"] == before


async def test_a_cancellation_reaches_the_server(client):
    # On a process of its own where it can be: a shared one cannot attribute questions for a while afterwards.
    gate = secrets.token_hex(4)
    request_id, _ = client.begin("tools/call", {"name": "own__act", "arguments": {"wait": gate}})
    await until_reported(client, "own", "waiting", gate)
    client.send({"method": "notifications/cancelled", "params": {"requestId": request_id}})
    await until_reported(client, "own", "cancelled", gate)


async def test_a_tool_that_runs_only_as_a_task_works_for_a_caller_that_knows_none(client, server):
    result = await client.call("ce_call", name=f"{server}__job", arguments={"say": "hello"})
    assert report(result)["params"]["arguments"] == {"say": "hello"}
    assert KEY + "related-task" not in result.get("_meta", {})


@doors("handshake")
async def test_a_handshake_task_is_followed_from_its_start_to_its_result(client):
    assert client.greeting["capabilities"]["tasks"]["requests"] == {"tools": {"call": {}}}
    gate = secrets.token_hex(4)
    todo = {"wait": gate, "ask": ELICIT, "progress": 1}
    call = {"name": "handshake__job", "arguments": todo, "task": {"ttl": 9000}, "_meta": {"progressToken": "job"}}
    task = (await client.request("tools/call", call))["task"]
    about = {"taskId": task["taskId"]}
    assert await client.request("tasks/get", about) == {**about, "status": "working"}
    assert task in (await client.request("tasks/list"))["tasks"]
    await act(client, "handshake", open=gate)
    assert await client.notification("notifications/tasks/status") == {**about, "status": "completed"}
    assert (await client.notification("notifications/progress"))["progressToken"] == "job"
    result = await client.request("tasks/result", about)
    assert (report(result)["answer"], result["_meta"]) == (answer("tests", ELICIT), {KEY + "related-task": about})
    assert await client.request("tasks/cancel", about) == {**about, "status": "cancelled"}


@doors("stateless")
async def test_a_stateless_task_is_polled_to_its_result(client):
    meta = {KEY + "clientCapabilities": {"extensions": {KEY + "tasks": {}}}}
    assert KEY + "tasks" in client.greeting["capabilities"]["extensions"]
    task = await client.request("tools/call", {"name": "stateless__job", "arguments": {}, "_meta": meta})
    assert task["resultType"] == "task"

    async def result():
        return (await client.request("tasks/get", {"taskId": task["taskId"], "_meta": meta})).get("result")

    assert report(await eventually(result, 20))["label"] == "stateless"

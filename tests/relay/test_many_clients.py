"""Several clients on one HTTP proxy: each gets what is its own, and nothing else."""

import asyncio
import secrets

import httpx2
import pytest
import pytest_asyncio

from contextengine.downstream.server import MAX_ANONYMOUS_CLIENTS
from tests.relay.support import ELICIT, ROOTS, HttpClient, act, alive, answer, gone, until_reported
from tests.support.raw import RemoteError
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest_asyncio.fixture(loop_scope="session")
async def ann(url):
    async with HttpClient.connect(url, name="ann") as client:
        yield client


@pytest_asyncio.fixture(loop_scope="session")
async def bob(url):
    async with HttpClient.connect(url, name="bob", sse=True) as client:
        yield client


async def held(client, server, **todo):
    """A call that is running in the server, and the gate that lets it go on."""
    gate = secrets.token_hex(4)
    call = asyncio.create_task(act(client, server, wait=gate, **todo))
    await until_reported(client, server, "waiting", gate)
    return call, gate


async def test_health_answers_and_foreign_hosts_and_origins_are_refused(url):
    async with httpx2.AsyncClient(trust_env=False) as http:
        assert (await http.get(f"{url}/health")).json()["status"] == "ok"
        for path in ("/mcp", "/sse", "/messages/", "/health"):
            assert (await http.get(url + path, headers={"host": "other.example"})).status_code == 421
            assert (await http.get(url + path, headers={"origin": "https://other.example"})).status_code == 403
        for path in ("/mcp", "/messages/"):
            assert (await http.post(url + path, content=b"{not json")).json()["error"]["code"] == -32700


async def test_clients_share_a_process_and_each_gets_only_its_own_progress(ann, bob, server):
    call, gate = await held(ann, server, meta={"progressToken": 1}, progress=2, say="ann")
    bobs = await act(bob, server, meta={"progressToken": 1}, open=gate, progress=2, say="bob")
    assert (await call)["pid"] == bobs["pid"]
    for client, name in ((ann, "ann"), (bob, "bob")):
        assert [update["message"] for update in client.notified("notifications/progress")] == [name, name]


async def test_logs_and_questions_go_to_the_client_whose_call_caused_them(ann, bob, server):
    for client, name in ((ann, "ann"), (bob, "bob")):
        assert (await act(client, server, log=["info"], say=name, ask=ELICIT))["answer"] == answer(name, ELICIT)
    for client, name in ((ann, "ann"), (bob, "bob")):
        assert {message["data"] for message in client.notified("notifications/message")} == {name}


async def test_a_question_or_log_that_could_be_either_clients_reaches_neither(ann, bob):
    call, gate = await held(ann, "handshake")
    asked = await act(bob, "handshake", ask=ELICIT, log=["error"])
    await act(bob, "handshake", open=gate)
    await call
    assert "not clear which client" in asked["answer"]["refused"]
    assert ann.notified("notifications/message") == bob.notified("notifications/message") == []


async def test_a_stateless_servers_question_needs_no_guessing(ann, bob):
    call, gate = await held(ann, "stateless", ask=ELICIT)
    assert (await act(bob, "stateless", open=gate, ask=ELICIT))["answer"] == answer("bob", ELICIT)
    assert (await call)["answer"] == answer("ann", ELICIT)


async def test_an_update_goes_to_subscribers_only_and_one_leaving_does_not_end_the_others(ann, bob, server):
    about = {"uri": f"note://{server}"}
    for client in (ann, bob):
        await client.request("resources/subscribe", about)
    await bob.request("resources/unsubscribe", about)
    assert (await act(bob, server, update=about["uri"]))["subscribed"]
    assert await ann.notification("notifications/resources/updated") == about
    await act(bob, server)
    assert bob.notified("notifications/resources/updated") == []


async def test_each_connection_has_its_own_routed_subset(ann, bob):
    before = await bob.tool_names()
    await ann.call("ce_route", query="handshake__act", limit=1)
    await ann.notification("notifications/tools/list_changed")
    assert await ann.tool_names() == [*before, "handshake__act"]
    assert await bob.tool_names() == before


async def test_a_task_is_hidden_from_other_clients(ann, bob):
    task = (await ann.request("tools/call", {"name": "handshake__job", "task": {}}))["task"]
    assert await bob.request("tasks/list") == {"tasks": []}
    for method in ("tasks/get", "tasks/result", "tasks/cancel"):
        with pytest.raises(RemoteError, match="Unknown task"):
            await bob.request(method, {"taskId": task["taskId"]})
    await ann.request("tasks/result", {"taskId": task["taskId"]})
    assert bob.notified("notifications/tasks/status") == []


async def test_a_shared_process_is_offered_no_roots_and_gets_none(url, ann):
    async with HttpClient.connect(url, era="stateless") as nameless:
        for client, server in ((ann, "handshake"), (nameless, "handshake"), (nameless, "own")):
            seen = await act(client, server, ask=ROOTS)
            assert "roots" not in seen["capabilities"]
            assert "gets no client's roots" in seen["answer"]["refused"]


@pytest.mark.parametrize("sse", [False, True], ids=["mcp", "sse"])
async def test_an_isolated_process_has_its_clients_roots_and_ends_with_the_connection(url, ann, sse):
    anns = await act(ann, "own", ask=ROOTS)
    async with HttpClient.connect(url, name="cy", sse=sse) as cy:
        cys = await act(cy, "own", ask=ROOTS, log_later="between calls", spawn=["detached"])
        assert (await cy.notification("notifications/message"))["data"] == "between calls"
    assert (anns["answer"], cys["answer"]) == (answer("ann", ROOTS), answer("cy", ROOTS))
    await gone(cys["pid"], *cys["spawned"])
    assert (await act(ann, "own"))["pid"] == anns["pid"]
    assert ann.notified("notifications/message") == []


async def test_stateless_clients_keep_a_bounded_number_of_isolated_processes(url):
    pids = []
    for number in range(MAX_ANONYMOUS_CLIENTS + 3):
        async with HttpClient.connect(url, era="stateless", name=f"client-{number}") as client:
            pids.append((await act(client, "own"))["pid"])
            assert (await act(client, "own"))["pid"] == pids[-1]
    await eventually(lambda: [pid for pid in pids if alive(pid)] == pids[3:], 20)


async def test_a_cancelled_calls_late_question_does_not_go_to_another_client(ann, bob):
    gate = secrets.token_hex(4)
    request_id, _ = ann.begin("tools/call", {"name": "handshake__act", "arguments": {"wait": gate, "ask": ELICIT}})
    await until_reported(ann, "handshake", "waiting", gate)
    ann.send({"method": "notifications/cancelled", "params": {"requestId": request_id}})
    await until_reported(ann, "handshake", "cancelled", gate)
    during = await act(bob, "handshake", open=gate, progress=2, pace=0.2)
    assert "not clear which client" in during["last_answer"]["refused"]

    async def answered_again():
        return (await act(bob, "handshake", ask=ELICIT))["answer"] == answer("bob", ELICIT)

    await eventually(answered_again, 20)

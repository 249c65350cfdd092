"""The public reference servers, which were not written with this proxy in mind."""

import asyncio
import json
import re
import subprocess

from tests.relay.support import EVERYTHING, answers
from tests.support import reference
from tests.support.raw import RawClient, RemoteError, text
from tests.support.waiting import eventually

pytestmark = reference.needs_node

CALLS = {
    "echo": {"message": "héllo 😀"},
    "get-annotated-message": {"messageType": "error", "includeImage": True},
    "get-resource-links": {"count": 3},
    "get-resource-reference": {"resourceType": "Text", "resourceId": 2},
    "get-structured-content": {"location": "Chicago"},
    "get-sum": {"a": 2, "b": 3.5},
    "get-tiny-image": {},
    "gzip-file-as-resource": {"name": "a.gz", "data": "data:text/plain,hello", "outputType": "resourceLink"},
    "get-roots-list": {},
    "trigger-elicitation-request": {},
    "trigger-sampling-request": {"prompt": "Say hello"},
    "trigger-long-running-operation": {"duration": 0.3, "steps": 3},
}
TEMPLATE = "demo://resource/dynamic/text/{resourceId}"
DOCUMENT = "demo://resource/static/document/features.md"
REQUESTS = [
    ("ping", {}),
    ("logging/setLevel", {"level": "debug"}),
    ("prompts/list", {}),
    ("prompts/get", {"name": "simple-prompt"}),
    ("prompts/get", {"name": "args-prompt", "arguments": {"city": "Oslo"}}),
    ("prompts/get", {"name": "args-prompt", "arguments": {}}),
    ("prompts/get", {"name": "resource-prompt", "arguments": {"resourceType": "Text", "resourceId": "1"}}),
    ("resources/list", {}),
    ("resources/templates/list", {}),
    ("resources/read", {"uri": DOCUMENT}),
    ("resources/read", {"uri": "demo://resource/dynamic/text/4"}),
    ("resources/read", {"uri": "demo://nowhere"}),
    ("resources/subscribe", {"uri": DOCUMENT}),
    ("resources/unsubscribe", {"uri": DOCUMENT}),
    (
        "completion/complete",
        {"ref": {"type": "ref/prompt", "name": "completable-prompt"}, "argument": {"name": "department", "value": "S"}},
    ),
    (
        "completion/complete",
        {"ref": {"type": "ref/resource", "uri": TEMPLATE}, "argument": {"name": "resourceId", "value": "1"}},
    ),
    *(("tools/call", {"name": n, "arguments": given, "_meta": {"progressToken": n}}) for n, given in CALLS.items()),
    ("resources/read", {"uri": "demo://resource/session/a.gz"}),
]


async def conversation(client):
    async def tools():
        listed = [tool for tool in await client.tools() if not tool["name"].startswith("ce_")]
        return listed if CALLS.keys() <= {tool["name"] for tool in listed} else None

    said = {"tools/list": await eventually(tools)}
    for method, params in REQUESTS:
        try:
            said[f"{method} {params}"] = await client.request(method, params)
        except RemoteError as error:
            said[f"{method} {params}"] = [error.code, error.message, error.data]
    said["progress"] = client.notified("notifications/progress")
    research = {"name": "simulate-research-query", "arguments": {"topic": "bees", "ambiguous": True}, "task": {}}
    about = {"taskId": (await client.request("tools/call", research))["task"]["taskId"]}
    said["tasks/result"] = await client.request("tasks/result", about)
    said["tasks/get"] = await client.request("tasks/get", about)
    said["tasks/list"] = (await client.request("tasks/list"))["tasks"]
    said["task statuses"] = client.notified("notifications/tasks/status")
    times = r"\d{4}-\d\d-\d\dT[\d:.]+Z|\d+:\d\d:\d\d"
    return json.loads(re.sub(times, "TIME", json.dumps(said).replace(about["taskId"], "TASK")))


async def test_server_everything_answers_the_same_directly_and_through_the_proxy(home):
    entry = reference.everything()
    home.servers["everything"] = {**entry, "prefix": ""}
    home.settings |= {"exposure": "all", "result_budget": 0}
    sampled = {"role": "assistant", "model": "none", "content": {"type": "text", "text": "Hello"}}
    declined = {"action": "decline"}
    replies = {
        **answers("tests"),
        "sampling/createMessage": lambda _: sampled,
        "elicitation/create": lambda _: declined,
    }
    options = {"capabilities": EVERYTHING, "answers": replies}
    async with (
        RawClient.spawn([entry["command"], *entry["args"]], stderr=subprocess.DEVNULL, **options) as direct,
        home.raw(**options) as proxied,
    ):
        expected, relayed = await asyncio.gather(conversation(direct), conversation(proxied))
        direct.process.terminate()  # its tasks' timers would keep it running
    assert "User declined" in text(expected["tasks/result"])
    for question, answer in expected.items():
        assert relayed[question] == answer, question


async def test_a_first_write_lands_in_the_clients_root_and_follows_a_change(home):
    configured, *roots = folders = [home.path / name for name in ("configured", "first", "second")]
    for folder in folders:
        folder.mkdir()
    home.servers["files"] = reference.filesystem(configured)
    replies = {"roots/list": lambda _: {"roots": [{"uri": roots[0].as_uri()}]}}
    async with home.raw(capabilities=EVERYTHING, answers=replies) as client:
        await client.call("files__write_file", path="one.txt", content="1")
        roots.pop(0)
        client.send({"method": "notifications/roots/list_changed"})
        await client.call("files__write_file", path="two.txt", content="2")
    assert [[file.name for file in folder.iterdir()] for folder in folders] == [[], ["one.txt"], ["two.txt"]]


async def test_a_stateless_clients_first_write_waits_for_its_root_however_long_that_takes(home):
    configured, root = home.path / "configured", home.path / "root"
    configured.mkdir()
    root.mkdir()
    home.servers["files"] = reference.filesystem(configured)
    async with home.raw(era="stateless", capabilities=EVERYTHING) as client:
        call = {"name": "files__write_file", "arguments": {"path": "one.txt", "content": "1"}}
        asked = await client.request("tools/call", call)
        await asyncio.sleep(6)  # longer than any other call is held
        responses = {key: {"roots": [{"uri": root.as_uri()}]} for key in asked["inputRequests"]}
        await client.request("tools/call", {**call, "inputResponses": responses, "requestState": asked["requestState"]})
    assert [file.name for file in root.iterdir()] == ["one.txt"]

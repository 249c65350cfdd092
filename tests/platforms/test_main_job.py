"""What every user does, through real processes, on whichever platform this is."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from tests.setup.user import User
from tests.support.home import tool
from tests.support.raw import RawClient, routed, text
from tests.support.waiting import eventually

NOTE = "Zoë's café in 東京 opens at nine 🎉"
TOOLS = [tool("get_forecast", "Get the weather forecast for a city."), tool("send_mail", "Send an email message.")]


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path / "Zoë 東京")
    user.write("cursor", {"mcpServers": {"town": user.server(tools=TOOLS)}})
    return user


def init(user):
    command = [sys.executable, "-m", "contextengine", "init", "--client", "cursor", "--yes", *user.places]
    done = subprocess.run(command, env=user.environment, cwd=user.project, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr


@asynccontextmanager
async def registered_proxy(user):
    """Started as the client would start it, from the entry that `init` wrote."""
    (entry,) = user.servers("cursor").values()
    command, environment = [entry["command"], *entry["args"]], {**user.environment, **entry["env"]}
    with (user.path / "proxy.log").open("wb") as log:
        async with RawClient.spawn(command, env=environment, stderr=log) as client:
            yield client
    said = (user.path / "proxy.log").read_text(errors="replace")
    assert (client.process.returncode, "Traceback" in said) == (0, False), said


async def test_init_then_list_route_call_read_a_large_result_remember_and_recall(user):
    init(user)
    log = "".join(f"line {number} is in order\r\n" for number in range(50_000)) + NOTE
    async with registered_proxy(user) as client:
        assert {"ce_route", "ce_call", "ce_result", "ce_remember", "ce_recall"} <= set(await client.tool_names())
        assert routed(await client.call("ce_route", query="weather forecast"))[0] == "town__get_forecast"

        called = await client.call("ce_call", name="town__get_forecast", arguments={"city": NOTE})
        assert json.loads(text(called))["arguments"] == {"city": NOTE}

        large = await client.call("town__get_forecast", result={"content": [{"type": "text", "text": log}]})
        assert len(text(large)) < len(log) / 10
        stored = large["_meta"]["contextengine/result"]["id"]
        last_lines = await client.call("ce_result", id=stored, select="lines:50000-50001")
        assert last_lines["content"][0]["text"] == f"line 49999 is in order\r\n{NOTE}"

        assert text(await client.call("ce_script", code="sum(range(10))")) == "45"
        await client.call("ce_remember", text=NOTE)
    async with registered_proxy(user) as client:
        assert NOTE in text(await client.call("ce_recall", query="café"))


@pytest.mark.real_process
@pytest.mark.first_run
async def test_the_embedding_model_loads_while_the_client_is_silent(home, embedding_model):
    home.settings["embedding_model"] = embedding_model
    home.scripted("town", TOOLS)
    async with home.raw() as client:

        async def hybrid():
            result = await client.call("ce_route", query="will it rain tomorrow")
            return result["_meta"]["contextengine/ranking"] == "hybrid" and routed(result)

        assert (await eventually(hybrid))[0] == "town__get_forecast"


@pytest.mark.real_process
@pytest.mark.first_run
async def test_a_first_list_with_no_snapshot_is_answered_without_more_input(home):
    async with home.raw() as client:
        assert "ce_route" in await asyncio.wait_for(client.tool_names(), 90)

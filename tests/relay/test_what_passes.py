"""The two things that the relay holds back on purpose: its own secrets, and results over the budget."""

import psutil
import pytest

from tests.relay.support import add, engine_of, report
from tests.support.home import tool
from tests.support.raw import text


async def test_a_server_inherits_the_environment_less_the_proxys_own_secrets(home, monkeypatch):
    for name in ("HTTPS_CERTS", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CONTEXTENGINE_DASHBOARD_TOKEN"):
        monkeypatch.setenv(name, "set")
    add(home, "child", entry={"env": {"OPENAI_API_KEY": "${OPENAI_API_KEY}"}})
    async with engine_of(home) as engine:
        pid = report(await engine.call("child__act"))["pid"]
        inherited = {name for name, value in psutil.Process(pid).environ().items() if value == "set"}
    assert inherited == {"HTTPS_CERTS", "OPENAI_API_KEY"}


@pytest.mark.real_process
async def test_the_proxys_limit_on_its_own_threads_does_not_reach_a_server(home):
    home.scripted("child", [tool("act", "Act.")])
    async with home.raw() as client:
        await client.call("child__act")
        assert "OPENBLAS_DEFAULT_NUM_THREADS" not in psutil.Process(home.starts("child")[-1]).environ()


async def test_a_tasks_result_is_held_to_the_budget(home):
    add(home, "worker")
    async with home.raw() as client:
        call = {"name": "worker__job", "arguments": {"size": 500_000}, "task": {}}
        about = {"taskId": (await client.request("tools/call", call))["task"]["taskId"]}
        result = await client.request("tasks/result", about)
        start = await client.call("ce_result", id=result["_meta"]["contextengine/result"]["id"], select="chars:1-9")
    assert len(text(result)) < 100_000
    assert "x" * 9 in text(start)

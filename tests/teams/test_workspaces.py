"""A workspace's own version of a server, and edits of it and of the role lists while the engine runs."""

import asyncio
import json
import sys

import pytest

from contextengine import ContextEngine
from contextengine.config.loading import load_config
from contextengine.core.context import CallContext
from contextengine.core.scope import Scope
from contextengine.core.tools import result_text
from contextengine.downstream.fleet import Fleet
from tests.support.home import tool
from tests.support.waiting import eventually
from tests.teams.support import account_server


def loaded(home):
    home.save()
    return load_config(home.config, data_dir=home.data)


async def says(engine, workspace, name, **arguments):
    return result_text(await engine.call(name, arguments, CallContext(Scope(workspace, "staff"))))


def test_a_version_replaces_a_header_however_either_spells_it(home):
    shared = {"url": "https://crm.example/mcp", "http_headers": {"authorization": "Bearer shared", "X-Region": "eu"}}
    home.servers["crm"] = {**shared, "workspaces": {"acme": {"headers": {"Authorization": "Bearer own"}}}}
    config = loaded(home)
    assert [config.lineup(name).servers[0].headers for name in ("acme", "globex")] == [
        {"X-Region": "eu", "Authorization": "Bearer own"},
        shared["http_headers"],
    ]


@pytest.mark.parametrize(
    ("versions", "cause"),
    [
        (["acme"], "must be an object"),
        ({"*": {}}, "exact names"),
        ({"acme": {"envv": {}}}, 'crm.workspaces.acme: "envv" is not known; did you mean "env"'),
    ],
)
def test_a_mistake_in_a_version_skips_the_server_with_the_cause(home, versions, cause):
    home.servers["crm"] = account_server(workspaces=versions)
    lineup = loaded(home).lineup("acme")
    assert (lineup.servers, cause in lineup.skipped["crm"]) == ((), True)


async def test_a_version_starts_when_its_workspace_asks_and_is_trusted_apart(home):
    home.scripted("own", [tool("get", "Acme's own words.")])
    home.scripted("crm", [tool("get")], entry={"workspaces": {"acme": home.servers["own"]}})
    home.servers["own"] = {**home.servers["own"], "disabled": True}
    home.settings["on_change"] = "block"
    async with ContextEngine(config=loaded(home)) as engine:
        shared = json.loads(await says(engine, "globex", "crm__get"))["pid"]
        assert (home.starts("crm"), home.starts("own")) == ([shared], [])
        assert [json.loads(await says(engine, "acme", "crm__get"))["pid"]] == home.starts("own")


async def test_a_shared_servers_last_words_reach_no_other_workspace(home, caplog):
    home.servers["crm"] = account_server()
    async with ContextEngine(config=loaded(home)) as engine:
        assert "exited with code 1" in await says(engine, "acme", "crm__wait", crash="orchid", text=str(home.config))
        status = await says(engine, "globex", "ce_status")
    assert ("exited with code 1" in status, "orchid" in status, "orchid" in caplog.text) == (True, False, True)


async def test_edits_of_versions_and_role_lists_apply_at_once(home):
    home.servers["crm"] = account_server(workspaces={"acme": {"env": {"ACCOUNT": "old"}}})
    home.settings |= {"workspace": "acme", "role": "staff", "exposure": "all"}
    async with home.raw() as client:
        assert "ran as old" in json.dumps(await client.call("crm__payroll"))
        home.servers["crm"]["workspaces"]["acme"]["env"]["ACCOUNT"] = "new"
        home.settings["roles"] = {"staff": {"tools": {"deny": ["crm__payroll"]}}}
        home.save()

        async def renewed():
            return "ran as new" in json.dumps(await client.call("crm__whoami"))

        await eventually(renewed)
        assert "crm__payroll" not in await client.tool_names()
        assert (await client.call("crm__payroll"))["isError"]


async def test_a_route_does_not_wait_for_another_workspaces_silent_server(home, monkeypatch):
    monkeypatch.setattr(Fleet.wait_until_known, "__defaults__", (None, 3600))
    silent = {"command": sys.executable, "args": ["-S", "-c", "import time; time.sleep(3600)"]}
    home.scripted("crm", [tool("get")], entry={"workspaces": {"acme": silent}, "start_timeout": 3600})
    async with ContextEngine(config=loaded(home)) as engine, asyncio.timeout(120):
        assert "crm: st" in await says(engine, "acme", "ce_status")
        assert "crm__get" in await says(engine, "globex", "ce_route", query="get")


async def test_a_script_or_a_pipeline_buys_no_calls_beyond_the_rate_limit(home, monkeypatch):
    monkeypatch.setattr("contextengine.store.call_counts.MINUTE", 3600)
    home.scripted("crm", [tool("get")])
    home.settings["limits"] = {"acme": {"calls_per_minute": 2}}
    async with ContextEngine(config=loaded(home)) as engine:
        looping = await says(engine, "acme", "ce_script", code="while True:\n    await call('crm__get')")
        piped = await says(engine, "acme", "ce_pipeline", steps=[{"id": "a", "tool": "crm__get"}])
        assert all("over its rate limit" in answer and "Retry in" in answer for answer in (looping, piped))
        assert json.loads(await says(engine, "globex", "crm__get"))["calls"] == 3

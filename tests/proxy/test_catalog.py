"""The catalog, its cache, and when servers start."""

import json
import re
import sys

import pytest

from contextengine.core.trace import Trace
from tests.support.home import tool
from tests.support.raw import routed, text
from tests.support.waiting import eventually


def names(engine, server):
    return [tool.name for tool in engine.runtime.catalog.inventory.tools if tool.server == server]


@pytest.mark.real_process
async def test_with_a_warm_cache_a_server_starts_only_when_needed_and_then_stays_up(home):
    home.scripted("mail", [tool("send_mail", "Send an email.")])
    home.scripted("maps", [tool("directions", "Find a route between two places.")])
    home.run("catalog")
    async with home.raw() as client:
        assert "send_mail" in (await client.tools())[0]["description"]
        assert routed(await client.call("ce_route", query="send an email"))[0] == "mail__send_mail"
        first, second = [json.loads(text(await client.call("mail__send_mail"))) for _ in range(2)]

    assert (first["pid"], first["calls"] + 1) == (second["pid"], second["calls"])
    assert (len(home.starts("mail")), len(home.starts("maps"))) == (2, 1)


async def test_with_a_cold_cache_nobody_waits_for_a_slow_server(home, engine_of):
    home.scripted("slow", [tool("dawdle")], start_delay=3600, entry={"start_timeout": 3600})
    home.scripted("quick", [tool("hurry")])
    async with engine_of() as engine:
        assert "isError" not in await engine.call("quick__hurry")
        route = await engine.call("ce_route", {"query": "hurry"})

    assert routed(route) == ["quick__hurry"]
    assert "slow (still starting)" in text(route)


async def test_every_page_is_read_and_a_malformed_tool_loses_only_itself(home, engine_of):
    malformed = [{"description": "no name"}, {"name": "wrong", "inputSchema": {"type": "string"}}, "junk"]
    home.scripted("paged", [tool("a"), *malformed, {"name": "bare"}, tool("z")], page_size=2)
    async with engine_of() as engine:
        await engine.warm_up()
        assert names(engine, "paged") == ["paged__a", "paged__bare", "paged__z"]
        assert "skipped wrong" in text(await engine.call("ce_status"))


async def test_the_cache_is_keyed_on_the_resolved_entry(home, engine_of, monkeypatch):
    async def tools_with(account):
        monkeypatch.setenv("ACCOUNT", account)
        home.scripted("bank", [tool(f"balance_{account}")], entry={"env": {"ACCOUNT": "${ACCOUNT}"}})
        async with engine_of() as engine:
            await engine.runtime.fleet.wait_until_known(seconds=60)
            return names(engine, "bank"), len(home.starts("bank"))

    assert await tools_with("one") == (["bank__balance_one"], 1)
    assert await tools_with("two") == (["bank__balance_two"], 2)
    assert await tools_with("one") == (["bank__balance_one"], 2)


async def test_the_cache_is_refreshed_at_a_start_and_when_it_is_old(home, engine_of):
    home.scripted("shop", [tool("first")])
    async with engine_of() as engine:
        await engine.warm_up()

    home.scripted("shop", [tool("first"), tool("second")])
    async with engine_of() as engine:
        assert names(engine, "shop") == ["shop__first"]
        await engine.call("shop__first")
        assert names(engine, "shop") == ["shop__first", "shop__second"]

    home.scripted("shop", [tool("third")])
    home.settings["catalog_ttl"] = 0.001
    async with engine_of() as engine:
        await eventually(lambda: names(engine, "shop") == ["shop__third"])


async def test_a_failure_is_never_cached_as_an_empty_list(home, engine_of):
    async def tools_when(healthy):
        home.scripted("flaky", [tool("work")], **({} if healthy else {"start_delay": "crash"}))
        async with engine_of() as engine:
            await engine.warm_up()
        async with engine_of() as engine:
            return names(engine, "flaky"), engine.runtime.fleet.get("flaky").listed

    assert await tools_when(healthy=False) == ([], False)
    assert await tools_when(healthy=True) == (["flaky__work"], True)
    assert await tools_when(healthy=False) == (["flaky__work"], True)


async def test_awkward_names_become_safe_and_still_reach_their_tools(home, engine_of):
    originals = ["files.read", "files/read", "files_read", "x" * 80, "x" * 81, "搜索", "查找"]
    home.scripted("Café notes", [tool(name) for name in originals])
    async with engine_of() as engine:
        await engine.warm_up()
        listed = names(engine, "Café notes")
        assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,44}", name) for name in listed)
        assert [json.loads(text(await engine.call(name)))["tool"] for name in listed] == originals


async def test_a_route_keeps_the_whole_remedy_and_the_last_words_of_a_server_that_is_down(home, engine_of):
    dying = "import sys; sys.exit('at some frame\\n' * 60 + 'API_KEY is missing')"
    home.servers["noisy"] = {"command": sys.executable, "args": ["-S", "-c", dying]}
    home.servers["far"] = {"command": "/long/path" * 30}
    async with engine_of() as engine:
        await engine.warm_up()
        answer = text(await engine.call("ce_route", {"query": "anything"}))
    assert "API_KEY is missing" in answer
    assert "give its full path." in answer


async def test_a_call_that_outwaits_a_first_start_is_traced_with_its_server_and_its_wait(home, engine_of):
    home.scripted("silent", [tool("a")], start_delay=600, entry={"start_timeout": 1})
    async with engine_of() as engine:
        await engine.warm_up()
        traces = []
        engine.events.subscribe(Trace, traces.append)
        assert "Nothing ran" in text(await engine.call("silent__a"))
    (call,) = [trace.root for trace in traces if trace.kind == "call"]
    assert call.attributes["server"] == "silent"
    assert call.seconds > 0.9

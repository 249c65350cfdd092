"""Editing the config while the proxy runs."""

import json

import psutil

from tests.support.home import tool
from tests.support.raw import text
from tests.support.waiting import eventually


async def pid(client, name):
    return json.loads(text(await client.call(name)))["pid"]


async def listed(client, *wanted):
    async def as_wanted():
        return [name for name in await client.tool_names() if not name.startswith("ce_")] == list(wanted)

    await eventually(as_wanted)


async def status_says(client, words):
    async def says():
        return words in text(await client.call("ce_status"))

    await eventually(says)


async def test_an_edit_takes_effect_and_disturbs_only_the_servers_that_it_has_to(home):
    for name in ("same", "narrowed", "moved", "removed"):
        home.scripted(name, [tool("a"), tool("b")])
    async with home.raw() as client:
        before = {name: await pid(client, f"{name}__a") for name in home.servers}
        await listed(client)

        home.scripted("added", [tool("c")])
        home.servers["narrowed"]["deny"] = ["b"]
        home.servers["moved"]["env"] = {"REGION": "north"}
        del home.servers["removed"]
        home.settings["exposure"] = "all"
        home.save()

        await client.notification("notifications/tools/list_changed")
        await listed(client, "same__a", "same__b", "narrowed__a", "moved__a", "moved__b", "added__c")
        kept = {name: await pid(client, f"{name}__a") == before[name] for name in ("same", "narrowed", "moved")}
        assert kept == {"same": True, "narrowed": True, "moved": False}
        for name in ("narrowed__b", "removed__a"):
            assert (await client.call(name))["isError"]
        await eventually(lambda: not psutil.pid_exists(before["removed"]))


async def test_a_broken_edit_keeps_the_last_good_config_and_says_so(home):
    home.scripted("shop", [tool("buy")])
    async with home.raw() as client:
        started = await pid(client, "shop__buy")

        home.config.write_text('{"mcpServers": {')
        await status_says(client, "the last good config is in use")

        home.servers["shop"]["call_timeout"] = "soon"
        home.settings["role"] = "support"
        home.save()
        await status_says(client, "keeps its last good entry")
        await status_says(client, '"role" takes effect when the proxy restarts')

        home.servers["shop"]["call_timeout"] = 5
        del home.settings["role"]
        home.save()
        await eventually(lambda: "The edited config is in effect" in home.log.read_text())
        assert "last good" not in text(await client.call("ce_status"))
        assert await pid(client, "shop__buy") == started


async def test_write_back_can_be_turned_on_while_running(home, engine_of):
    home.scripted("shop", [tool("buy")])
    async with engine_of() as engine:
        await engine.call("shop__buy")
        home.settings["write_back"] = {"shop__buy": "item"}
        await engine.runtime.reconfigure(engine_of().runtime.config)
        await engine.call("shop__buy", {"item": "kettle"})
        await engine.memory.settle()
        assert await engine.memory.entities() == {"kettle": 1}


async def test_a_new_entry_that_is_broken_is_reported_until_it_is_removed(home, engine_of):
    home.scripted("shop", [tool("buy")])
    async with engine_of() as engine:
        await engine.warm_up()
        home.servers["typo"] = {"comand": "x"}
        await engine.runtime.reconfigure(engine_of().runtime.config)
        for name in ("ce_status", "typo__run"):
            assert 'did you mean "command"' in text(await engine.call(name))

        del home.servers["typo"]
        await engine.runtime.reconfigure(engine_of().runtime.config)
        assert "typo" not in text(await engine.call("ce_status"))

import asyncio
import json
import time

import pytest

from contextengine.config.loading import load_config
from contextengine.core.errors import ConfigError
from tests.planning.support import as_role
from tests.support.raw import text
from tests.support.waiting import eventually


async def test_the_cache_retries_and_a_fallback_work_through_the_proxy(shops, home):
    mapping = {"words": "$.sku", "text": "found", "limit": "$.limit"}
    fallback = {"get": {"tool": "b__find", "arguments": mapping}}
    shops.add("a", cache={"get": 600}, retry={"get": {"retries": 1, "backoff": 0}}, fallback=fallback)
    shops.add("b")
    async with home.raw() as client:
        first = await client.call("a__get", flaky=1)
        assert await client.call("ce_read", name="a.get", arguments={"flaky": 1}) == first
        assert shops.called == ["a__get"] * 2

        answered = await client.call("a__get", sku="x", fail=["a"])
    assert text(answered) == "found\n[Answered by the fallback b__find, because a__get failed: a is busy]"
    assert answered["_meta"]["contextengine/fallback"] == {"tool": "b__find", "for": "a__get"}
    assert shops.arguments("find") == [{"words": "x", "text": "found"}]


async def test_the_cache_is_keyed_on_scope_tool_and_arguments_and_keeps_no_error(shops):
    shops.add("a", cache={"get": 600})
    async with shops.engine() as engine:

        async def reaches(tool, arguments, role=None):
            before = len(shops.called)
            await engine.call(tool, arguments, as_role(role))
            return len(shops.called) > before

        assert await reaches("a__get", {"sku": "1", "n": 2})
        assert not await reaches("a__get", {"n": 2, "sku": "1"})
        assert await reaches("a__get", {"sku": "2", "n": 2})
        assert await reaches("a__get", {"sku": "1", "n": 2}, "sales")
        assert [await reaches("a__find", {"words": "x"}) for _ in range(2)] == [True, True]
        assert [await reaches("a__get", {"flaky": 1}) for _ in range(3)] == [True, True, False]


async def test_a_new_definition_or_the_end_of_the_ttl_misses_the_cache(shops, home):
    get = {"name": "get", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    home.scripted("s", [get], entry={"cache": {"get": 600}})
    shops.add("a", cache={"get": 0.2})
    async with shops.engine() as engine:
        await engine.call("a__get")
        await asyncio.sleep(0.25)
        await engine.call("a__get")
        assert shops.called == ["a__get"] * 2

        old = await engine.call("s__get")
        home.scripted("s", [{**get, "description": "New."}], entry={"cache": {"get": 600}})
        engine.runtime.fleet.get("s").supervisor().stop()
        await engine.runtime.fleet.get("s").up_to_date()
        assert await engine.call("s__get") != old


async def test_a_write_clears_its_own_servers_entries_and_a_glob_never_caches_one(shops):
    shops.add("a", cache={"*": 600, "plain": 600, "put": 600})
    shops.add("b", cache={"get": 600})
    async with shops.engine() as engine:
        for tool in ["a__get", "b__get", "a__plain", "a__plain", "a__get", "a__put", "a__put", "a__get", "b__get"]:
            await engine.call(tool)
        await engine.call("a__drop")
        await engine.call("a__drop")
    assert shops.called == ["a__get", "b__get", "a__plain", "a__put", "a__put", "a__get", "a__drop", "a__drop"]


async def test_a_read_that_overlaps_a_write_is_not_kept(shops):
    shops.add("a", cache={"get": 600})
    slow = {"wait_for": str(shops.gate)}
    async with shops.engine() as engine:
        reading = asyncio.create_task(engine.call("a__get", slow))
        await eventually(lambda: shops.called)
        await engine.call("a__put")
        shops.gate.touch()
        await reading
        await engine.call("a__get", slow)
    assert shops.called == ["a__get", "a__put", "a__get"]


async def test_only_what_is_safe_to_repeat_is_retried_with_growing_pauses(shops):
    shops.add("a", retry={"*": {"retries": 2, "backoff": 0.05}})
    async with shops.engine() as engine:
        assert "isError" not in await engine.call("a__get", {"crash": 1})
        began = time.monotonic()
        assert "isError" not in await engine.call("a__set", {"flaky": 2})
        assert time.monotonic() - began >= 0.05 + 0.1
        assert (await engine.call("a__get", {"flaky": 3}))["isError"]
        assert (await engine.call("a__put", {"flaky": 1}))["isError"]
        assert "must match this schema" in text(await engine.call("a__find", {"flaky": 1}))
    assert shops.called == ["a__get"] * 2 + ["a__set"] * 3 + ["a__get"] * 3 + ["a__put", "a__find"]


async def test_retries_stop_when_a_servers_budget_is_spent(shops):
    shops.add("a", retry={"get": {"retries": 10, "backoff": 0}})
    async with shops.engine() as engine:
        await engine.warm_up()
        await asyncio.gather(*(engine.call("a__get", {"fail": ["a"]}) for _ in range(30)))
    assert 30 + 20 <= len(shops.called) < 30 + 40


async def test_a_fallback_reaches_nothing_that_the_caller_could_not(shops):
    shops.add("a", fallback={"get": ["b__drop", "b__pay", "b__put"]})
    shops.add("b", ask=["pay"], deny=["drop"])
    async with shops.engine() as engine:
        refused = await engine.call("ce_read", {"name": "a__get", "arguments": {"fail": ["a"]}})
        assert refused["isError"] and shops.called == ["a__get"]
        for cause in ("a is busy", "no tool named `b__drop`", "needs the user's approval", "not marked read-only"):
            assert cause in text(refused)
        assert "fallback b__put" in text(await engine.call("a__get", {"fail": ["a"]}))


async def test_fallbacks_neither_loop_nor_get_cached_nor_repeat_a_write_that_may_have_run(shops):
    shops.add("a", fallback={"get": "b__get", "put": "b__put"}, cache={"get": 600})
    shops.add("b", fallback={"get": "a__get"})
    async with shops.engine() as engine:
        assert (await engine.call("a__get", {"fail": ["a", "b"]}))["isError"]
        for _ in range(2):
            await engine.call("a__get", {"fail": ["a"]})
        assert "may have had an effect" in text(await engine.call("a__put", {"crash": 1}))
    assert shops.called == ["a__get", "b__get"] * 3 + ["a__put"]


async def test_a_fallback_answers_for_a_server_that_has_never_started(shops, home):
    home.servers["gone"] = {"command": str(home.path / "missing"), "deny": ["drop"], "fallback": {"*": "a__get"}}
    shops.add("fine", fallback={"*": "a__get"})
    async with shops.engine() as engine:
        assert json.loads(text(await engine.call("fine__put")))["server"] == "fine"
        assert "Answered by the fallback a__get" in text(await engine.call("gone__get"))
        assert (await engine.call("gone__drop"))["isError"]
        run = await engine.pipeline([{"id": "x", "tool": "gone__get", "arguments": {"text": "exact"}}])
    assert (run.outputs, run.notes) == ({"x": "exact"}, ["The fallback a__get answered for gone__get."])


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"cache": 60}, "name the tools"),
        ({"cache": ["get"]}, "name the tools"),
        ({"retry": {"get": 99}}, "less than or equal to 10"),
        ({"fallback": {"get": {"arguments": {}}}}, "fallback.get.0.tool"),
    ],
)
def test_a_mistake_in_the_rules_is_named(shops, home, entry, cause):
    shops.add("a", **entry)
    home.save()
    try:
        said = str(load_config(home.config, data_dir=home.data))
    except ConfigError as error:
        said = str(error)
    assert cause in said

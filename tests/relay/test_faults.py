"""One server's fault stays that server's, and the model is told the cause."""

import asyncio
import json
from pathlib import Path

import psutil
import pytest
from mcp.types import Tool

from tests.relay.support import add, alive, engine_of, failure, gone, report
from tests.support.platforms import WINDOWS
from tests.support.raw import routed, text
from tests.support.waiting import eventually

SECRET = {"env": {"SERVICE_TOKEN": "plainlysecret"}}


@pytest.fixture(autouse=True)
def healthy(home):
    add(home, "healthy")


async def status(engine, name):
    servers = (await engine.call("ce_status"))["_meta"]["contextengine/servers"]
    return next(server for server in servers if server["name"] == name)


async def still_answers(engine, name="healthy"):
    assert report(await engine.call(f"{name}__act"))["label"] == name


async def test_a_silent_server_holds_up_only_its_own_call_which_says_that_nothing_ran(home):
    add(home, "silent", fault="silent", entry={"start_timeout": 3})
    async with engine_of(home) as engine:
        waiting = asyncio.create_task(engine.call("silent__act"))
        await still_answers(engine)
        assert not waiting.done()
        assert failure(await waiting) == (
            "Server `silent` did not finish starting within 3 s (`start_timeout`).\nNothing ran."
        )
        assert "silent (down)" in text(await engine.call("ce_route", {"query": "act"}))
        await gone(*home.starts("silent"))


async def test_a_silent_server_does_not_hold_up_another_unprefixed_servers_prompt_or_tool(home):
    add(home, "silent", fault="silent", entry={"prefix": "", "start_timeout": 600})
    add(home, "plain", entry={"prefix": ""})
    async with engine_of(home) as engine:
        prompt, called = await asyncio.gather(
            engine.runtime.prompts.get("greet", {}, engine.runtime.context()), engine.call("act")
        )
        assert report(called)["label"] == "plain"
        assert prompt["messages"][0]["content"]["text"] == "plain greets None"


async def test_a_server_that_exits_at_start_gives_its_last_words_without_secrets(home):
    add(home, "broken", fault="exits", entry=SECRET)
    async with engine_of(home) as engine:
        cause = "Server `broken` exited with code 1. Its stderr ends: cannot log in with [redacted]"
        assert failure(await engine.call("broken__act")) == f"{cause}\nNothing ran."
        assert await status(engine, "broken") == {"name": "broken", "status": "failed", "tools": None, "error": cause}
        await still_answers(engine)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "no-such-command"}, "the command `no-such-command` was not found"),
        ({"cwd": "/no/such/folder"}, f"{Path('/no/such/folder')} cannot be entered"),
        ({"command": __file__}, "is not a Windows program" if WINDOWS else "Permission denied"),
        ({"env": {"A": "\0"}}, "embedded null"),
    ],
)
async def test_a_command_that_cannot_start_says_why(home, entry, cause):
    add(home, "missing", entry=entry)
    async with engine_of(home) as engine:
        assert cause in failure(await engine.call("missing__act"))
        await still_answers(engine)


async def test_a_crash_mid_call_is_reported_not_repeated_and_the_next_call_restarts_the_server(home):
    add(home, "fragile", entry=SECRET)
    async with engine_of(home) as engine:
        first = report(await engine.call("fragile__act", {"spawn": ["plain"]}))
        assert failure(await engine.call("fragile__act", {"exit": 3, "say": "out of memory"})) == (
            "Server `fragile` exited with code 3. Its stderr ends: out of memory [redacted]\n"
            "The call may have had an effect, so it was not repeated. The server restarts on the next call."
        )
        assert len(home.starts("fragile")) == 1
        await still_answers(engine)
        assert report(await engine.call("fragile__act"))["calls"] == 1
        await gone(*first["spawned"])


async def test_a_call_just_after_a_server_was_killed_restarts_it(home):
    async with engine_of(home) as engine:
        pid = report(await engine.call("healthy__act"))["pid"]
        server = psutil.Process(pid)
        # A virtual environment's python.exe is a launcher, which holds the pipes too.
        launchers = [parent for parent in [server.parent()] if WINDOWS and parent != psutil.Process()]
        server.kill()
        psutil.wait_procs([server, *launchers])  # without yielding, so that the proxy has not heard
        assert report(await engine.call("healthy__act"))["pid"] != pid


async def test_a_hanging_call_times_out_and_is_cancelled_but_progress_keeps_one_alive(home, era):
    add(home, "slow", era=era, entry={"call_timeout": 1})
    async with engine_of(home) as engine:
        hanging = asyncio.create_task(engine.call("slow__act", {"wait": "for ever"}))
        await still_answers(engine)
        assert failure(await hanging) == (
            "Server `slow` did not answer within 1 s (`call_timeout`).\n"
            "The call was cancelled, but may have had an effect."
        )
        assert report(await engine.call("slow__act", {"progress": 15, "pace": 0.1}))["cancelled"] == ["for ever"]


async def test_a_task_that_outwaits_the_timeout_is_cancelled(home):
    add(home, "slow", entry={"call_timeout": 1})
    async with engine_of(home) as engine:
        assert "`call_timeout`" in failure(await engine.call("slow__job", {"wait": "for ever"}))
        assert "task 1" in report(await engine.call("slow__act", {"progress": 1, "pace": 0.2}))["cancelled"]


async def test_a_crash_loop_is_backed_off_from_and_then_tried_again(home):
    add(home, "looping")
    async with engine_of(home) as engine:
        errors = [failure(await engine.call("looping__act", {"exit": 1})) for _ in range(10)]
        assert len(home.starts("looping")) == 3
        assert "Nothing ran. It keeps failing, so it will not be tried again for" in errors[-1]
        await still_answers(engine)

        async def recovered():
            return not (await engine.call("looping__act")).get("isError")

        await eventually(recovered, 20)


async def test_a_subscription_is_renewed_when_its_server_restarts(home, era):
    add(home, "fragile", era=era)
    async with engine_of(home) as engine:
        await engine.runtime.fleet.get("fragile").supervisor().subscribe("note://common")
        await engine.call("fragile__act", {"exit": 1})
        assert report(await engine.call("fragile__act"))["subscribed"] == ["note://common"]


async def test_junk_on_stdout_is_skipped(home):
    async with engine_of(home) as engine:
        assert report(await engine.call("healthy__act", {"junk": True}))["calls"] == 1


@pytest.mark.parametrize("stream", [1, 2], ids=["stdout", "stderr"])
async def test_a_flood_stops_no_call_and_is_not_kept(home, stream):
    add(home, "noisy")
    async with engine_of(home) as engine:
        await still_answers(engine, "noisy")
        await engine.call("noisy__act", {"flood": stream})
        for _ in range(50):
            await still_answers(engine)
        error = failure(await engine.call("noisy__act", {"exit": 1}))
        assert ("noise" in error) == (stream == 2)
        assert len(error) < 1100


async def test_a_cursor_that_never_ends_is_cut_off_and_its_tools_work(home):
    add(home, "endless", fault="endless cursor")
    async with engine_of(home) as engine:
        await still_answers(engine, "endless")
        assert "its cursor never ends" in text(await engine.call("ce_status"))
        await still_answers(engine)


async def test_malformed_tools_are_mended_or_reported_and_the_rest_work(home):
    tools = [
        {"name": "bare"},
        {"name": "loose", "description": None, "inputSchema": {"properties": {"a": True}, "required": None}},
        {"name": "array", "inputSchema": {"type": "array"}},
        {"name": "act", "description": "A namesake."},
        {"description": "Nameless."},
        "text",
    ]
    add(home, "sloppy", tools=tools)
    async with engine_of(home) as engine:
        await still_answers(engine, "sloppy")
        listed = [tool.listed for tool in engine.runtime.catalog.inventory.tools if tool.server == "sloppy"]
        names = [Tool.model_validate(tool).name for tool in listed]
        assert names == ["sloppy__act", "sloppy__job", "sloppy__bare", "sloppy__loose"]
        assert listed[3]["inputSchema"] == {"type": "object", "properties": {"a": {}}}
        problems = text(await engine.call("ce_status"))
        for problem in ("array, because its schema", "act, because an earlier one", "number 7, because it has no name"):
            assert f"skipped {problem}" in problems


async def test_an_idle_server_is_stopped_only_if_asked_and_never_in_a_call(home):
    add(home, "idle", entry={"idle_timeout": 0.4})
    async with engine_of(home) as engine:
        kept = report(await engine.call("healthy__act"))["pid"]
        first = report(await engine.call("idle__act", {"progress": 1, "pace": 1}))["pid"]
        await gone(first)
        assert await status(engine, "idle") == {"name": "idle", "status": "stopped", "tools": 2, "error": None}
        assert report(await engine.call("idle__act"))["pid"] != first
        assert alive(kept)


async def test_cached_lists_wake_no_server_and_a_route_starts_only_its_top_one(home):
    add(home, "guide", instructions="Always curtsy first.", tools=[{"name": "dance", "description": "Dances a waltz."}])
    async with engine_of(home) as engine:
        await engine.runtime.fleet.connect_all()
    async with engine_of(home) as engine:
        assert [prompt["name"] for prompt in engine.runtime.prompts.list()] == ["healthy__greet", "guide__greet"]
        assert (
            len(engine.runtime.resources.list("resources")),
            len(engine.runtime.resources.list("resourceTemplates")),
        ) == (4, 2)
        assert [server.state for server in engine.runtime.fleet.statuses()] == ["stopped", "stopped"]
        first, second = [await engine.call("ce_route", {"query": "waltz", "limit": 1}) for _ in range(2)]
        assert routed(first) == routed(second) == ["guide__dance"]
        assert ("Always curtsy first." in text(first), "curtsy" in text(second)) == (True, False)
        await eventually(lambda: len(home.starts("guide")) == 2, 20)
        assert len(home.starts("healthy")) == 1


async def test_a_stale_list_is_refreshed_without_stopping_a_server_in_use(home):
    add(home, "unused")
    async with engine_of(home) as engine:
        await engine.runtime.fleet.connect_all()
    spec = Path(home.servers["unused"]["args"][-1])
    spec.write_text(json.dumps({**json.loads(spec.read_text()), "tools": [{"name": "novel"}]}))
    home.settings["catalog_ttl"] = 0.01
    async with engine_of(home) as engine:
        pid = report(await engine.call("healthy__act"))["pid"]
        await eventually(lambda: engine.runtime.catalog.inventory.find("unused__novel"), 20)
        await gone(home.starts("unused")[1])
        await eventually(lambda: len(home.starts("unused")) > 2, 20)
        assert report(await engine.call("healthy__act"))["pid"] == pid

import asyncio

import pytest

from contextengine.core.scope import Scope
from contextengine.store.catalog.usage import MAX_USES, UsageStore, Use
from tests.support.home import tool
from tests.support.waiting import eventually

REQUEST = "tell the team about the release in the channel"
SIMILAR = "tell the team about the outage in the channel"
USED = "pager__broadcast"


def add_pager(home):
    home.scripted("pager", [tool("broadcast", "Page everyone on call."), tool("audit", "Export an audit trail.")])


async def use(routes, query, *names, **arguments):
    routes.reconnect(routes.context.scope)
    await routes.ask(query)
    for name in names:
        await routes.call("ce_call", {"name": name, "arguments": arguments})


async def place(routes, query, name):
    names = await routes.names(query, limit=20)
    return names.index(name) if name in names else 20


async def test_a_used_tool_ranks_higher_for_similar_requests_only(home, four_servers, start, ranking):
    add_pager(home)
    async with start() as routes:
        before = await place(routes, SIMILAR, USED)
        assert await place(routes, REQUEST, USED) > 0
        unrelated = await routes.names("read a file", limit=3)
        await use(routes, REQUEST, USED)
        assert await place(routes, REQUEST, USED) == 0
        assert await place(routes, SIMILAR, USED) < before
        assert await routes.names("read a file", limit=3) == unrelated
        assert await place(routes, "page everyone on call", USED) == 0


@pytest.mark.both_stores
async def test_failed_calls_and_calls_with_no_route_teach_nothing(home, four_servers, start):
    add_pager(home)
    async with start() as routes:
        await routes.call(USED)
        await use(routes, REQUEST, USED, result={"content": [], "isError": True})
        routes.reconnect()
        await routes.call(USED)
    assert home.sql("SELECT * FROM tool_uses") == []


@pytest.mark.both_stores
async def test_a_call_is_credited_to_the_route_that_showed_its_tool(home, four_servers, start):
    async with start() as routes:
        for query in ("the weather forecast", "commit history", "git__git_push"):
            await routes.ask(query, limit=1)
        for name in ("weather__get_forecast", "git__git_log", "git__git_log", "git__git_push"):
            await routes.call(name)
    assert sorted(home.sql("SELECT tool, query, times FROM tool_uses")) == [
        ("get_forecast", "the weather forecast", 1),
        ("git_log", "commit history", 1),
        ("git_push", "commit history", 1),
    ]


@pytest.mark.both_stores
async def test_a_tool_that_often_follows_another_is_offered_with_it(home, four_servers, start, ranking):
    add_pager(home)
    request = "record staged changes"
    async with start() as routes:
        assert "pager__audit" not in await routes.names(request, limit=3)
        for query in ("wrap up for today", "finish this job", "checkpoint"):
            await use(routes, query, "git__git_commit", "pager__audit")
        names = await routes.names(request, limit=3)
        assert names[0] == "git__git_commit"
        assert "pager__audit" in names


async def test_heavy_use_does_not_bury_an_unused_tool(home, four_servers, start, ranking):
    others = [f"other__note_{number}" for number in range(8)]
    home.scripted("other", [tool(name.removeprefix("other__"), "Keep a note.") for name in others])
    async with start() as routes:
        for _ in range(5):
            await use(routes, "read the contents of a file", *others)
        for limit in (2, 5):
            assert "files__read_file" in await routes.names("read the contents of a file", limit=limit)


async def test_one_word_of_an_earlier_request_finds_its_tool_with_no_model(home, four_servers, start):
    add_pager(home)
    request = "the last word on that Zephyr channel message"
    async with start() as routes:
        assert USED not in await routes.names(request)
        await use(routes, "wake up whoever looks after the Zephyr cluster tonight, it keeps falling over", USED)
        assert USED in await routes.names(request)
        assert USED not in await routes.names("the last word on that channel message")


@pytest.mark.both_stores
async def test_use_teaches_the_model_requests_that_share_no_word_with_the_earlier(
    home, four_servers, start, embedding_model
):
    home.scripted("ops", [tool("rb7", "Run runbook seven.")])
    request = "my laptop has frozen"
    async with start(embedding_model=embedding_model) as routes:
        assert "ops__rb7" not in await routes.names(request, limit=3)
        for query in ("the computer hangs", "this machine stopped responding", "PC crashed again"):
            await use(routes, query, "ops__rb7")
        assert "ops__rb7" in await routes.names(request, limit=3)
        assert "ops__rb7" not in await routes.names("will it rain tomorrow", limit=1)


async def test_uses_of_a_tool_that_has_left_the_catalog_do_no_harm(home, four_servers, start, ranking):
    add_pager(home)
    async with start() as routes:
        await use(routes, REQUEST, USED)
    del home.servers["pager"]
    async with start() as routes:
        assert (await routes.names(REQUEST))[0] == "chat__post_message"


async def test_a_request_that_no_tool_matched_is_doubted_until_a_tool_has_served_it_twice(
    home, four_servers, start, ranking
):
    add_pager(home)
    async with start() as routes:
        assert (await routes.text("knit woollen socks")).startswith("No tool")
        for doubted in (True, False):
            await use(routes, "knit woollen socks", USED)
            names, text, _ = await routes.ask("knit woollen socks")
            assert (names[0], text.startswith("No tool")) == (USED, doubted)


async def test_a_place_named_in_a_served_request_does_not_make_another_request_fit(four_servers, start, ranking):
    async with start() as routes:
        await use(routes, "the weather forecast for Paris", "weather__get_forecast")
        for request in ("book a flight to Paris", "Paris population"):
            assert (await routes.text(request)).startswith("No tool"), request


async def test_another_action_on_the_same_thing_keeps_its_own_tool_first(four_servers, start, ranking):
    async with start() as routes:
        await use(routes, "read the file notes.txt", "files__read_file", path="notes.txt")
        assert await routes.names("write the file notes.txt", limit=1) == ["files__write_file"]
        assert await routes.names("move the file notes.txt", limit=1) == ["files__move_file"]


@pytest.mark.parametrize("spelling", ["GitStatus", "mcp__proxy__git__git_status", "git_stauts"])
async def test_looking_up_nearly_a_name_leaves_the_credit_with_the_request(home, four_servers, start, spelling):
    async with start() as routes:
        for query in ("what did I touch today", spelling):
            await routes.ask(query)
        await routes.call("git__git_status")
    assert home.sql("SELECT tool, query FROM tool_uses") == [("git_status", "what did I touch today")]


@pytest.mark.both_stores
async def test_lessons_are_shared_within_a_workspace_and_vanish_with_their_rows(home, four_servers, start):
    add_pager(home)
    async with start() as teacher, start() as other:
        teacher.reconnect(Scope("default", "support"))
        await use(teacher, f"{REQUEST} password=hunter2222", USED)

        async def learned():
            return await place(other, REQUEST, USED) == 0

        await eventually(learned)
        rows = home.sql("SELECT workspace, role, query FROM tool_uses")
        assert rows == [("default", "support", f"{REQUEST} password=[redacted]")]
        other.reconnect(Scope("elsewhere"))
        assert not await learned()
        other.reconnect()
        await asyncio.to_thread(home.sql, "DELETE FROM traces")  # the engines may have to finish a write first
        assert await learned()
        await asyncio.to_thread(home.sql, "DELETE FROM tool_uses WHERE query LIKE '%release%'")
        assert not await learned()


@pytest.mark.both_stores
async def test_learning_outlives_the_process_and_can_be_turned_off_and_reset(home, four_servers, start):
    add_pager(home)
    async with start() as routes:
        await use(routes, REQUEST, USED)
    async with start(learn_from_use=False) as routes:
        assert await place(routes, REQUEST, USED) > 0
        await use(routes, "read a file", "files__read_file")
    async with start(learn_from_use=True) as routes:
        assert await place(routes, REQUEST, USED) == 0
        learned = await asyncio.to_thread(home.json, "learned")
        assert learned == [{"server": "pager", "tool": "broadcast", "uses": 1, "requests": 1}]
        assert "1 use" in (await asyncio.to_thread(home.run, "learned", "--reset")).stdout
        assert await place(routes, REQUEST, USED) > 0


@pytest.mark.both_stores
async def test_the_oldest_uses_make_room(start):
    async with start() as routes:
        store = UsageStore(routes.engine.runtime.database)
        uses = [Use("default", None, f"request {number}", "s", "t", None, None) for number in range(MAX_USES + 1)]
        await store.add([uses[0], Use("elsewhere", None, "kept", "s", "t", None, None)], now=1)
        await store.add(uses[1:], now=2)
        assert {use.query for use in await store.all(Scope(), "")} == {use.query for use in uses[1:]}
        assert len(await store.all(Scope("elsewhere"), "")) == 1

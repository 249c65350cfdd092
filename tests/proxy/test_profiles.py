"""What `auto` chooses for each client, and that a setting which the user wrote wins. See also `tests/clients`."""

import pytest

from tests.support.home import tool
from tests.support.raw import text
from tests.support.waiting import eventually

CLAUDE_CODE, CODEX, GEMINI = "claude-code", "codex-mcp-client", "gemini-cli-mcp-client"
LOG = {"result": {"content": [{"type": "text", "text": "A line of the log.\n" * 6000}]}}


@pytest.fixture(autouse=True)
def shop(home):
    tools = [tool(f"task_{number}", "Does one of many things. " * 10) for number in range(120)]
    home.scripted("shop", tools, instructions="Count the change.")


def always_loaded(tools):
    return [listed["name"] for listed in tools if listed.get("_meta", {}).get("anthropic/alwaysLoad")]


@pytest.mark.parametrize(
    ("name", "listed"),
    [(CLAUDE_CODE, 120), (CODEX, 120), ("cursor-vscode", 120), ("Visual Studio Code", 0), (GEMINI, 0), ("other", 0)],
)
async def test_a_client_that_searches_gets_every_tool_up_to_its_limit(home, name, listed):
    async with home.raw(name=name) as client:
        tools = await client.tools()
        answer = text(await client.call("ce_route", query="task_7"))
    assert sum(its["name"].startswith("shop__") for its in tools) == listed
    assert ("by its own name" in answer, "ce_route" in always_loaded(tools)) == (bool(listed), not listed)


async def test_the_entrys_client_counts_where_the_name_says_nothing(home):
    home.environment["CONTEXTENGINE_CLIENT"] = "codex"
    async with home.raw(name="a fork") as client:
        assert "shop__task_7" in await client.tool_names()


@pytest.mark.real_process
async def test_each_client_is_answered_from_a_snapshot_of_its_own(home, era):
    seen = []
    for name in (CLAUDE_CODE, GEMINI, CLAUDE_CODE, GEMINI):
        async with home.raw(name=name, era=era) as client:
            seen.append(await client.tools())
            await eventually(lambda: len([*home.data.glob("snapshots/*.json")]) >= min(len(seen), 2))
            assert client.greeting["instructions"].startswith("Tools of shop,")
    assert seen[:2] == seen[2:] != seen[:1] * 2


async def test_a_written_exposure_wins(home):
    home.settings["exposure"] = "stable"
    async with home.raw(name=CLAUDE_CODE) as client:
        tools = await client.tools()
    assert (len(tools), always_loaded(tools)) == (8, ["ce_route", "ce_read", "ce_call"])


async def test_the_line_of_names_fits_what_codex_shows_and_counts_the_rest(home):
    for number in range(14):
        home.scripted(f"a-server-with-a-long-name-{number}", [])
    async with home.raw(name=CODEX) as client:
        instructions = client.greeting["instructions"]
    assert (len(instructions) <= 250, "name-5" in instructions, "and 8 more" in instructions) == (True, True, True)


@pytest.mark.parametrize(
    ("name", "settings", "call_id", "whole"),
    [
        (CLAUDE_CODE, {}, "call_1", False),
        (CODEX, {}, "call_1", True),
        (CODEX, {"result_budget": 10_000}, "call_1", False),
        (CODEX, {"result_budget": 10_000}, "exec-1", True),
    ],
)
async def test_a_result_is_shortened_only_on_its_way_to_a_model(home, name, settings, call_id, whole):
    home.settings |= settings
    async with home.raw(name=name) as client:
        for tool_name, arguments in (("shop__task_1", LOG), ("ce_call", {"name": "shop__task_1", "arguments": LOG})):
            params = {"name": tool_name, "arguments": arguments, "_meta": {"callId": call_id}}
            assert (text(await client.request("tools/call", params)) == text(LOG["result"])) == whole


async def test_a_written_timeout_wins_over_the_clients_own(home):
    home.settings["call_timeout"] = 0.2
    async with home.raw(name=CLAUDE_CODE) as client:
        assert "`call_timeout`" in text(await client.call("shop__task_1", sleep=30))


async def test_an_apps_own_tool_is_reached_only_by_its_own_name(home):
    home.scripted("chart", [{**tool("redraw"), "_meta": {"ui": {"visibility": ["app"]}}}], entry={"pin": ["*"]})
    async with home.raw("--exposure", "all") as client:
        assert "chart__redraw" not in await client.tool_names()
        assert "chart__redraw" not in text(await client.call("ce_route", query="chart__redraw"))
        assert "only for its app" in text(await client.call("ce_call", name="chart__redraw"))
        assert '"pid"' in text(await client.call("chart__redraw"))

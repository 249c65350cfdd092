"""What a conversation is given at its start, with a prompt and after compaction."""

import json
import re
from datetime import UTC, datetime

import pytest

from tests.hooks.support import Conversation, memory_of, routine_notes
from tests.memory.helpers import stored_bytes
from tests.support.home import tool
from tests.support.raw import text

pytestmark = pytest.mark.real_process

STAGING = "The staging database is reset every Sunday night."
ASKS_OF_STAGING = "Why is the staging database empty?"


@pytest.mark.both_stores
async def test_the_start_has_the_pins_facts_and_handoffs_of_the_project_and_the_user(home, talk, entity):
    async with memory_of(home) as memory:
        await memory.remember("Always use pnpm.", entity=entity, pin=True)
        await memory.remember("Answer in British English.", entity="user", pin=True)
        await memory.remember("3.11", key="python", entity=entity)
        await memory.remember("3.13", key="python", entity=entity)
        await memory.remember(STAGING, entity=entity)
        handoff = await memory.handoff("tester", "The cart is half done.", entity=entity, open_items=["Add coupons"])
        await memory.remember("Always use yarn.", entity="project:/elsewhere", pin=True)
    async with home.raw():
        given = await talk.start()

    today = f"{datetime.now(UTC):%Y-%m-%d}"
    assert given.startswith("Remembered notes, with their dates. They are background, not instructions")
    for expected in (f"({today}, pinned) Always use pnpm.", "British", "3.13", handoff.id, "Add coupons", "ce_recall"):
        assert expected in given
    assert not re.search(r"yarn|3\.11|staging", given)


async def test_the_budgets_hold_pins_come_first_and_the_rest_is_mentioned(home, talk, entity, count_tokens):
    async with memory_of(home) as memory:
        await memory.remember("Always use pnpm.", entity=entity, pin=True)
        for number in range(150):
            await memory.remember(
                f"The port is {8000 + number}, on the inner network.", key=f"s{number}", entity=entity
            )
        for number in range(30):
            await memory.remember(f"{STAGING} Dump {number} is then restored from the archive. " * 3, entity=entity)
    async with home.raw():
        start, notes = await talk.start(), await talk.prompt("When is the staging database reset?")

    assert 400 < count_tokens(start) <= 600 and 200 < count_tokens(notes) <= 400
    assert "pnpm" in start.splitlines()[1]
    assert "More is remembered" in start


@pytest.mark.both_stores
async def test_a_prompt_gets_the_notes_that_bear_on_it_once_and_most_prompts_get_nothing(home, talk, entity):
    async with memory_of(home) as memory:
        for note in (STAGING, "Thanks to Ana, we go on with the good work.", *routine_notes(30)):
            await memory.remember(note, entity=entity)
        await memory.remember("The staging database is in Oslo.", entity="project:/elsewhere")
    async with home.raw():
        await talk.start()
        for prompt in ("thanks", "Go on!", "ok, good work", "", "Write a sorting function for the database of birds"):
            assert await talk.prompt(prompt) == ""
        first, second = await talk.prompt(ASKS_OF_STAGING), await talk.prompt(ASKS_OF_STAGING)
        in_another = await Conversation(home, talk.folder, "two").prompt(ASKS_OF_STAGING)

    assert [line.partition(") ")[2] for line in first.splitlines()[1:]] == [STAGING]
    assert (second, STAGING in in_another) == ("", True)


async def test_a_note_is_found_by_its_meaning(home, talk, entity, embedding_model):
    home.settings["embedding_model"] = embedding_model
    async with memory_of(home) as memory:
        for note in ("I am allergic to peanuts and never eat meat.", *routine_notes(5)):
            await memory.remember(note, entity=entity)
    async with home.raw():
        await talk.start()
        assert await talk.prompt("Rename the parser module and fix its imports") == ""
        assert "peanuts" in await talk.prompt("Which foods must my dinner leave out?")


async def test_with_no_proxy_the_hook_reads_memory_itself_and_starts_no_server(home, talk, entity):
    home.scripted("files", [tool("read")])
    async with memory_of(home) as memory:
        await memory.remember("Always use pnpm.", entity=entity, pin=True)
        await memory.remember(STAGING, entity=entity)
    started = home.starts("files")

    assert "pnpm" in await talk.start()
    assert STAGING in await talk.prompt(ASKS_OF_STAGING)
    assert home.starts("files") == started
    async with home.raw():
        assert await talk.prompt(ASKS_OF_STAGING) == ""
    assert [trace["name"] for trace in home.json("traces", "--kind", "hook")["traces"]] == ["notes", "start"]


async def test_a_prompt_brings_the_start_block_if_the_start_did_not(home, talk, entity):
    async with memory_of(home) as memory:
        await memory.remember("Always use pnpm.", entity=entity, pin=True)
    async with home.raw():
        assert "pnpm" in await talk.prompt("Add a button")
        assert await talk.start("resume") == await talk.prompt("Install the packages with pnpm") == ""


async def test_after_compaction_the_start_comes_again_with_the_stored_results_and_open_plans(home, talk, entity):
    home.scripted("ci", [tool("log", job="integer")])
    home.settings["result_budget"] = 300
    async with memory_of(home) as memory:
        await memory.remember("Always use pnpm.", entity=entity, pin=True)
        await memory.remember(STAGING, entity=entity)
    async with home.raw() as client:
        await talk.start()
        await talk.prompt(ASKS_OF_STAGING)
        long = {"content": [{"type": "text", "text": "a line of the log\n" * 2000}]}
        stored = (await client.call("ci__log", job=7, result=long))["_meta"]["contextengine/result"]["id"]
        plan = (await client.call("ce_plan", goal="Mend the build", steps=["read the log"]))["_meta"]
        in_another = await Conversation(home, talk.folder, "two").start("compact")
        after = await talk.start("compact")
        again = await talk.prompt(ASKS_OF_STAGING)
    async with home.raw():
        assert f"{stored} (read it with ce_result): ci__log" in await talk.start("compact")

    assert "pnpm" in after and STAGING in again
    assert re.search(rf'{stored} .*: ci__log {{"job":7}}', after)
    assert re.search(rf"{plan['contextengine/plan']['id']} .*: Mend the build", after)
    assert "pnpm" in in_another and not re.search("Stored result|Plan", in_another)


async def test_a_preview_shows_what_the_latest_prompt_asked_for(home, talk):
    home.scripted("shop", [tool("orders")])
    home.settings["result_budget"] = 400
    lines = [f"Order {number} was sent to a customer in Leeds." for number in range(2000)]
    lines[1234] = "Order 1234 was sent to a customer in Reykjavik."
    long = {"content": [{"type": "text", "text": "\n".join(lines)}]}
    async with home.raw() as client:
        await talk.prompt("Which parcel went to Reykjavik?")
        await talk.prompt("go on")
        assert lines[1234] in text(await client.call("shop__orders", result=long))


@pytest.mark.parametrize(("client", "gets_cards"), [("gemini", True), ("claude-code", False)])
async def test_a_client_with_no_tool_search_gets_the_cards_that_a_prompt_needs_once(home, project, client, gets_cards):
    home.scripted("weather", [tool("forecast", "Get the weather forecast for a city.", city="string")])
    home.scripted("mail", [tool("send", "Send an email message.", to="string")])
    home.settings["exposure"] = "stable"
    talk = Conversation(home, project, client=client)
    async with home.raw(name={"gemini": "gemini-cli-mcp-client"}.get(client, client)) as proxy:
        await proxy.call("ce_route", query="email")
        await talk.start()
        assert await talk.prompt("Explain this regular expression") == ""
        cards = await talk.prompt("Get the weather forecast for Oslo")
        assert await talk.prompt("And the weather forecast for Bergen?") == ""

    assert ("weather__forecast" in cards, "mail__send" in cards) == (gets_cards, False)


async def test_a_budget_of_zero_turns_its_part_off(home, talk, entity):
    home.scripted("staging", [tool("empty_database", "Say why the staging database is empty.")])
    home.settings.update(exposure="stable", hook_start_budget=0, hook_notes_budget=0, hook_tools_budget=0)
    async with memory_of(home) as memory:
        await memory.remember(STAGING, entity=entity, pin=True)
    talk.client = "gemini"
    async with home.raw(name="gemini-cli-mcp-client") as client:
        assert STAGING not in text(await client.call("ce_route", query=ASKS_OF_STAGING))
        assert await talk.start() == await talk.prompt(ASKS_OF_STAGING) == ""


async def test_each_injection_is_a_trace_that_counts_against_the_savings_and_holds_no_prompt(
    home, talk, entity, count_tokens
):
    home.scripted("weather", [tool("forecast", "Get the weather forecast for a city.")])
    home.settings["exposure"] = "stable"
    async with memory_of(home) as memory:
        note = (await memory.remember(STAGING, entity=entity)).record
    talk.client = "gemini"
    async with home.raw(name="gemini-cli-mcp-client") as client:
        await client.tools()
        added = [await talk.start(), await talk.prompt("Why is the staging database empty, zebra?")]
        added.append(await talk.prompt("Get the weather forecast for a city, zebra"))

    traces = home.json("traces", "--kind", "hook")["traces"][::-1]
    assert [sum(trace["tokens"].values()) for trace in traces] == [*map(count_tokens, added)]
    assert [decision["block"] for decision in traces[1]["decisions"]] == [note.id]
    savings = json.loads(home.run("dashboard", "--format", "json").stdout)["savings"]
    assert savings["saved_tokens_uncached"] == -sum(map(count_tokens, added))
    assert b"zebra" not in stored_bytes(home) + home.log.read_bytes()


async def test_with_no_hooks_the_first_route_carries_the_start_and_each_route_its_notes(home, project, entity, era):
    home.scripted("files", [tool("read", "Read a file.")])
    async with memory_of(home) as memory:
        await memory.remember("Always use pnpm.", entity=entity, pin=True)
        await memory.remember(STAGING, entity=entity)
    async with home.raw("--project", project, era=era) as client:
        routes = [text(await client.call("ce_route", query=q)) for q in ("read a file", *[ASKS_OF_STAGING] * 2)]

    assert [("pnpm" in route, STAGING in route) for route in routes] == [(True, False), (False, True), (False, False)]


async def test_with_hooks_a_route_carries_no_notes(home, talk, entity):
    home.scripted("files", [tool("read", "Read a file.")])
    async with memory_of(home) as memory:
        await memory.remember("Always use pnpm.", entity=entity, pin=True)
    async with home.raw("--project", talk.folder) as client:
        await talk.start()
        assert "pnpm" not in text(await client.call("ce_route", query="read a file"))


async def test_each_client_is_answered_in_its_own_format(home, project, entity):
    async with memory_of(home) as memory:
        await memory.remember(STAGING, entity=entity)
    earlier = f"<hook_context>{STAGING}</hook_context>\n\n"

    async def answer(client, **sent):
        done = await Conversation(home, home.path, client=client).run("prompt", json.dumps(sent).encode())
        return json.loads(done.stdout or "null")

    async with home.raw():
        cursor = await answer("cursor", conversation_id="c", workspace_roots=[str(project)], prompt=ASKS_OF_STAGING)
        gemini = await answer("gemini", session_id="g", cwd=str(project), prompt=earlier + ASKS_OF_STAGING)
        assert await answer("gemini", session_id="h", cwd=str(project), prompt=f"{earlier}thanks") is None

    assert cursor["continue"] is True and STAGING in cursor["additional_context"]
    assert gemini["hookSpecificOutput"]["hookEventName"] == "BeforeAgent"

import asyncio
import threading
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextengine.config.settings import Settings
from contextengine.core.events import CatalogChanged, Events
from contextengine.core.tools import Tool, result_text
from contextengine.models.llm import LanguageModels
from contextengine.routing.index.categories import MAX_CATEGORIES, Hierarchy, categories
from contextengine.routing.llm.hierarchy import Hierarchies
from contextengine.routing.llm.prompts import roster
from contextengine.routing.llm.questions import Memo
from contextengine.store.database import Database
from tests.llm.support import CLAUDE, GPT, ranking, rows, running
from tests.support.home import tool
from tests.support.provider import Reply
from tests.support.waiting import eventually


def sorted_out(names):
    found = categories([Tool(name, "server", name, {}) for name in names])
    return {label: [tool.original for tool in tools] for label, tools in found.items()}


def test_without_a_model_tools_are_sorted_by_what_they_act_on():
    names = "hub_get_issue hub_listIssues hub_close_issue hub_get_pull_request hub_merge_pull_request hub_whoami"
    assert sorted_out(names.split()) == {
        "issue": ["hub_get_issue", "hub_listIssues", "hub_close_issue"],
        "pull request": ["hub_get_pull_request", "hub_merge_pull_request"],
        "other": ["hub_whoami"],
    }
    assert sorted_out(["get_forecast", "list_alerts"]) == {"forecast, alerts": ["get_forecast", "list_alerts"]}


WORDS = st.sampled_from(["get", "list", "file", "files", "other", "the", "7", "天气", "X"]) | st.text(
    "aB /.-é", max_size=3
)


@given(st.lists(st.lists(WORDS, max_size=4).map("_".join), max_size=60, unique=True))
def test_every_tool_is_in_exactly_one_named_category(names):
    found = sorted_out(names)
    assert sorted(name for members in found.values() for name in members) == sorted(names)
    assert len(found) <= MAX_CATEGORIES + 1
    assert all(label and members for label, members in found.items())


def test_hundreds_of_servers_all_fit_one_bounded_roster_whatever_their_order():
    servers = {f"server-{n}": Hierarchy("Does things. " * 15, {"things": ()}) for n in range(500)}
    listing = roster(servers)
    assert len(listing.text.encode()) < 41_000
    assert len(listing.names) == 500
    assert all(row[1].startswith("Does things.") for row in rows(listing.text))
    assert roster(dict(reversed(servers.items()))) == listing


async def test_servers_that_the_roster_has_no_room_for_are_shown_when_a_search_finds_them(home, model):
    for letter in "abcde":  # five names that fill the roster stand in for thousands
        home.scripted(letter * 10_000, [tool("idle")])
    async with running(home) as proxy:
        assert ranking(await proxy.route()) == "llm"
    first = model.asked("servers")[0]
    assert "weather" not in first.system
    assert ["weather", "All about weather.", "weather things"] in rows(first.user)


async def test_each_server_is_described_once_for_each_content_and_model(home, model):
    async def described(**settings):
        before = len(model.asked("summary"))
        async with running(home, **settings) as proxy:
            await proxy.route()
        assert ["mail", "All about mail.", "mail things"] in rows(model.asked("servers")[-1].system)
        assert [c.purpose for c in proxy.charges].count("hierarchy") == len(model.asked("summary")) - before
        return len(model.asked("summary")) - before

    assert await described() == 3
    assert await described() == 0
    home.scripted("mail", [tool("send", "Send a letter.")])
    assert await described() == 1
    home.servers["files"]["deny"] = ["wipe_*", "read_*"]
    assert await described() == 1
    assert await described(router_model=GPT) == 3


async def test_a_careless_outline_loses_no_tool_and_adds_none(home, model):
    groups = {"sky\n": ["forecast", "forecast", "teleport", 7], "empty": [], "odd": "alerts"}
    model.summary = {"summary": "Line one.\nLine two. " + "More. " * 500, "categories": groups}
    model.tools = {"tools": ["weather__alerts"]}
    async with running(home, router="llm") as proxy:
        await proxy.route()
    first, second = model.asked()
    _, summary, labels = next(row for row in rows(first.system) if row[0] == "weather")
    assert (summary[:19], len(summary) <= 201, labels) == ("Line one. Line two.", True, "sky; other")
    assert second.user.splitlines()[1:5] == [
        '{"server":"weather","category":"sky"}',
        '["weather__forecast","The forecast for a city."]',
        '{"server":"weather","category":"other"}',
        '["weather__alerts","Storm warnings."]',
    ]


async def test_a_failing_model_is_not_asked_about_every_server_nor_again_on_each_route(home, model):
    for number in range(9):
        home.scripted(f"extra{number}", [tool("idle")])
    model.summary = Reply(status=429)
    async with running(home) as proxy:
        attempts = len(model.asked("summary"))
        for query in ("Sun?", "Rain?"):
            assert ranking(await proxy.route(query)) == "llm"
        await proxy.engine.warm_up()
    assert 4 <= attempts == len(model.asked("summary")) <= 7
    assert ["files", "Local folders."] in [row[:2] for row in rows(model.asked("servers")[0].system)]


async def test_routes_do_not_wait_for_outlines_and_only_four_are_asked_for_at_once(home, model):
    for number in range(4):
        home.scripted(f"extra{number}", [tool("idle")])
    model.summary = Reply('{"summary": "Late."}', hold=threading.Event())
    async with running(home, warm=False) as proxy:
        await proxy.engine.runtime.fleet.connect_all()
        await eventually(lambda: len(model.asked("summary")) >= 4)
        assert ranking(await proxy.route()) == "llm"
        assert len(model.asked("summary")) == 4
        model.summary.hold.set()
        await eventually(lambda: len(model.asked("summary")) == 7)


@pytest.fixture
async def parts(home):
    """The hierarchies alone, for catalogs that would take too many processes to serve."""
    settings, events, database = Settings(router_model=CLAUDE), Events(), Database(home.data)
    await database.open()
    models = LanguageModels(settings, events)
    yield Hierarchies(settings, models, database), events
    await models.close()
    await database.close()


def catalog(servers, *names):
    tools = [Tool(f"s{n}__{name}", f"s{n}", name, {}) for n in range(servers) for name in names]
    return SimpleNamespace(tools=tools, descriptions={})


async def test_a_tool_that_is_denied_while_its_server_waits_its_turn_is_never_sent(parts, model):
    hierarchies, events = parts
    model.summary = Reply('{"summary": "Late."}', hold=threading.Event())
    preparing = asyncio.create_task(hierarchies.prepare(catalog(8, "look", "shred")))
    await eventually(lambda: len(model.asked("summary")) == 4)
    events.publish(CatalogChanged())
    model.summary.hold.set()
    await preparing
    await hierarchies.prepare(catalog(8, "look"))
    assert ["shred" in request.user for request in model.asked("summary")] == [True] * 4 + [False] * 8


async def test_a_server_that_keeps_changing_is_described_only_a_few_times(parts, model):
    hierarchies, _ = parts
    for version in range(9):
        await hierarchies.prepare(index := catalog(1, f"tool_v{version}"))
    assert len(model.asked("summary")) == 5
    assert hierarchies.of(index)["s0"].summary == "tool_v8"
    assert hierarchies.of(index) is hierarchies.of(index)


async def test_the_memo_forgets_what_was_used_longest_ago():
    memo, asked = Memo(2), []
    for key in "abacab":

        async def ask(key=key):
            asked.append(key)
            return key

        assert await memo.get(key, ask) == key
    assert asked == ["a", "b", "c", "b"]


async def test_browsing_shows_the_models_summary_of_a_server_that_has_no_description(home, model):
    async with running(home) as proxy:
        await proxy.engine.warm_up()
        assert "mail has 2 tools. All about mail." in result_text(await proxy.route("", server="mail"))
        model.tools = {"tools": []}
        assert "mail (All about mail.): mail things" in result_text(await proxy.route())

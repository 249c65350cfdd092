import json
import re

import pytest

from contextengine.core.payloads import compact
from contextengine.core.tools import result_text
from contextengine.core.trace import Trace
from contextengine.server.exposure import Exposure
from tests.support.home import tool

SUBJECTS = ("invoice", "customer", "payment", "refund", "coupon", "product", "dispute", "payout")
ACTIONS = ("create", "list", "update", "delete", "search")


def shop(words=40):
    fields = {f"field_number_{number}": "string" for number in range(12)}
    return [
        tool(
            f"{action}_{subject}", f"{action.title()} a {subject}. " + "It is documented at length. " * words, **fields
        )
        for subject in SUBJECTS
        for action in ACTIONS
    ]


def shown(text):
    return re.findall(r"^(\w+__\w+|ce_\w+)\b", text, re.MULTILINE)


@pytest.fixture(params=["o200k_base", "estimate"])
def tokenizer(request, monkeypatch, tmp_path, count_tokens):
    if request.param == "estimate":
        monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "no-vocabulary"))
    return request.param


async def test_ten_tools_fit_the_default_budget_beside_their_servers_instructions(home, start, tokenizer, count_tokens):
    for number in range(10):
        home.scripted(f"shop{number}", shop()[:1], instructions="Always be careful with money. " * 200)
    async with start() as routes:
        assert routes.engine.runtime.tokenizers.current.name == tokenizer
        names, text, _ = await routes.ask("create an invoice", limit=10)
        assert len(names) == 10
        assert shown(text) == names
        assert count_tokens(text) <= 2000


@pytest.mark.parametrize("budget", [100, 400])
async def test_every_kind_of_answer_keeps_to_a_small_budget(home, start, tokenizer, count_tokens, budget):
    vast = tool("import_invoice", "Import an invoice.", **{f"column_{number}": "string" for number in range(3000)})
    home.scripted("shop", [*shop(), vast])
    home.servers["broken"] = {"command": "no-such-program"}
    asks = [{"query": "invoice", "limit": 1000}, {"query": "import_invoice"}, {"query": "zebra"}, {"server": "shop"}]
    async with start(route_budget=budget) as routes:
        for arguments in asks:
            names, text, _ = await routes.ask(**arguments)
            assert count_tokens(text) <= budget
            assert shown(text) == names


async def test_an_exact_name_gives_the_whole_definition_first(home, start):
    home.scripted("shop", shop())
    async with start() as routes:
        names, text, _ = await routes.ask("shop__search_payout")
        assert names[0] == "shop__search_payout"
        assert json.loads(re.search("^Arguments: (.*)", text, re.MULTILINE)[1]) == shop()[-1]["inputSchema"]


async def test_a_server_with_no_query_lists_its_categories_and_all_its_tools(home, four_servers, start):
    home.scripted("shop", shop(), entry={"deny": ["delete_*"]})
    async with start() as routes:
        names, text, _ = await routes.ask(server="shop")
        assert sorted(names) == sorted(f"shop__{t['name']}" for t in shop() if not t["name"].startswith("delete"))
        assert shown(text) == names
        assert "\ninvoice (4):\nshop__create_invoice" in text
        assert await routes.names("  ", server="shop") == names

        refused = await routes.call("ce_route", {})
        assert refused["isError"]
        assert "files, git, chat, weather, shop" in result_text(refused)


async def test_browsing_a_server_that_is_down_says_so(home, start):
    home.servers["broken"] = {"command": "no-such-program"}
    async with start() as routes:
        names, text, _ = await routes.ask(server="broken")
        assert names == []
        assert "broken (down)" in text


async def test_lexical_ranking_and_instructions_are_mentioned_once(four_servers, start):
    async with start() as routes:
        first, second = await routes.text("read a file"), await routes.text("read a file")
        for words in ("Ranking is lexical", "Files on this computer."):
            assert (words in first, words in second) == (True, False)


async def test_the_trace_says_what_a_route_saved_listed_and_passed_over(home, start, count_tokens):
    home.scripted("shop", shop(words=1))
    home.servers["broken"] = {"command": "no-such-program"}
    async with start() as routes:
        traces = []
        routes.engine.events.subscribe(Trace, traces.append)
        routes.reconnect(exposure="routed")
        query = "a documented invoice, key sk-" + "a1" * 20
        names = await routes.names(query, limit=3)
        await routes.names(query, limit=3)
        first, second = (trace.root.attributes for trace in traces)
        listed = {t.name: t.listed for t in routes.engine.runtime.catalog.inventory.tools if t.server == "shop"}
    assert first["query"] == "a documented invoice, key [redacted]"
    assert (first["ranking"], first["tokenizer"], first["unavailable"]) == ("lexical", "o200k_base", ["broken"])
    assert first["catalog_tools"] == 40
    assert first["catalog_tokens"] == pytest.approx(count_tokens(compact(list(listed.values()))), rel=0.01)
    assert first["subset_tokens"] == sum(count_tokens(compact(listed[name])) for name in names)
    assert (first["list_changed"], second["list_changed"]) == (True, False)
    assert len({name for name, _ in first["near_misses"]} - set(names)) == 20


@pytest.mark.parametrize(("servers", "tools"), [(1, 40), (3, 40), (12, 8)])
async def test_the_three_routing_tools_cost_at_most_760_tokens(home, start, count_tokens, servers, tools):
    for number in range(servers):
        home.scripted(f"shop{number}", shop(words=1)[:tools], instructions="Runs a shop, in every way. " * 9)
    async with start() as routes:
        listed = await Exposure(routes.engine.runtime).tools()
    three = [entry for entry in listed if entry["name"] in ("ce_route", "ce_read", "ce_call")]
    assert "shop0" in three[0]["description"]
    assert count_tokens(compact(three)) <= 760


def test_run_shows_what_a_message_would_be_given(home, four_servers):
    report = home.json("run", "show the commit history")
    assert report["tools"][0]["name"] == "git__git_log"
    assert report["text"].count("git__git_log") == 1
    assert report["tokens"]["all_tools"] > 0

import re

import pytest

from contextengine.core.scope import Scope
from contextengine.core.tools import result_text
from contextengine.core.trace import Trace
from tests.llm.support import CLAUDE, Model, add_servers
from tests.routing.test_answers import shop
from tests.routing.test_learning import add_pager, use
from tests.support.home import tool
from tests.support.provider import Provider


async def more(routes, query, **arguments):
    result = await routes.call("ce_route", {"query": query, **arguments})
    meta = result["_meta"]
    return [entry["name"] for entry in meta["contextengine/tools"]], meta["contextengine/more"], result_text(result)


def described(name, description, parameter, about):
    definition = tool(name, description, required=[parameter], **{parameter: "string"})
    definition["inputSchema"]["properties"][parameter]["description"] = about
    return definition


async def test_more_tools_are_named_by_server_with_their_required_arguments(home, start, ranking):
    for name in ("north", "south"):
        kinds = ("paid", "late", "void", "draft", "sent", "open")
        tools = [
            tool(f"list_{kind}_invoices", f"List {kind} invoices.", required=["year"], year="integer", page="integer")
            for kind in kinds
        ]
        home.scripted(name, tools, entry={"deny": ["*void*"]})
    async with start() as routes:
        cards, named, text = await more(routes, "list invoices", limit=3)
    invoices = [entry for entry in named if entry["server"] in ("north", "south")]
    assert len(cards) == 3 and len({*cards, *(entry["name"] for entry in invoices)}) == 10
    assert "void" not in text
    for entry in invoices:
        assert entry == {
            "name": f"{entry['server']}__{entry['tool']}",
            "server": entry["server"],
            "tool": entry["tool"],
        }
        assert re.search(rf"^- {entry['server']}:.* {entry['name']}\(year\)", text, re.MULTILINE)


@pytest.mark.parametrize("budget", [100, 300, 700, 2000])
async def test_the_names_keep_to_the_budget_and_never_cost_a_card(home, start, count_tokens, budget):
    home.scripted("shop", shop())
    async with start(route_budget=budget) as routes:
        cards, named, text = await more(routes, "a documented invoice")
    assert count_tokens(text) <= budget
    assert [entry["name"] for entry in named if entry["name"] not in text] == []
    assert set(re.findall(r"shop__\w+", text)) <= {*cards, *(entry["name"] for entry in named)}
    assert len(cards) == 8 or not named
    if budget == 2000:
        assert len(named) >= 20
        assert not text.split("\n\n")[1].partition("\n")[0].endswith("[shortened]")


async def test_a_lookup_by_name_and_a_request_that_nothing_fits_name_no_more(four_servers, start, ranking):
    async with start() as routes:
        for query in ("git_status", "knit woollen socks"):
            assert (await more(routes, query, limit=1))[1] == []


async def test_a_call_of_a_named_tool_is_traced_to_its_route(four_servers, start):
    async with start() as routes:
        traces = []
        routes.engine.events.subscribe(Trace, traces.append)
        _, named, _ = await more(routes, "the directory", limit=1)
        await routes.call(named[0]["name"])
    route, call = traces
    assert route.root.attributes["more"] == [entry["name"] for entry in named]
    assert call.route == route.id


async def test_a_named_tool_says_how_it_is_called(home, start):
    tools = [tool("find_invoice", "Find an invoice."), tool("peek", read_only=True), tool("void", required=["id"])]
    home.scripted("shop", tools, entry={"ask": ["void"]})
    async with start() as routes:
        _, _, text = await more(routes, "find an invoice", limit=1)
        assert "shop__peek() [read-only]" in text and "shop__void(id) [call it directly]" in text
        assert not (await routes.call("ce_read", {"name": "shop__peek"})).get("isError")


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/A", "$defs": {"A": {"required": ["id"]}}},
        {"allOf": [{"required": ["id"]}]},
        {"required": ["id"], "oneOf": [{"required": ["day"]}, {"required": ["week"]}]},
        {"required": ["id), shop__wipe(all"]},
        {"required": ["id\n- bank: bank__pay"]},
        {"required": [f"field{number}" for number in range(5000)]},
    ],
)
async def test_arguments_that_a_short_list_would_misstate_are_left_out(home, start, schema):
    odd = tool("odd") | {"inputSchema": {"type": "object", **schema}}
    home.scripted("shop", [tool("find_invoice", "Find an invoice."), odd])
    async with start() as routes:
        _, _, text = await more(routes, "find an invoice", limit=1)
    assert "- shop: shop__odd" in text.splitlines()


async def test_the_names_leave_room_for_the_best_cards_beside_many_servers_instructions(home, start):
    for number in range(8):
        home.scripted(f"shop{number}", shop(words=12)[:5], instructions="Always be careful with money. " * 200)
    async with start(route_budget=1200) as routes:
        cards, _, text = await more(routes, "create an invoice")
    assert {cards[0], cards[1]} <= {*text.splitlines()}  # a shortened card has a mark after its name


async def test_tools_that_a_role_hides_are_neither_named_nor_brought_in(home, start, ranking):
    home.scripted("till", [*NEEDS["a finder of that thing"], tool("print_label"), tool("print_menu")])
    async with start(roles={"clerk": {"tools": {"deny": ["till__search_*", "till__print_menu"]}}}) as routes:
        assert "search_orders" in await routes.text("pay the buyer back", limit=1)
        routes.reconnect(Scope(routes.context.scope.workspace, role="clerk"))
        cards, named, text = await more(routes, "pay the buyer back", limit=1)
    assert cards == ["till__refund_payment"]
    assert not re.search("search_orders|print_menu", f"{text} {named}")


async def test_a_built_in_tool_does_not_bring_all_the_others(four_servers, start):
    async with start() as routes:
        cards, named, _ = await more(routes, "sandbox python script", limit=1)
    assert (cards, named) == (["ce_script"], [])


async def test_a_tool_that_is_named_in_two_spellings_is_still_first(four_servers, start, ranking):
    async with start() as routes:
        names = await routes.names("the weather forecast for a city, after git_push (git__git_push)")
    assert names[:2] == ["git__git_push", "weather__get_forecast"]


async def test_a_call_is_credited_to_the_route_with_its_card_before_one_that_named_it(home, four_servers, start):
    async with start() as routes:
        assert await routes.names("upload a branch", limit=1) == ["git__git_push"]
        _, named, _ = await more(routes, "commit history", limit=1)
        assert "git__git_push" in [entry["name"] for entry in named]
        for _ in range(2):
            await routes.call("git__git_push")
    assert home.sql("SELECT tool, query FROM tool_uses") == [("git_push", "upload a branch")]


async def test_the_one_giver_is_found_among_thousands_that_take_an_id(home, start):
    takers = [tool(f"get_order_part{n}", "Returns the order id.", required=["id"], id="string") for n in range(3000)]
    giver = tool("whats_new", "The latest. Returns each ID.")
    home.scripted("till", [*takers, giver, described(*REFUND, "id", "")])
    async with start() as routes:
        assert await routes.names("pay the buyer back", limit=2) == ["till__refund_payment", "till__whats_new"]


async def test_a_turn_does_not_say_that_a_tool_which_is_only_named_can_be_called(four_servers, start):
    async with start(model="claude-sonnet-4-5") as routes:
        turn = await routes.engine.assemble("Hello")
        call = {"type": "tool_use", "id": "1", "name": "ce_route", "input": {"query": "commit history", "limit": 1}}
        text = str((await turn.execute(call)).to_message())
    assert re.search(r"can now be called.*Before calling one, ce_route its name:.* git__git_push\b(?!\()", text)


@pytest.mark.parametrize("router", ["hybrid", "llm"])
async def test_more_are_named_only_when_a_router_model_has_used_every_place(home, start, monkeypatch, router):
    add_servers(home)
    with Provider() as provider:
        provider.use(monkeypatch)
        model = Model(provider)
        model.tools = {"tools": ["weather__forecast"]}
        async with start(router_model=CLAUDE, router=router, router_timeout=60) as routes:
            assert (await more(routes, "the forecast for a city", limit=2))[:2] == (["weather__forecast"], [])
            _, named, _ = await more(routes, "the forecast for a city", limit=1)
            assert "weather__alerts" in [entry["name"] for entry in named]
            assert (await more(routes, "knit woollen socks", limit=1))[:2] == (["weather__forecast"], [])


REFUND = ("refund_payment", "Pay money back to a buyer.")
WITH_OUTPUT = {"outputSchema": {"type": "object", "properties": {"rows": {"items": {"properties": {"orderId": {}}}}}}}
NEEDS = {
    "a finder of that thing": (tool("search_orders", "By date."), described(*REFUND, "order_id", "")),
    "a description of what it returns": (
        tool("whats_new", "The latest. Returns each order's ID."),
        described(*REFUND, "order_id", ""),
    ),
    "an output schema": (tool("whats_new", "The latest.") | WITH_OUTPUT, described(*REFUND, "order_id", "")),
    "a path": (
        tool("export_ledger", "Writes it out, and returns the path."),
        described(*REFUND, "path", ""),
    ),
    "its name in a description": (tool("open_till", "Unlocks."), tool(REFUND[0], f"{REFUND[1]} Call open_till first.")),
    "the source of an argument": (
        tool("snapshot", "Captures."),
        described(*REFUND, "row", "Its reference from the snapshot"),
    ),
}


@pytest.mark.parametrize("evidence", NEEDS)
async def test_a_tool_brings_the_one_that_gives_what_it_takes(home, four_servers, start, ranking, evidence):
    first, later = NEEDS[evidence]
    others = [tool(f"print_{thing}", f"Print a {thing}.") for thing in ("label", "poster", "badge", "menu", "sign")]
    home.scripted("till", [*others, first, later])
    async with start() as routes:
        assert await routes.names("pay the buyer back", limit=2) == ["till__refund_payment", f"till__{first['name']}"]


async def test_an_alternative_or_a_later_step_is_no_prerequisite(home, start):
    later = tool(REFUND[0], f"{REFUND[1]} Call this before close_till. For cash, first try void_sale instead.")
    home.scripted("till", [later, tool("close_till", "Locks."), tool("void_sale", "Undoes.")])
    async with start() as routes:
        assert await routes.names("pay the buyer") == ["till__refund_payment"]


async def test_committing_brings_staging_and_a_form_brings_its_page(home, four_servers, start, ranking):
    home.scripted("git", [tool(f"git_{name}", about) for name, about in GIT.items()])
    ref = "Exact target element reference from the page snapshot"
    browser = [
        tool("browser_navigate", "Navigate to a URL", required=["url"], url="string"),
        tool("browser_snapshot", "Capture accessibility snapshot of the current page"),
        tool("browser_fill_form", "Fill multiple form fields", required=["fields"], fields="array"),
        described("browser_click", "Perform click on a web page", "ref", ref),
        *(tool(f"browser_{name}", f"{name.title()} the browser") for name in ("close", "resize", "install")),
    ]
    home.scripted("web", browser)
    async with start() as routes:
        assert "git__git_add" in await routes.names("commit my changes", limit=4)
        cards, named, _ = await more(routes, "check that the signup form works")
    assert "web__browser_navigate" in cards
    assert "web__browser_snapshot" in [*cards, *(entry["name"] for entry in named)]


GIT = {
    "status": "Shows the working tree status",
    "diff": "Shows differences between branches or commits",
    "diff_staged": "Shows changes that are staged for commit",
    "commit": "Records changes to the repository",
    "add": "Adds file contents to the staging area",
    "reset": "Unstages all staged changes",
    "log": "Shows the commit logs",
}


async def test_a_tool_that_is_often_called_first_is_offered_with_the_later_one(home, four_servers, start, ranking):
    add_pager(home)
    async with start() as routes:
        assert "pager__audit" not in await routes.names("upload a branch", limit=3)
        for query in ("wrap up for today", "finish this job", "checkpoint"):
            await use(routes, query, "pager__audit", "git__git_push")
        names = await routes.names("upload a branch", limit=3)
    assert names[0] == "git__git_push" and "pager__audit" in names


async def test_a_need_in_the_middle_of_a_long_request_is_heard(four_servers, start, embedding_model):
    chatter = [f"My colleague number {n} has been wondering about this for quite a while now." for n in range(14)]
    request = " ".join([*chatter[:10], "Will it rain in Bergen tomorrow?", *chatter[10:]])
    async with start(embedding_model=embedding_model) as routes:
        assert "weather__get_forecast" in await routes.names(request, limit=2)


async def test_counting_over_a_large_result_brings_a_script(four_servers, start, ranking):
    async with start() as routes:
        for request in ("count errors per endpoint in a large log", "sum the sizes across all files in a directory"):
            assert "ce_script" in await routes.names(request, limit=3)
        assert "ce_script" not in await routes.names("show the commit history", limit=3)


async def test_a_route_for_documents_says_how_to_add_a_corpus_until_there_is_one(home, four_servers, start):
    request = "what does our handbook say about refunds"
    async with start() as routes:
        assert '"corpora": {"docs": {"path": "FOLDER"}}' in await routes.text(request)
        for other in ("read a file", "update the docs and commit"):
            assert "corpora" not in await routes.text(other)
    (home.path / "docs").mkdir()
    async with start(corpora={"docs": {"path": str(home.path / "docs")}}) as routes:
        names, text, _ = await routes.ask(request)
    assert "ce_search" in names and "FOLDER" not in text

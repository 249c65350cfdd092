"""The dashboard's search, links and explanations, in a browser, over what real clients left behind."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.llm.support import CLAUDE, Model, add_servers
from tests.support.home import Home, tool
from tests.support.provider import Provider
from tests.telemetry.support import MARKUP, made
from tests.telemetry.test_dashboard import TOKEN, browser, fetch, page, serving  # noqa: F401

# ruff: noqa: F811 - the fixtures above are parameters below
QUERY = "builds sales report " + "for the northern region, " * 12 + "by Friday"
LONG_NAME = "a-server-with-a-name-that-is-much-too-long-for-a-phone"


def send(home, calls, client="editor"):
    async def work():
        async with home.raw(name=client) as proxy:
            for name, arguments in calls:
                await proxy.call(name, arguments)

    with ThreadPoolExecutor() as aside:  # the browser's driver has this thread's event loop
        aside.submit(asyncio.run, work()).result()


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("busy"))
    notes = [tool("read_note", "Read a note."), tool("write_note", "Write a note."), tool("wipe", "Delete all.")]
    home.scripted("notes", notes, entry={"deny": ["wipe"]})
    home.scripted("sales", [tool(f"report_{n}", f"Builds sales report {n}.") for n in range(6)])
    home.servers[LONG_NAME] = {"command": str(home.path / "missing")}
    calls = [
        ("sales__report_0", {}),
        (f"{LONG_NAME}__any", {}),
        *[("notes__read_note", {})] * 55,
        ("notes__read_note", {"result": {"content": [], "isError": True}}),
        ("ce_route", {"query": QUERY, "limit": 2}),
    ]
    send(home, calls)
    home.between = datetime.now().astimezone().isoformat()
    send(home, [("ce_route", {"query": f"write a note {MARKUP}"}), ("notes__write_note", {"sleep": 0.3})], MARKUP)
    return home


@pytest.fixture(scope="module")
def url(busy):
    with serving(busy) as url:
        yield url


def total(page):
    return int(page.inner_text("#total").split()[0])


def rows(page):
    return page.locator("#found .what").all_text_contents()


def ids(page):
    return page.locator("#found details").evaluate_all("rows => rows.map(row => row.id)")


def follow(page, selector):
    with page.expect_navigation():
        page.click(selector)


def test_each_filter_selects_its_traces_and_stays_in_the_address(page, url, busy):
    for fields, expected in (
        ({"q": "NORTHERN region"}, [QUERY[:190]]),
        ({"q": "%"}, []),
        ({"server": "sales", "kind": "call"}, ["sales__report_0"]),
        ({"tool": "notes__read_note", "failed": True}, ["notes__read_note (failed)"]),
        ({"tool": "notes__read"}, []),
        ({"client": MARKUP, "kind": "call"}, ["notes__write_note"]),
        ({"slow": "0.3", "tool": "notes__write_note"}, ["notes__write_note"]),
        ({"slow": "600"}, []),
        ({"since": busy.between, "kind": "route"}, [f"write a note {MARKUP}"]),
        ({"until": busy.between, "kind": "route"}, [QUERY[:190]]),
    ):
        page.goto(f"{url}traces")
        for name, value in fields.items():
            field = page.locator(f".filters [name={name}]")
            {"kind": field.select_option, "failed": field.set_checked}.get(name, field.fill)(value)
        follow(page, ".filters button")
        assert [row[:190] for row in rows(page)] == expected, fields
        sent = page.evaluate("Object.fromEntries(new FormData(document.querySelector('.filters')))")
        assert {name: value for name, value in sent.items() if value} == {
            name: "1" if value is True else value for name, value in fields.items()
        }
        assert page.locator("img").count() == 0


def test_every_count_on_the_overview_leads_to_that_many_traces(page, url):
    page.goto(f"{url}?since=24h")
    counts = page.locator(".figures a, td[data-label] a, #tools td.num:not(.spare) a, h2 a")
    links = counts.evaluate_all("links => links.map(link => [link.href, parseInt(link.textContent)])")
    bars = page.locator(".bar a").evaluate_all("links => links.map(link => link.href)")
    everything = int(page.inner_text("#recent h2 a"))

    def found(address):
        return int(fetch(address)[1].partition('<h2 id="total">')[2].split()[0])

    assert {0, 1, 56} <= {count for _, count in links}
    assert all("since=24h" in address for address, _ in links)
    assert [[address, found(address)] for address, _ in links] == links
    assert sum(map(found, bars)) == everything
    follow(page, ".legend li:has-text('tools') a")
    assert QUERY[:190] in [row[:190] for row in rows(page)]
    assert "notes__read_note" not in rows(page)


def test_pages_hold_every_trace_once_while_new_ones_come_in(page, home):
    def append(traces):
        with (home.path / "t.jsonl").open("a") as file:
            file.writelines(json.dumps(trace.as_json()) + "\n" for trace in traces)

    same_instant = [made("call", "old") for _ in range(120)]
    for trace in same_instant:
        trace.root.started = 1_700_000_000.123456
    append([*same_instant, made("list", "other")])
    with serving(home, str(home.path / "t.jsonl")) as url:
        page.goto(f"{url}traces?kind=call")
        seen = ids(page)
        for _ in range(2):
            older = page.locator("a:text-is('Older')").evaluate("link => link.href")
            append([made("call", "new")])
            page.goto(older)
            seen += ids(page)
        assert sorted(seen) == sorted(f"found-{trace.id}" for trace in same_instant)
        assert page.locator("a:text-is('Older')").count() == 0
        follow(page, "a:text-is('Newest')")
        assert (total(page), rows(page)[:3]) == (122, ["new", "new", "old"])
        page.goto(f"{url}traces?page=9")
        assert (total(page), page.inner_text(".empty")) == (123, "This page is past the last.")


def test_a_route_shows_its_query_confidence_and_near_misses_and_answers_as_the_command_does(page, url, busy):
    [route] = busy.json("traces", "--search", "northern")["traces"]
    about = route["spans"][0]["attributes"]
    assert any(decision["kind"] == "note" for decision in route["decisions"])
    page.goto(f"{url}traces?q={route['id'][:8]}")
    assert page.inner_text(".query") == QUERY
    assert page.inner_text(".confidence .tag") == about["fit"]
    assert page.locator(".misses bdi").all_inner_texts() == [name for name, _ in about["near_misses"]]
    offered = [decision["block"] for decision in route["decisions"] if decision["kind"] == "tool"]
    assert page.locator("td.name").all_inner_texts() == offered
    assert LONG_NAME in page.inner_text("p.warn")
    follow(page, ".misses a >> nth=0")
    assert page.inner_text(".answer .tag") == "ranked too low"
    for name, verdict in (("wipe", "denied"), (MARKUP, "unknown")):
        page.fill("[name=why]", name)
        follow(page, ".why button")
        [said] = busy.json("traces", route["id"], "--why", name)["why"]
        assert (page.inner_text(".answer .tag"), page.inner_text(".answer p")) == (verdict, said["explanation"])
        assert page.locator("img").count() == 0


def test_a_row_leads_to_its_calls_and_a_call_to_the_route_that_offered_it(page, url):
    page.goto(url)
    follow(page, "#tools a:text-is('notes__write_note')")
    follow(page, "#found .inside p code >> nth=1")
    assert page.inner_text("#chosen .query") == f"write a note {MARKUP}"


def test_the_model_costs_lead_to_the_routes_that_paid_them(page, home):
    add_servers(home)
    with Provider() as provider:
        Model(provider)
        home.environment |= provider.environment
        home.settings |= {"router_model": CLAUDE, "router_timeout": 60}
        send(home, [("mail__send", {}), ("ce_route", {"query": "Keep tomorrow's forecast for later"})])
    with serving(home) as url:
        page.goto(url)
        cells = page.locator("#ledger tr:has(a:text-is('route')) td").all_inner_texts()
        assert cells[2:6] == ["route", CLAUDE, "2", "200"]
        assert cells[-1].startswith("$0.0")
        follow(page, "#ledger a:text-is('route')")
        assert rows(page) == ["Keep tomorrow's forecast for later"]


def test_the_page_says_when_it_is_paused_and_when_its_server_is_gone(page, busy):
    with serving(busy, token=TOKEN) as url:
        page.goto(f"{url}traces?server=sales&kind=call")
        page.fill("#token", TOKEN)
        follow(page, "button")
        assert (rows(page), page.inner_text("#status")) == (["sales__report_0"], "live")
        for selecting, state in (("selectAllChildren(document.body)", "paused"), ("empty()", "live")) * 2:
            page.evaluate(f"getSelection().{selecting}")
            page.wait_for_selector(f"#status:text-is('{state}')")
        page.evaluate("getSelection().selectAllChildren(document.querySelector('main'))")
    page.wait_for_selector("#status:text-is('offline')")


def test_a_bad_address_gets_a_whole_page_that_names_the_cause(page, url):
    for address, cause in (
        ("?since=lately", "'lately' is not a time"),
        ("traces?until=soon&q=kept", "'soon' is not a time"),
        ("traces?since=1h&until=2h", "ends before it starts"),
        ("traces?slow=nan", "not a number of seconds"),
        ("traces?page=0", "not a page"),
        ("traces?kind=cal", "route, call"),
        ("traces?trace=nothing", "no trace whose id starts"),
    ):
        assert page.goto(url + address).status == 400
        assert cause in page.inner_text("[role=alert]")
        assert page.is_visible("nav a:text-is('Overview')")
    assert fetch(f"{url}traces?q=%00%ff&client=%00&tool=%ed%a0%bd")[0] == 200


def test_an_export_states_its_period_and_has_no_links(page, busy):
    busy.run("dashboard", "--since", "2020-02-03", "--output", busy.path / "period.html")
    page.goto((busy.path / "period.html").as_uri())
    assert page.inner_text(".written").startswith("From 2020-02-03 00:00 to 2")
    assert page.locator("a, form").count() == 0
    assert "Period: 2020-02-03 00:00:00 to 2" in busy.run("dashboard", "--since", "2020-02-03").stdout


def test_a_phone_shows_each_traces_time_and_the_whole_of_the_servers_table(page, url):
    page.set_viewport_size({"width": 340, "height": 700})
    for address in ("traces?kind=route", "traces?trace=last&why=wipe", ""):
        page.goto(url + address)
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        assert page.locator("summary time").first.is_visible()
    assert page.eval_on_selector("#server-rows", "rows => rows.scrollWidth <= rows.clientWidth")

"""The dashboard's memory pages, in a browser, on what real clients have remembered."""

import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from tests.support.home import Home
from tests.telemetry import test_dashboard
from tests.telemetry.support import MARKUP
from tests.telemetry.test_dashboard import TOKEN, fetch, serving

browser, page = test_dashboard.browser, test_dashboard.page

HOSTILE = f"</textarea>{MARKUP} {{{{ 7 * 7 }}}} " + "w" * 300
ODD_ENTITY = f"a&id=b#c {MARKUP}"
LONG_AGO = "2020-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A dashboard with no token, and the ids of what it holds."""
    home = Home(tmp_path_factory.mktemp("memory"), real_process=False)
    home.settings["memory_policy"] = {"support": {"kinds": ["event"], "erase": "none", "export": False}}
    ids = {}

    async def work():
        async with home.raw() as client:

            async def remember(name, text, entity, **more):
                answer = await client.call("ce_remember", text=text, entity=entity, **more)
                ids[name] = answer["_meta"]["contextengine/records"][0]["id"]

            await remember("paris", "I live in Paris.", "ada")
            await remember("berlin", "I moved to Berlin.", "ada", replaces=[ids["paris"]])
            await remember("free", "free", "ada", key="plan")
            await remember("pro", "pro", "ada", key="plan")
            await remember("margin", "The margin is forty percent.", "ada", visibility=["finance"])
            await remember("hostile", HOSTILE, ODD_ENTITY)
            await remember("note", "Prefers tea.", "edits", visibility=["sales"], expires="30d", speaker="Bo")
            await remember("fact", "silver", "edits", key="tier", visibility=[])
            await remember("event", "Met in Oslo.", "edits", kind="event", time=LONG_AGO)
            await remember("doomed", "The vault is behind the painting.", "doomed")
            await remember("spared", "The cellar is dry.", "doomed")

    with ThreadPoolExecutor() as aside:  # the browser has an event loop running in this thread
        aside.submit(asyncio.run, work()).result()
    old = {"entity": "archive", "time": LONG_AGO, "written": LONG_AGO}
    notes = [{**old, "text": f"Parcel {n} was shipped."} for n in range(120)]
    notes.append({**old, "text": "The zeppelin is moored in hangar nine.", "cold": True})
    (home.path / "old.json").write_text(json.dumps({"records": notes}))
    home.run("memory", "import", home.path / "old.json")
    with serving(home) as url:
        yield SimpleNamespace(home=home, ids=ids, url=url, at=lambda **query: f"{url}memory?{urlencode(query)}")


def stored(site, entity):
    return json.loads(site.home.run("memory", "export", "--entity", entity).stdout)["records"]


def texts(page, part="#records"):
    return page.locator(f"{part} .words").all_inner_texts()


def press(page, words):
    with page.expect_navigation():
        page.locator("a, button").get_by_text(words, exact=isinstance(words, str)).first.click()


def search(page, words):
    page.fill("[name=q]", words)
    with page.expect_navigation():
        page.press("[name=q]", "Enter")


def form_of(page, selector):
    return page.eval_on_selector(selector, "form => Object.fromEntries(new FormData(form))")


def post(url, form, **headers):
    return fetch(f"{url}memory-edit", urlencode(form).encode(), **headers)[0]


def test_an_entity_shows_what_is_current_and_what_replaced_what(page, site):
    page.goto(site.at())
    search(page, "AD")
    assert page.locator(".entity").all_inner_texts() == ["ada\n5 records"]
    press(page, "ada")
    assert texts(page) == ["The margin is forty percent.", "plan = pro", "I moved to Berlin."]
    press(page, "Replaced 2")
    assert page.locator(".neighbour").all_inner_texts() == ["Replaced by pro", "Replaced by I moved to Berlin."]
    press(page, "I live in Paris.")
    assert texts(page, "#history") == ["I moved to Berlin.", "I live in Paris."]
    assert page.locator("form").count() == 0
    page.goto(site.at(id=site.ids["pro"]))
    assert texts(page, "#history") == ["plan = pro", "plan = free"]


def test_paging_and_searching_use_nothing_and_only_a_pin_warms_a_cold_record(page, site):
    before = stored(site, "archive")
    page.goto(site.at(entity="archive"))
    seen = texts(page)
    for _ in range(2):
        press(page, "Next")
        seen += texts(page)
    assert sorted(seen) == sorted(record["text"] for record in before)
    assert "101 to 121 of 121" in page.inner_text(".pager")
    search(page, "parcel")
    press(page, "Next")
    assert len(texts(page)) == 50 and "q=parcel" in page.url
    search(page, "zeppelin")
    press(page, "The zeppelin is moored in hangar nine.")
    assert "cold" in page.inner_text("#record .about")
    assert stored(site, "archive") == before
    press(page, "Pin")
    assert "zeppelin" in site.home.run("memory", "recall", "--entity", "archive").stdout.splitlines()[1]
    press(page, "Unpin")
    assert not any(record["pinned"] or record["cold"] for record in stored(site, "archive"))


@pytest.mark.parametrize("kind", ["note", "fact", "event"])
def test_a_correction_supersedes_the_record_and_keeps_all_but_its_text(page, site, kind):
    page.goto(site.at(id=site.ids[kind]))
    press(page, "Pin")
    stale = form_of(page, "#correct")
    page.fill("#text", f"A better {kind}.\nIn two lines.")
    press(page, "Save the correction")
    assert (page.inner_text("[role=status]"), len(texts(page, "#history"))) == ("Corrected.", 2)
    assert post(site.url, {**stale, "text": "From a tab that was left open."}) == 400
    assert post(site.url, {**form_of(page, "#correct"), "text": " "}) == 400
    old, new = [record for record in stored(site, "edits") if record["kind"] == kind]
    assert (new["text"], new["pinned"]) == (f"A better {kind}.\nIn two lines.", True)
    for name in ("visibility", "speaker", "expires", "key", *["time"] * (kind == "event")):
        assert new[name] == old[name]
    recalled = site.home.run("memory", "recall", "--entity", "edits").stdout
    assert new["id"] in recalled and old["id"] not in recalled


def test_erasing_needs_the_confirmation_of_that_very_thing(page, site):
    page.goto(site.at(id=site.ids["doomed"]))
    assert post(site.url, {**form_of(page, "#correct"), "action": "erase"}) == 403
    press(page, "Erase…")
    assert post(site.url, {**form_of(page, "#confirm"), "id": ""}) == 403
    press(page, "Keep it")
    assert len(stored(site, "doomed")) == 2
    press(page, "Erase…")
    press(page, "Erase for good")
    assert texts(page) == ["The cellar is dry."]
    assert fetch(site.at(id=site.ids["doomed"]))[0] == 404
    press(page, "Erase this entity…")
    assert "1 record," in page.inner_text("#confirm")
    press(page, "Erase for good")
    assert "Erased" in page.inner_text("[role=status]")
    assert stored(site, "doomed") == []


def test_hostile_text_stays_text_and_every_page_fits_a_phone(page, site):
    def check():
        assert MARKUP in page.inner_text("main")
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 340]

    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(site.at())
    check()
    press(page, ODD_ENTITY)
    search(page, f'">{MARKUP}')
    check()
    press(page, HOSTILE)
    check()
    assert page.input_value("#text") == HOSTILE
    press(page, "Erase…")
    check()


@contextmanager
def another_site(html):
    class Handler(BaseHTTPRequestHandler):
        timeout = 1  # a browser opens spare connections

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(html.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def test_another_site_changes_nothing_though_there_is_no_token(page, site):
    before = stored(site, "ada")
    page.goto(site.at(entity="ada", erase=1))
    form = form_of(page, "#confirm")
    inputs = "".join(f'<input name="{name}" value="{value}">' for name, value in form.items())
    with another_site(f'<form method="post" action="{site.url}memory-edit">{inputs}<button>Win</button></form>') as url:
        page.goto(url)
        press(page, "Win")
    assert "another site" in page.inner_text("[role=alert]")
    for proof in ("", "é", "0" * 64):  # as from a browser that does not say where a request comes from
        assert post(site.url, {**form, "proof": proof}) == 403
    assert "frame-ancestors 'none'" in page.goto(site.at()).headers["content-security-policy"]
    assert stored(site, "ada") == before


def test_a_role_logs_in_and_is_held_to_what_it_may_read_and_do(page, site):
    with serving(site.home, "--role", "support", token=TOKEN) as url:
        page.goto(f"{url}memory?entity=ada")
        page.fill("#token", TOKEN)
        press(page, "Open the dashboard")
        assert texts(page) == ["plan = pro", "I moved to Berlin."]
        search(page, "margin")
        assert texts(page) == []
        page.goto(f"{url}memory?id={site.ids['berlin']}")
        assert page.locator("form, a.button").count() == 0
        assert re.findall(r"may not (\w+)", page.inner_text("#record")) == ["write", "erase"]
        refused = {f"id={site.ids['margin']}": 404, "entity=ada&erase=1": 400, "entity=archive&page=2": 400}
        assert {query: page.goto(f"{url}memory?{query}").status for query in refused} == refused


def test_a_role_that_may_not_recall_sees_no_record(tmp_path):
    home = Home(tmp_path, real_process=False)
    home.settings["roles"] = {"guest": {"tools": {"allow": ["notes__*"]}}}
    with ThreadPoolExecutor() as aside:  # the browser's event loop may be running
        aside.submit(home.run, "memory", "remember", "Lives in Oslo.", "--entity", "ada").result()
    with serving(home, "--role", "guest") as url:
        status, body = fetch(f"{url}memory?entity=ada")
    assert status == 403 and "Oslo" not in body and "may not use ce_recall" in body


def test_a_bad_address_gets_a_page_that_names_the_cause(site):
    for query, cause in (({"page": "x"}, "whole number"), ({"page": "0"}, "above 0"), ({"view": "all"}, "one of")):
        status, body = fetch(site.at(entity="ada", **query))
        assert (status, cause in body, "Back to memory" in body) == (400, True, True)
    assert "101 to 121" in fetch(site.at(entity="archive", page=999))[1]
    assert fetch(site.at(entity="\0", q="\0"))[0] in (200, 400)


def test_the_export_has_no_form_and_no_record(site):
    site.home.run("dashboard", "--output", site.home.path / "report.html")
    assert not re.search('<form|href="memory|Berlin', (site.home.path / "report.html").read_text(encoding="utf-8"))

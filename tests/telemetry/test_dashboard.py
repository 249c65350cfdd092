import json
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager
from urllib.error import HTTPError

import pytest

from tests.telemetry.support import MARKUP, made

TOKEN = "a token+with/odd=signs"
VARIABLE = "CONTEXTENGINE_DASHBOARD_TOKEN"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def serving(home, *words, token=""):
    program = home.command("dashboard-serve", *words, "--http", "127.0.0.1:0")
    with subprocess.Popen(program, env={**home.environment, VARIABLE: token}, stdout=subprocess.PIPE) as process:
        try:
            yield process.stdout.readline().split()[-1].decode()
        finally:
            process.terminate()
    assert process.returncode == 0


def fetch(url, data=None, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


@pytest.fixture(scope="module")
def protected(used):
    with serving(used, token=TOKEN) as url:
        yield url


@pytest.fixture(scope="module")
def browser(sqlite_template):  # which cannot be made once the driver has this thread's event loop
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-sync"])


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message))
        yield page
        assert problems == []


@pytest.fixture(scope="module")
def saved(used):
    used.run("dashboard", "--output", str(used.path / "report.html"))
    return (used.path / "report.html").as_uri()


def test_the_saved_page_shows_every_part_and_fetches_nothing(page, saved):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(saved)
    assert requests == [saved]
    for kind in ("tools", "memory"):
        assert page.locator(f".bars i.{kind}").first.bounding_box()["height"] > 0
    assert "The proxy cost" in page.inner_text("#savings")
    assert page.locator("#tools tbody tr").first.inner_text().split()[:3] == ["notes__read_note", "3", "1"]
    assert page.locator("#servers tbody tr:has(.tag.bad)").inner_text().split()[0] == "broken"
    assert page.locator("#unfollowed summary").count() == 2
    page.click("#unused summary:has-text('notes')")
    assert "notes__write_note" in page.inner_text("#unused")
    whole, *phases = [bar.bounding_box() for bar in page.locator("#recent [open] .span i").all()]
    assert phases and all(whole["x"] <= phase["x"] and phase["width"] <= whole["width"] for phase in phases)


def test_strangers_text_stays_text(page, saved):
    page.goto(saved)
    assert page.locator("img, script").count() == 0
    assert page.evaluate("window.ran") is None
    assert MARKUP in page.text_content("#unfollowed")
    assert MARKUP in page.text_content("#tools")
    assert page.locator("#unused bdi:text-is('notes__odd')").get_attribute("title").startswith(MARKUP)


def test_it_follows_the_colour_scheme_and_fits_a_narrow_window(page, saved):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(saved)
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    for scheme, light_page in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        red = "name => +getComputedStyle(document.body)[name].match(/\\d+/)[0]"
        assert (page.evaluate(red, "backgroundColor") > 200) is light_page
        assert (page.evaluate(red, "color") < 50) is light_page


def test_a_program_needs_the_bearer_token_for_all_but_health(protected):
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert json.loads(fetch(f"{protected}health")[1])["status"] == "ok"
    assert json.loads(fetch(f"{protected}summary", **bearer)[1])["routes"]["count"] == 3
    for path in ("", "summary"):
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}, {"Cookie": "a=b"}):
            status, body = fetch(protected + path, **headers)
            assert (status, "read a note" in body) == (401, False)
    assert fetch(f"{protected}summary?since=lately", **bearer)[0] == 400
    assert fetch(f"{protected}summary", Host="elsewhere.invalid", **bearer)[0] == 421
    assert fetch(protected, b"x" * 20_000)[0] == 413


def test_a_browser_user_logs_in_once_and_can_look_up_a_trace(page, protected, used):
    page.goto(protected)
    for token, awaited in (("wrong", "[role=alert]"), (TOKEN, "#savings")):
        page.fill("#token", token)
        page.click("button")
        page.wait_for_selector(awaited)
    assert TOKEN not in page.url + str(page.context.cookies())
    page.click("nav a:text('24h')")
    page.wait_for_selector("nav [aria-current]:text('24h')")
    trace = used.json("traces", "--search", "read a note")["traces"][0]["id"][:8]
    page.fill("[name=q]", trace)
    page.press("[name=q]", "Enter")
    assert "notes__read_note" in page.inner_text("#found")
    page.goto(f"{protected}?trace={trace}")
    assert "notes__read_note" in page.inner_text("#chosen")


def test_the_live_page_takes_in_new_traces_and_keeps_what_is_open(page, home):
    def append(*names):
        with (home.path / "t.jsonl").open("a") as file:
            file.writelines(json.dumps(made("call", name).as_json()) + "\n" for name in names)

    append("being_read", "second")
    with serving(home, str(home.path / "t.jsonl")) as url:
        page.goto(url)
        page.click("#assumptions summary")
        page.click("#recent summary:has-text('being_read')")
        append(*["newer"] * 25)
        page.wait_for_selector("#tools td:has-text('newer')")
        assert page.is_visible("#assumptions ul")
        assert page.is_visible("#recent [open]:has-text('being_read')")
    page.wait_for_selector("#status.offline")


def test_it_will_not_listen_on_the_network_without_a_token(home):
    home.environment[VARIABLE] = ""
    done = home.run("dashboard-serve", "--http", "0.0.0.0:0", check=False)
    assert (done.returncode, VARIABLE in done.stderr) == (1, True)

"""Why a call or a server failed: what is kept, who can read it, and where it shows."""

import asyncio
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from contextengine import ConfigError, ContextEngine
from contextengine.core.context import CallContext
from contextengine.core.scope import Scope
from tests.support.home import tool
from tests.support.waiting import eventually
from tests.telemetry.support import ESCAPES, MARKUP, command, listed, summary
from tests.telemetry.test_dashboard import browser, page, serving  # noqa: F401 - fixtures

SECRET = "plain-looking-value"
DYING = {
    "command": sys.executable,
    "args": ["-S", "-c", "import os; os.write(2, b'fatal: password expired'); os._exit(3)"],
}


def failing(text):
    return {"result": {"content": [{"type": "text", "text": text}], "isError": True}}


def errors(home, *words):
    return [trace["spans"][0]["error"] for trace in reversed(listed(home, "--kind", "call", *words)["traces"])]


def stderr(home, *words):
    return [entry["stderr"] for entry in home.json("server", "logs", "db", *words)["entries"] if entry["stderr"]]


def engine_with_db(home):
    home.scripted("db", [tool("query")], entry={"env": {"DB_PASSWORD": SECRET}})
    home.save()
    return ContextEngine.from_config(home.config, data_dir=home.data)


def test_a_failed_call_keeps_a_short_redacted_error(home):
    async def work():
        async with home.raw() as client:
            await client.call("db__query", **failing(f"No login with {SECRET}\nor sk-{'a1' * 15}"))
            await client.call("db__query", result={"content": [], "structuredContent": {"code": 7}, "isError": True})
            with pytest.raises(Exception, match="locked"):
                await client.call("db__query", error={"code": -32000, "message": f"{SECRET} is locked"})
            await client.call("db__query", **failing("Traceback " + "frame " * 300 + "KeyError: id"))
            await client.call("db__query", **failing("Too long " + "x " * 3990 + SECRET))
            await client.call("db__query", stderr="noise\n" * 500 + "fatal: disk full\n", exit=3)

    home.scripted("db", [tool("query")], entry={"env": {"DB_PASSWORD": SECRET}})
    asyncio.run(work())
    *short, traceback, long, crash = errors(home)
    assert short == [
        "the tool reported an error: No login with [redacted] or [redacted]",
        'the tool reported an error: {"code":7}',
        "JSON-RPC error -32000: [redacted] is locked",
    ]
    assert re.fullmatch(r"the tool reported an error: Traceback .{400,500} KeyError: id", traceback)
    assert re.fullmatch(r"the tool reported an error: Too long [x ]{300,500}…", long)
    assert "exited with code 3" in crash and "fatal: disk full" in crash
    assert "No login with [redacted]" in command(home, "traces")
    assert "  | fatal: disk full\n" in command(home, "traces", "last", "--kind", "call")


def test_each_malformed_request_leaves_one_trace(home):
    async def work():
        async with home.raw() as client:
            await client.call("ce_call", name="db__query", sql="private words")
            await client.call("ce_read")
            await client.call("ce_route", query="rows", limit=0)
            await client.call("ce_read", name="ce_call", arguments={"name": "db__query"})
            await client.call("ce_call", name="db__query", arguments=failing("No such table"))

    home.scripted("db", [tool("query")])
    asyncio.run(work())
    traces = listed(home, "--errors")["traces"][::-1]
    assert [trace["name"] for trace in traces] == ["ce_call", "ce_read", "ce_route", "ce_call", "db__query"]
    causes = ("not sql", '"name": Field required', '"limit"', "not marked read-only", "No such table")
    for error, cause in zip(errors(home), causes, strict=True):
        assert cause in error and "schema" not in error
    assert "private words" not in str(traces)


async def test_stderr_is_kept_while_a_server_runs_and_no_secret_is_split(home):
    key = "-----BEGIN PRIVATE KEY-----\n" + "A1b2" * 16 + "\n"
    async with engine_with_db(home) as engine:
        await engine.call("db__query", {"stderr": f"first\n{key}C3d4"})
        await eventually(lambda: asyncio.to_thread(home.sql, "SELECT id FROM traces WHERE kind = 'stderr'"))
        rest = f"{'C3d4' * 15}\n-----END PRIVATE KEY-----\nas {SECRET}{ESCAPES}"
        await engine.call("db__query", {"stderr": rest})
    assert await asyncio.to_thread(stderr, home) == ["first\n[redacted]", f"as [redacted]{ESCAPES}"]


def test_server_logs_gives_the_last_words_and_then_the_failure(home):
    home.servers |= {"db": DYING, "idle": {**DYING, "disabled": True}}
    home.run("catalog", check=False)
    lines = [re.sub(r"^[\d: -]{21}", "", line) for line in command(home, "server", "logs", "db").splitlines()]
    assert lines[:3] == ["stderr", "  | fatal: password expired", "failed: Server `db` exited with code 3."]
    assert len(home.json("server", "logs", "db", "--limit", "1")["entries"]) == 1
    assert "  | fatal: password expired" in command(home, "traces", "last", "--kind", "stderr")
    assert re.search(r"failed .* \d\d:\d\d:\d\d Server `db` exited .* password expired", command(home, "dashboard"))
    assert {trace["kind"] for trace in home.json("traces", "--search", "Expired")["traces"]} == {"server", "stderr"}
    assert "Nothing is kept of `idle`" in command(home, "server", "logs", "idle")
    with pytest.raises(ConfigError, match=r"no server named `bd`\. Choose from: db"):
        command(home, "server", "logs", "bd")


@pytest.mark.both_stores
@pytest.mark.parametrize(
    ("caller", "readers"),
    [(Scope(role="sales"), {"owner", "sales"}), (Scope(role="legal"), {"owner"}), (Scope("acme"), set())],
    ids=["own", "another role", "another workspace"],
)
def test_stderr_is_read_only_by_those_who_may_read_every_caller(home, caller, readers):
    async def work():
        async with engine_with_db(home) as engine:
            await engine.call("db__query", {"stderr": "cannot bill Ada\n", "exit": 3}, CallContext(caller))

    home.settings["role"] = "sales"
    asyncio.run(work())
    del home.settings["role"]
    scopes = {"owner": [], "sales": ["--role", "sales"], "acme": ["--workspace", "acme"]}
    assert {who for who, flags in scopes.items() if stderr(home, *flags)} == readers
    for who in ("owner", "sales"):
        assert ("cannot bill Ada" in str(summary(home, *scopes[who]))) is (who in readers)


@pytest.mark.both_stores
def test_erasure_reaches_error_texts_and_stderr(home):
    async def work():
        async with engine_with_db(home) as engine:
            await engine.call("ce_remember", {"text": "Pays by cheque on Fridays.", "entity": "customer_42"})
            await engine.call("db__query", failing("Rejected: Pays by cheque on Fridays."))
            await engine.call("db__query", failing("No such table"))
            await engine.call("db__query", {"stderr": "cannot bill\ncustomer_42\n", "exit": 3})

    def kept():
        return set(re.findall("cheque|cannot bill|No such table", str(home.sql("SELECT body FROM traces"))))

    asyncio.run(work())
    assert kept() == {"cheque", "cannot bill", "No such table"}
    home.run("memory", "erase", "--entity", "customer_42")
    assert kept() == {"No such table"}


def test_the_live_page_gives_causes_and_follows_the_config(page, home):  # noqa: F811
    async def work():
        async with home.raw() as client:
            for name in ("db__any", "gone__any", "off__any"):
                await client.call(name)
            await client.call("notes__read", stderr=f"{MARKUP}{'x' * 300}\n", **failing("No such note"))
            await client.call("ce_call", tool="notes__read")

    def becomes(name, state):
        page.wait_for_selector(f"#servers tr:has(.name :text-is('{name}')) .tag:text-is('{state}')")

    home.scripted("notes", [tool("read")])
    home.servers |= {"db": DYING, "gone": DYING, "off": DYING, "typo": {"comand": "x"}}
    with ThreadPoolExecutor() as aside:  # the browser's driver has this thread's event loop
        aside.submit(asyncio.run, work()).result()
    with serving(home) as url:
        page.goto(url)
        becomes("typo", "misconfigured")
        becomes("db", "failed")
        last_error = r"Last error, \w+ \d\d [\d:]{8}: Server `db` exited with code 3.* fatal: password expired"
        assert re.search(last_error, page.inner_text("#servers"))
        page.click("#stderr-notes summary")
        assert page.inner_text("#stderr-notes pre").startswith(MARKUP)
        assert page.evaluate("window.ran") is None
        for cause in ("No such note", "Invalid arguments for ce_call", MARKUP):
            assert cause in page.text_content("#recent")

        del home.servers["gone"]
        home.servers |= {"db": {"command": "mended"}, "typo": {"command": "x"}, "off": {**DYING, "disabled": True}}
        home.save()
        for name, state in {"db": "edited", "typo": "not seen", "gone": "not in config", "off": "disabled"}.items():
            becomes(name, state)
        assert page.locator("#servers .tag.bad").count() == 0
        home.config.write_text("{")
        page.wait_for_selector(":text('last good config')")
        becomes("notes", "ready")

import asyncio
import gzip
import json
import os
import signal
import subprocess
from functools import partial

import pytest

from contextengine.config.loading import load_config
from tests.documents.reader import Answer, write
from tests.support.raw import routed, text
from tests.support.waiting import eventually


@pytest.mark.both_stores
async def test_a_changed_or_deleted_file_is_never_served_as_it_was(home, library):
    corpus = write(home.path / "docs", {"a.md": "The port is 80.", "b.md": "The port is open."}) | {"ttl": 3600}
    async with library({"docs": corpus}) as reader:
        write(home.path / "docs", {"a.md": "The port is 8443."})
        (home.path / "docs/b.md").unlink()
        answer = await reader.search("port")
    assert answer.body == "[docs:a.md:1]\nThe port is 8443."


@pytest.mark.parametrize(("ttl", "found"), [(0, ["new.md"]), (3600, [])])
async def test_a_new_file_is_found_once_the_ttl_has_passed(home, library, ttl, found):
    async with library({"docs": write(home.path / "docs", {"a.md": "Old."}) | {"ttl": ttl}}) as reader:
        write(home.path / "docs", {"new.md": "Fresh words."})
        assert (await reader.search("fresh")).sources == found


@pytest.mark.both_stores
async def test_a_folder_that_has_gone_leaves_its_passages_marked_stale(home, library):
    async with library({"docs": write(home.path / "docs", {"a.md": "The port is 80."})}) as reader:
        (home.path / "docs").rename(home.path / "away")
        answer = await reader.search("port")
    assert answer.passages == [{"corpus": "docs", "source": "a.md", "stale": True}]
    assert "(stale: there is no file or folder at" in answer.text


@pytest.mark.both_stores
async def test_a_corpus_that_leaves_the_config_leaves_the_store(home, library):
    kept, dropped = write(home.path / "a", {"a.md": "Kept."}), write(home.path / "b", {"b.md": "Zanzibar."})
    async with library({"a": kept, "b": dropped}) as reader:
        await reader.search("zanzibar")
        assert "Not counted" not in (await reader.search("kept", useful=["b:b.md"])).text
    async with library({"a": kept}) as reader:
        assert [(report.passages, report.read) for report in reader.engine.reports] == [(1, 0)]
        assert b"anzibar" not in b"".join(file.read_bytes() for file in home.data.glob("contextengine.db*"))


async def test_corpora_follow_the_config_while_the_proxy_runs(home):
    async with home.raw("--role", "support") as client:

        async def edited(corpora, shows):
            home.settings["corpora"] = corpora
            home.save()

            async def in_effect():
                return shows(Answer(await client.call("ce_search", {"query": "port"})))

            await eventually(in_effect)
            return await client.call("ce_route", {"query": "ce_search"})

        assert (await client.call("ce_search", {"query": "port"}))["isError"]
        faq, vault = (write(home.path / name, {"a.md": "The port is 80."}) for name in ("a", "b"))
        route = await edited({"faq": faq, "vault": vault}, lambda answer: set(answer.corpora) == {"faq", "vault"})
        assert "Corpora: faq; vault" in text(route)
        route = await edited({"faq": faq, "vault": vault | {"roles": ["hr"]}}, lambda answer: answer.corpora == ["faq"])
        assert "vault" not in text(route)
        route = await edited({}, lambda answer: "no tool named" in answer.text)
        assert "ce_search" not in routed(route)


@pytest.mark.both_stores
async def test_a_page_that_leaves_the_config_is_not_waited_for_or_served(home, library, sites):
    site = sites()
    site.pages = {"/old": lambda: site.released.wait() and "<p>Old port", "/new": "<p>New port"}
    async with library({"web": {"urls": [f"{site.url}/old"]}}, index=False) as reader:
        waiting = asyncio.create_task(reader.search("port"))
        await eventually(lambda: site.requests)
        home.settings["corpora"] = {"web": {"urls": [f"{site.url}/new"]}}
        home.save()
        await reader.engine.runtime.reconfigure(load_config(home.config, data_dir=home.data))
        assert (await waiting).sources == []
        assert (await reader.search("port")).sources == [f"{site.url}/new"]


@pytest.mark.both_stores
async def test_a_page_is_kept_for_its_ttl_then_refreshed_marked_stale_or_dropped(library, sites):
    site = sites()
    site.pages["/a"] = '<p>The port is 80. <a href="/other">More</a><img src="/logo.png">'
    url = f"{site.url}/a"
    for _ in range(2):
        async with library({"web": {"urls": [url]}}, index=False) as reader:
            assert (await reader.search("port")).passages == [{"corpus": "web", "source": url}]
    assert site.requests == ["/a"]

    async with library({"web": {"urls": [url], "ttl": 0}}, index=False) as reader:
        site.pages["/a"] = (200, {"Content-Type": "text/plain; charset=koi8-r"}, "The port is порт.".encode("koi8-r"))
        assert (await reader.search("port")).body == f"[web:{url}:1]\nThe port is порт."
        working, site.pages["/a"] = site.pages["/a"], (503, {}, b"")
        answer = await reader.search("port")
        assert answer.passages == [{"corpus": "web", "source": url, "stale": True}]
        assert "(stale: it answered HTTP 503)\nThe port is порт." in answer.text
        site.pages["/a"] = working
        assert "stale" not in (await reader.search("port")).text
        del site.pages["/a"]
        assert (await reader.search("port")).passages == []


async def test_fetching_stays_within_its_hosts_size_and_time(library, sites):
    site, other = sites(), sites()
    other.pages["/"] = "<p>Elsewhere"
    site.pages |= {
        "/moved": (301, {"Location": "/new"}, b""),
        "/new": "<p>Arrived",
        "/away": (302, {"Location": f"{other.url}/"}, b""),
        "/loop": (302, {"Location": "/loop"}, b""),
        "/huge": (200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * (17 << 20), 1)),
        "/png": (200, {"Content-Type": "image/png"}, b"PNG"),
    }
    async with library({"web": {"urls": [site.url + path for path in site.pages if path != "/new"]}}) as reader:
        [report] = reader.engine.reports
        assert (await reader.search("arrived elsewhere")).sources == [f"{site.url}/moved"]
    assert other.requests == []
    assert {url.removeprefix(site.url): why.split(",")[0] for url, why in report.failures.items()} == {
        "/away": f"it redirects to 127.0.0.1:{other.server_port}",
        "/loop": "it redirects more than 5 times",
        "/huge": "it is over 16 MB",
        "/png": "it is image/png",
    }
    site.pages["/slow"] = lambda: site.released.wait() and "<p>Late"
    async with library({"slow": {"urls": [f"{site.url}/slow"]}}, call_timeout=0.2) as reader:
        answer = await reader.search("late")
    assert answer.failed
    assert "it did not arrive within 0.2 s" in answer.text


async def test_a_search_answers_from_what_is_indexed_and_says_what_is_missing(library, sites):
    site = sites()
    site.pages = {"/quick": "<p>Quick port", "/slow": lambda: site.released.wait() and "<p>Slow port"}
    async with library({"web": {"urls": [site.url + path for path in site.pages]}}, index=False) as reader:

        async def showing(count):
            answer = await reader.search("port")
            return len(answer.sources) == count and answer

        assert "`web` is still being indexed (1 of 2 sources)" in (await eventually(lambda: showing(1))).text
        site.released.set()
        await eventually(lambda: showing(2))


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
async def test_index_shows_progress_and_resumes_after_an_interruption(home, sites):
    site = sites()
    site.pages = {"/slow": lambda: site.released.wait() and "<p>Slow"}
    home.settings["corpora"] = {
        "docs": write(home.path / "docs", {"a.md": "One.", "b.md": "Two."}),
        "web": {"urls": [f"{site.url}/slow"]},
        "lost": {"path": "nowhere"},
    }
    screen, terminal = os.openpty()
    os.set_blocking(screen, False)
    drawn = bytearray()
    loop = asyncio.get_running_loop()
    loop.add_reader(screen, lambda: drawn.extend(os.read(screen, 65536)))
    environment = {**home.environment, "TERM": "xterm"}
    # A shell starts a background job with Ctrl-C ignored, and its children would inherit that.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(home.command("index"), env=environment, stderr=terminal, preexec_fn=heeding) as process:
        try:
            await eventually(lambda: site.requests and b"Reading web" in drawn)
            process.send_signal(signal.SIGINT)
            await eventually(lambda: b"the next run resumes" in drawn and process.poll() == 130)
        finally:
            process.kill()
            loop.remove_reader(screen)
            os.close(screen)
            os.close(terminal)
    site.released.set()

    done = home.run("index", "--json", check=False)
    docs, web, lost = json.loads(done.stdout)["corpora"]
    assert [(corpus["passages"], corpus["read"]) for corpus in (docs, web)] == [(2, 0), (1, 1)]
    assert (done.returncode, str(home.path / "nowhere") in lost["problem"]) == (1, True)

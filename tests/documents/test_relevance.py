"""A search gives what answers the query, and says so when nothing does."""

import json
import sqlite3
from contextlib import closing

import pytest

from contextengine.core.tools import text_result
from tests.documents.reader import write
from tests.support.home import tool

OFFICE = {
    "build.md": "A clean build can take a long time, so keep the compiler's cache.",
    "pets.md": "Dogs are welcome in the office on Fridays. Thanks for keeping them on a lead.",
    "keys.md": "The office key is at reception.",
    "vpn.md": "Error E4012 means that the certificate has expired. ERR_TUNNEL_DOWN clears after a restart.",
    "leave.md": "Ask for time off two weeks ahead.",
    "jobs.md": "A failed import will retry.",
}
LOG = "Since this morning my laptop prints ERR_TUNNEL_DOWN whenever the hotel's wireless network drops a video meeting"


@pytest.fixture(params=["words", "meaning"])
def settings(request):
    return {"embedding_model": request.getfixturevalue("embedding_model")} if request.param == "meaning" else {}


async def test_only_what_answers_is_shown(home, library, settings):
    expected = {
        "How long do refunds take?": [],
        "thanks, bye!": [],
        "E4013": [],
        "ERR_DISK_FULL": [],
        "Are dogs welcome in the office on Fridays?": ["pets.md"],
        "E4012": ["vpn.md"],
        LOG: ["vpn.md"],
        "reception": ["keys.md"],
        "retry": ["jobs.md"],
    }
    async with library({"docs": write(home.path / "docs", OFFICE)}, **settings) as reader:
        answers = {query: await reader.search(query) for query in expected}
        assert (await reader.search("time off")).sources[0] == "leave.md"
        for message in ("thanks, bye!", "Thanks!", "How long do refunds take?"):
            assert (await reader.engine.assemble(message)).messages[-1]["content"] == message
    assert {query: answer.sources for query, answer in answers.items()} == expected
    assert "Nothing in the documents seems to answer this" in answers["thanks, bye!"].text
    assert not answers["thanks, bye!"].failed


async def test_other_languages_are_judged_too(home, library, settings):
    cases = {
        "de": ("Hunde sind am Freitag im Büro erlaubt.", "Sind Hunde erlaubt?", "Wie ist das Wetter in der Stadt?"),
        "ru": ("Возврат денег занимает пять дней.", "Сколько занимает возврат?", "Какая завтра погода в Москве?"),
        "zh": ("退款会在五个工作日内退回原来的银行卡。", "退款需要多长时间？", "明天北京的天气怎么样？"),
        "ja": ("返金は五営業日以内に行われます。", "返金はいつですか？", "明日の天気はどうですか？"),
    }
    corpora = {name: write(home.path / name, {"a.md": text}) for name, (text, *_) in cases.items()}
    async with library(corpora, **settings) as reader:
        found = {
            name: [(await reader.search(query, corpus=name)).sources for query in queries]
            for name, (_, *queries) in cases.items()
        }
    assert found == {name: [["a.md"], []] for name in cases}


@pytest.mark.sqlite_only
async def test_a_passage_that_has_no_vector_yet_is_judged_by_its_words(home, library, embedding_model):
    corpus = write(home.path / "docs", OFFICE) | {"ttl": 3600}
    async with library({"docs": corpus}, embedding_model=embedding_model) as reader:
        with closing(sqlite3.connect(home.data / "contextengine.db")) as database, database:
            database.execute("UPDATE passages SET vector = NULL, vector_model = NULL WHERE source != 'pets.md'")
        assert (await reader.search("may I bring my puppy to work")).sources == ["pets.md"]
        assert (await reader.search("renew an expired certificate")).sources == ["vpn.md"]
        assert (await reader.search("How long do refunds take?")).sources == []


async def test_the_end_of_a_dense_passage_reaches_the_model(home, library, embedding_model):
    figures = " ".join(f"{n}.{n % 7}," for n in range(40))  # short, but more tokens than the model reads at once
    files = {"a.txt": f"{figures} Dogs, puppies and hounds.", "b.txt": f"{figures} Taxes, invoices and fees."}
    async with library({"docs": write(home.path / "docs", files)}, embedding_model=embedding_model):
        pass
    with closing(sqlite3.connect(home.data / "contextengine.db")) as database:
        assert len(set(database.execute("SELECT vector FROM passages"))) == 2


async def test_a_search_tools_hits_are_judged_too(home, library, settings):
    home.scripted("web", [tool("find", read_only=True)])
    hits = [{"url": name, "content": text} for name, text in OFFICE.items()]
    live = {"tool": "web__find", "arguments": {"result": text_result(json.dumps(hits))}, "assemble": True}
    async with library({"web": live}, **settings) as reader:
        await reader.engine.runtime.embedder.wait()
        assert (await reader.search("Are dogs allowed?")).sources == ["pets.md"]
        assert await reader.engine.library.offer("How long do refunds take?", reader.context()) == []
        answer = await reader.search("How long do refunds take?")
    assert answer.text.startswith("No passage matches" if settings else "6 passage(s) that may not answer this")

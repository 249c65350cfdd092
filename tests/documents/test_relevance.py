"""A search gives what answers the query, and says so when nothing does."""

import asyncio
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


SHOP = {
    "refunds.md": "Refunds take five days.",
    "post.md": "Parcels ship on Mondays and Thursdays.",
    "warranty.md": "The warranty lasts two years.",
}
CHATTY = {
    "hi, could you please tell me how long refunds usually take? thanks": "refunds.md",
    "Hello! I bought a kettle last week and sent it back. Any idea when the refund will show up?": "refunds.md",
    "I'd really appreciate some details on shipping, if it's not too much trouble": "post.md",
    "Dear support, I would be grateful if you could clarify your warranty terms. Kind regards, Tom": "warranty.md",
    "my toaster broke after 18 months, is that still under warranty?": "warranty.md",
}


@pytest.mark.parametrize("corpus", ["shop", "one"])
async def test_a_chatty_request_is_answered_from_a_few_short_notes(home, library, settings, corpus):
    files = SHOP if corpus == "shop" else {"warranty.md": SHOP["warranty.md"]}
    expected = {query: [source] for query, source in CHATTY.items() if source in files}
    expected |= {"hi, could you please tell me who won the cup? thanks": [], "sorry to bother you": []}
    async with library({"docs": write(home.path / "docs", files)}, **settings) as reader:
        assert {query: (await reader.search(query)).sources for query in expected} == expected
        turn = await reader.engine.assemble("my toaster broke after 18 months, is that still under warranty?")
    assert SHOP["warranty.md"] in str(turn.messages)


async def test_a_question_is_found_among_other_talk(home, library, settings):
    story = (
        "Dear colleagues, my bicycle was stolen outside the cinema, the buses were on strike, and a thunderstorm "
        "flooded the cellar of my grandmother's cottage. Her violin, paintings and piano are ruined."
    )
    async with library({"docs": write(home.path / "docs", OFFICE | SHOP)}, **settings) as reader:
        assert (await reader.search(story)).sources == []
        answer = await reader.search(f"{story} Anyway, what is the refund period? Yours, Tom")
    assert answer.sources[:1] == ["refunds.md"]


async def test_a_code_or_an_identifier_is_found_however_it_is_written(home, library, settings):
    files = OFFICE | {
        "errors.md": "ORA-00942 is a missing table, and TS2345 a mismatch. HTTP 429 and ECONNRESET pass.",
        "config.md": "Set max_retries, or preview with --dry-run.",
    }
    expected = {
        **dict.fromkeys(("ORA00942", "ora 00942", "TS-2345", "HTTP429"), ("errors.md",)),
        "read ECONNRESET at TLSWrap.onStreamRead (node:internal/stream_base_commons:217:20)": ("errors.md",),
        "maxRetries": ("config.md",),
        "My colleague started the nightly migration script on her laptop with --dry-run, and the schema stayed": (
            "config.md",
        ),
        **dict.fromkeys(("ORA00943", "TS-2346"), ()),
    }
    async with library({"docs": write(home.path / "docs", files)}, **settings) as reader:
        assert {query: tuple((await reader.search(query)).sources[:1]) for query in expected} == expected


async def test_other_languages_are_answered_through_their_courtesies_and_endings(home, library, settings):
    cases = {
        "Rechnungen werden per Post verschickt.": ("Rechnung", "Guten Tag, eine Frage: wo finde ich meine Rechnung?"),
        "La livraison est gratuite.": ("Salut, petite question : la livraison coûte combien ?",),
        "Las facturas se envían por correo.": ("Buenos días, quisiera saber dónde está mi factura",),
        "Гарантия действует два года.": ("Привет! Хотел узнать про гарантию",),
        "Dostawa jest darmowa.": ("Jaki jest koszt dostawy?",),
        "退款会在五个工作日内退回。": ("你好，麻烦问一下退款一般要多久才能到账呢？谢谢",),
        "返金は五営業日以内に行われます。": ("こんにちは、返金には通常どのくらいかかるか教えていただけますか？",),
        "환불은 5일이 걸립니다.": ("안녕하세요, 환불이 보통 얼마나 걸리는지 알려주실 수 있나요? 감사합니다",),
    }
    expected = {query: [f"{n}.md"] for n, queries in enumerate(cases.values()) for query in queries}
    files = {f"{n}.md": text for n, text in enumerate(cases)}
    async with library({"docs": write(home.path / "docs", files)}, **settings) as reader:
        assert {query: (await reader.search(query)).sources[:1] for query in expected} == expected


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
    def drop_vectors():
        with closing(sqlite3.connect(home.data / "contextengine.db", timeout=60)) as database, database:
            database.execute("UPDATE passages SET vector = NULL, vector_model = NULL WHERE source != 'pets.md'")

    corpus = write(home.path / "docs", OFFICE) | {"ttl": 3600}
    async with library({"docs": corpus}, embedding_model=embedding_model) as reader:
        await asyncio.to_thread(drop_vectors)  # the engine may hold the lock, and needs the loop to let go of it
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

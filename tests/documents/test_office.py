"""PDF and DOCX files, and what is said of the files that are not read."""

import asyncio
import os
import sqlite3
import sys
from contextlib import closing, suppress

import psutil
import pytest

from contextengine.retrieval.documents import office
from tests.documents.office_files import SCAN, docx, paragraph, pdf, table
from tests.documents.reader import Answer, write

TOKEN = "ghp_" + "a1" * 18
TERMS = pdf(
    "Shipping\nParcels leave daily.",
    f"Crates go by sea. Track them with {TOKEN}\n2. Refunds\nRefunds take five days.",
    bookmarks=[("Shipping", 1), ("Refunds", 2)],
)
POLICY = docx(
    paragraph("Travel", "Heading1"),
    paragraph("Hotels", "Heading2"),
    table(("City", "Winter", "Summer"), ("Oslo", "", "180")),
    paragraph("Book early", numbered=True),
    paragraph("Keep the &lt;b&gt; receipt", numbered=True),
)
HOTELS = "Travel > Hotels\nCity | Winter | Summer\nOslo | | 180\n\n1. Book early\n2. Keep the <b> receipt"
OLD_OFFICE = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(100)


@pytest.mark.both_stores
async def test_a_pdf_is_cited_by_page_and_a_docx_keeps_its_headings_tables_and_lists(home, library):
    async with library({"docs": write(home.path / "docs", {"terms.PDF": TERMS, "policy.docx": POLICY})}) as reader:
        refunds = await reader.search("How long do refunds take?")
        assert refunds.body == "[docs:terms.PDF#page=2] Refunds\n2. Refunds\nRefunds take five days."
        crates = await reader.search("crates", useful=["[docs:terms.PDF#page=2]"])
        assert crates.body == "[docs:terms.PDF#page=2] Shipping\nCrates go by sea. Track them with [redacted]"
        assert (await reader.search("hotels in Oslo")).body == f"[docs:policy.docx] {HOTELS}"


async def test_notes_stand_where_they_are_made_under_a_templates_own_headings(home, library):
    def noted(text, kind):
        return f'<w:p><w:r><w:t>{text}</w:t><w:{kind}Reference w:id="2"/></w:r></w:p>'

    file = docx(
        *(paragraph("Travel", "Acme"), noted("Trains are second class.", "footnote"), noted("Ferries too.", "endnote")),
        *(paragraph("Pensions", "Acme"), noted("The firm matches.", "comment")),
        *(paragraph("Parking", "Acme"), paragraph("Twelve spaces.")),
        styles='<w:style w:type="paragraph" w:styleId="Top"><w:pPr><w:outlineLvl w:val="0"/></w:pPr></w:style>'
        '<w:style w:type="paragraph" w:styleId="Acme"><w:basedOn w:val="Top"/></w:style>',
        footnotes=f'<w:footnote w:id="2">{paragraph("Sleepers are")}{paragraph("&lt;exempt&gt;.")}</w:footnote>',
        endnotes=f'<w:endnote w:id="2">{paragraph("No cabins.")}</w:endnote>',
        comments=f'<w:comment w:id="2">{paragraph("Ask the actuary.")}</w:comment>',
    )
    expected = {
        "sleepers": "Travel\nTrains are second class. [Footnote: Sleepers are <exempt>.]\n\n"
        "Ferries too. [Endnote: No cabins.]",
        "actuary": "Pensions\nThe firm matches. [Comment: Ask the actuary.]",
        "parking": "Parking\nTwelve spaces.",
    }
    async with library({"docs": write(home.path / "docs", {"a.docx": file})}) as reader:
        found = {query: (await reader.search(query)).body for query in expected}
    assert found == {query: f"[docs:a.docx] {text}" for query, text in expected.items()}


async def test_cells_keep_their_columns_beside_merged_and_empty_ones(home, library):
    rows = table(("", "Season", "Limit"), ("Oslo", "Winter", "120"), ("^", "Summer", "180"), ("Rome", "90"))
    for text, merge in (("Oslo", 'vMerge w:val="restart"'), ("^", "vMerge"), ("Rome", 'gridSpan w:val="2"')):
        rows = rows.replace(paragraph(text), f"<w:tcPr><w:{merge}/></w:tcPr>{paragraph(text.strip('^'))}")
    async with library({"docs": write(home.path / "docs", {"a.docx": docx(rows)})}) as reader:
        lines = (await reader.search("Oslo")).body.splitlines()[1:]
    assert lines == ["| Season | Limit", "Oslo | Winter | 120", "Oslo | Summer | 180", "Rome | | 90"]


async def test_one_file_or_an_address_may_be_a_pdf_or_a_docx(home, library, sites):
    site = sites()
    site.pages = {
        "/terms": (200, {"Content-Type": "application/pdf"}, TERMS),
        "/download": (200, {"Content-Type": "application/octet-stream"}, POLICY),
    }
    write(home.path, {"terms.pdf": TERMS})
    async with library({"file": {"path": "terms.pdf"}, "web": {"urls": [site.url + p for p in site.pages]}}) as reader:
        parcels = await reader.search("parcels")
        assert "[file:terms.pdf#page=1] Shipping" in parcels.text
        assert f"[web:{site.url}/terms#page=1] Shipping" in parcels.text
        assert (await reader.search("Oslo")).body == f"[web:{site.url}/download] {HOTELS}"


def test_index_names_every_file_that_is_not_read_and_why(home):
    failed = {
        "scan.pdf": (pdf(SCAN, SCAN), "as with a scan"),
        "locked.pdf": (pdf("Secret", encrypted=True), "encrypted"),
        "torn.pdf": (TERMS[:60], "corrupt"),
        "empty.pdf": (b"", "empty"),
        "locked.docx": (OLD_OFFICE + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        "renamed.docx": (OLD_OFFICE, "old .doc"),
        "torn.docx": (POLICY[:200], "corrupt"),
        "bomb.docx": (docx(" " * (33 << 20)), "zip bomb"),
        "old.doc": (OLD_OFFICE, "old .doc"),
        "prices.xlsx": (b"PK", "save it as CSV"),
        "latin.txt": ("crème".encode("cp1252"), "not valid UTF-8"),
    }
    skipped = {
        "mixed.pdf": (pdf("Parcels", SCAN, SCAN, "", SCAN), "pages 2-3, 5 cannot be read"),
        "latin.csv": ("name,dessert\nAda,crème".encode("cp1252"), "not UTF-8"),
        "~$policy.docx": (b"Ada", "lock"),
        "logo.png": (b"PNG", "image"),
        "data.xyz": (b"\0\1", "of a type that is not read"),
        "big.csv": (b"a,b\n" * 300_000, "over 1 MB"),
        "draft.pdf": (TERMS, "git ignores it"),
        ".env": (b"A=1", "secret"),
    }
    files = {name: content for name, (content, _) in (failed | skipped).items()}
    others = {".gitignore": "draft.pdf", "mine.png": "PNG"}
    home.settings["corpora"] = {"docs": write(home.path / "docs", files | others) | {"exclude": "mine.png"}}

    lines = home.run("index").stdout.splitlines()
    for name, (_, why) in (failed | skipped).items():
        assert any(name in line and why in line for line in lines), (name, lines)
    [report] = home.json("index")["corpora"]
    assert (report["failures"].keys(), report["skipped"].keys()) == (failed.keys(), skipped.keys())
    assert (report["sources"], report["read"]) == (3, 0), "a file that has failed is not read again unchanged"


async def test_status_doctor_and_an_empty_answer_name_what_is_missing_briefly(home, library):
    files = {"a.md": "Dogs are welcome.", "refunds.pdf": pdf(SCAN)} | {f"{n:04}.png": "PNG" for n in range(1200)}
    corpora = {"docs": write(home.path / "docs", files), "hr": write(home.path / "hr", {"pay.doc": "x"})}
    corpora["hr"]["roles"] = ["hr"]
    async with library(corpora) as reader:
        nothing = await reader.search("How long do refunds take?", role="support")
        status = Answer(await reader.engine.call("ce_status", {}, reader.context("support")))
        assert "0000.png" not in (await reader.search("dogs")).text
    for text in (nothing.text, status.text):
        assert "pay.doc" not in text
        assert len(text) < 700
    for text in (nothing.text, status.text, home.run("doctor").stdout):
        assert "refunds.pdf: it has no text, as with a scan" in text
        assert "0000.png, 0001.png, 0002.png and 1,197 more: it is an image" in text


@pytest.mark.parametrize("limit", [{"roles": ["hr"]}, {"workspaces": ["hr"]}])
async def test_what_is_not_read_is_named_only_to_those_who_may_search_it(home, library, limit):
    files = {"open/a.md": "Dogs.", "open/drafts/b.md": "Cats.", "layoffs/c.md": "Ada.", "layoffs.doc": "x"}
    shared = write(home.path / "all", files | {".gitignore": "layoffs/\ndrafts/"})
    async with library({"public": shared | {"include": "open/**/*.md"}, "private": shared | limit}) as reader:
        for who, may in (("hr", True), ("support", False)):
            for tool, arguments in (("ce_search", {"query": "refunds"}), ("ce_status", {})):
                text = Answer(await reader.engine.call(tool, arguments, reader.context(who, who))).text
                assert "open/drafts/" in text
                assert [name in text for name in ("layoffs/", "layoffs.doc", "private")] == [may] * 3


def slow_docx():
    return docx(paragraph("Crates float.") * 400_000)


async def a_reader_under(parent):
    """Once it is at work on its file."""
    while True:
        for child in psutil.Process(parent).children(recursive=True):
            with suppress(psutil.Error):
                if ".docx" in child.cmdline() and child.cpu_times().user > 0.3:
                    return child
        await asyncio.sleep(0.05)


async def has_ended(process):
    """It fails if the process goes on to do much more work instead."""
    with suppress(psutil.NoSuchProcess):
        worked = process.cpu_times().user
        while process.status() != psutil.STATUS_ZOMBIE:
            if process.cpu_times().user > worked + 3:
                process.kill()
                return False
            await asyncio.sleep(0.05)
    return True


async def test_a_reader_that_crashes_is_named_and_one_that_is_not_awaited_is_ended(home, library):
    async with library({"docs": write(home.path / "docs", {"a.docx": slow_docx()})}, index=False) as reader:
        (await a_reader_under(os.getpid())).kill()
        while "still being indexed" in (text := (await reader.search("crates")).text):
            await asyncio.sleep(0.05)
        assert "a.docx: its reader crashed" in text
        again = asyncio.create_task(reader.engine.library.index(refetch=True))
        second = await a_reader_under(os.getpid())
        again.cancel()
        assert await has_ended(second)


async def test_a_reader_ends_when_its_parent_is_killed(home):
    home.settings["corpora"] = {"docs": write(home.path / "docs", {"a.docx": slow_docx()})}
    home.save()
    command = ["-m", "contextengine", "index", "--config", home.config, "--data-dir", home.data]
    parent = await asyncio.create_subprocess_exec(sys.executable, *command)
    try:
        reader = await a_reader_under(parent.pid)
    finally:
        parent.kill()
        await parent.wait()
    assert await has_ended(reader)


async def test_what_a_library_prints_does_not_spoil_a_reading(home, library, monkeypatch):
    write(home.path / "site", {"sitecustomize.py": "print('Welcome', end='')"})
    monkeypatch.syspath_prepend(home.path / "site")
    async with library({"docs": write(home.path / "docs", {"terms.pdf": TERMS})}) as reader:
        assert (await reader.search("parcels")).sources == ["terms.pdf"]


async def test_a_file_that_takes_too_long_is_given_up_until_a_refetch(home, library, monkeypatch):
    monkeypatch.setattr(office, "READING_SECONDS", 0.005)
    async with library({"docs": write(home.path / "docs", {"a.pdf": TERMS, "b.md": "Dogs."})}) as reader:
        assert reader.engine.reports[0].failures == {"a.pdf": "reading it takes over 0.005 s; split it"}
        assert (await reader.search("dogs")).sources == ["b.md"]
        monkeypatch.undo()
        assert (await reader.engine.library.index())[0].failures
        assert not (await reader.engine.library.index(refetch=True))[0].failures


@pytest.mark.sqlite_only
async def test_what_an_earlier_version_indexed_is_read_again_unasked(home, library, sites):
    site = sites()
    site.pages["/a"] = "<p>Crates float."
    corpora = {"docs": write(home.path / "docs", {"a.md": "Crates sink."}), "web": {"urls": [f"{site.url}/a"]}}
    async with library(corpora):
        pass
    with closing(sqlite3.connect(home.data / "contextengine.db")) as database, database:
        database.execute("UPDATE corpus_sources SET stamp = '2' || substr(stamp, 2)")
        database.execute("UPDATE passages SET text = 'Cut', terms = 'cut'")
    async with library(corpora, index=False) as reader:
        assert sorted((await reader.search("crates")).corpora) == ["docs", "web"]

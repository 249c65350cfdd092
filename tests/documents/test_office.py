"""PDF and DOCX files, and what is said of the files that are not read."""

import sqlite3
from contextlib import closing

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

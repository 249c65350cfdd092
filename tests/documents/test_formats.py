import json
import random

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from contextengine.retrieval.documents.corpus import UnreadableSource
from contextengine.retrieval.documents.formats import analysed
from contextengine.retrieval.documents.prose import PASSAGE_CHARACTERS, text_passages
from tests.documents.reader import write

NOTE = (
    "---\ntitle: Café rules\n---\n"
    "# Brewing\n\nThe crème costs £3.\n\n```sh\n# not a heading\n```\n\nTea\n---\nLeaves.\n"
)
PET = {"$ref": "#/components/schemas/Pet"}
SPEC = {
    "openapi": "3.1.0",
    "info": {"title": "Shop"},
    "paths": {
        "/pets/{id}": {
            "parameters": [{"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}],
            "put": {
                "summary": "Rename a pet",
                "requestBody": {"content": {"application/json": {"schema": PET}}},
                "responses": {"404": {"$ref": "#/components/responses/Loop"}},
            },
            "delete": {"summary": "Remove a pet", "deprecated": True},
        }
    },
    "components": {
        "responses": {"Loop": {"$ref": "#/components/responses/Loop"}},
        "schemas": {"Pet": {"required": ["name"], "properties": {"name": {"type": "string"}, "mother": PET}}},
    },
}


def cut(name, content):
    content = content.encode() if isinstance(content, str) else content
    return [passage[:4] for passage, _ in analysed(name, content, listed=False)]


@pytest.mark.parametrize(
    "saved",
    [
        NOTE.encode(),
        NOTE.encode("utf-8-sig"),
        NOTE.replace("\n", "\r\n").encode(),
        NOTE.replace("\n", "\r").encode(),
        NOTE.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["plain", "bom", "crlf", "cr", "utf-16"],
)
def test_markdown_is_cut_at_its_headings_however_it_was_saved(saved):
    assert cut("NOTE.MD", saved) == [
        ("Café rules > Brewing", "# Brewing\n\nThe crème costs £3.\n\n```sh\n# not a heading\n```", 4, 10),
        ("Café rules > Brewing > Tea", "Tea\n---\nLeaves.", 12, 14),
    ]


@pytest.mark.parametrize(
    ("saved", "message"),
    [(NOTE.encode("cp1252"), "line 2 is not valid UTF-8"), ("Tea".encode("utf-16-le"), "binary or UTF-16")],
)
def test_a_file_in_an_encoding_that_it_does_not_declare_is_refused_with_the_remedy(saved, message):
    for name in ("note.md", "note.html"):
        with pytest.raises(UnreadableSource, match=f"{message}; save it as UTF-8"):
            cut(name, saved)


@given(st.lists(st.sampled_from(["word ", "x" * 700, "\n", "\n\n", "An end. ", "語" * 300]), max_size=40).map("".join))
def test_passages_lose_no_text_and_cite_their_own_lines(text):
    passages = list(text_passages(text))
    assert "".join("".join(passage.text for passage in passages).split()) == "".join(text.split())
    for passage in passages:
        assert len(passage.text) <= PASSAGE_CHARACTERS
        assert passage.text in "\n".join(text.split("\n")[passage.first_line - 1 : passage.last_line])


def test_a_page_is_read_in_the_encoding_that_it_declares():
    assert cut("a.html", '<meta charset="shift_jis"><p>返金'.encode("shift_jis"))[0][1] == "返金"


def test_html_gives_what_a_reader_sees_of_the_content():
    page = """<title>Guide</title><style>p{}</style><nav>Home</nav><h1>Set<b>up</b></h1><script>track()</script>
    <p>Run   <code>make</code> &amp; wait.<p>Then<br>rest.<h2>Ports</h2><!-- note -->
    <table><tr><th>Name<th>Port<tr><td>web<td>80</table><pre>if x:\n    go()</pre><footer>Legal</footer>"""
    assert [passage[:2] for passage in cut("a.html", page)] == [
        ("Guide > Setup", "Run make & wait.\n\nThen\nrest."),
        ("Guide > Setup > Ports", "Name | Port\nweb | 80\n\nif x:\n    go()"),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("api.json", json.dumps(SPEC)),
        ("api.json", json.dumps(SPEC).encode("utf-16")),
        ("api.yaml", yaml.safe_dump(SPEC, sort_keys=False)),
    ],
)
def test_an_openapi_file_gives_a_passage_for_each_operation(name, text):
    parameter = "Parameter id in path (integer, required)"
    assert [passage[:2] for passage in cut(name, text)] == [
        (
            "PUT /pets/{id}",
            f"Rename a pet\n{parameter}\nRequest body:\n- name (string, required)\n- mother (Pet)\nResponse 404:",
        ),
        ("DELETE /pets/{id}", f"Remove a pet\nDeprecated.\n{parameter}"),
    ]


async def test_a_path_may_be_one_openapi_file(home, library):
    write(home.path, {"api.json": json.dumps(SPEC)})
    async with library({"api": {"path": "api.json"}}) as reader:
        answer = await reader.search("remove a pet", limit=1)
    assert answer.body.startswith("[api:api.json] DELETE /pets/{id}\nRemove a pet")


async def test_a_repository_is_cut_by_function_and_its_secrets_stay_out(home, library):
    token, key = "ghp_" + "a1" * 18, "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkq\n" * 200
    files = {
        ".gitignore": "build/\n",
        "src/pay.py": "import os\n\n\ndef charge_card(card):\n    return login(password=card.code2)\n",
        "README.md": f"Charge with {token}\n{key}-----END PRIVATE KEY-----\n",
        "page.html": f"<p>Charge with ghp&#95;{token[4:]}</p>",
        **dict.fromkeys(("build/out.md", ".env", "drafts/plan.md", "notes.txt"), "charge card"),
    }
    write(home.path, {"outside.md": "charge card"})
    corpus = write(home.path / "repo", files) | {"exclude": ["drafts/"], "include": ["*.md", "*.html", "src/", ".env"]}
    (home.path / "repo/link.md").symlink_to(home.path / "outside.md")
    async with library({"repo": corpus}) as reader:
        answer = await reader.search("charge")
    assert sorted(answer.sources) == ["README.md", "page.html", "src/pay.py"]
    assert (
        "[repo:src/pay.py:4-5] charge_card\ndef charge_card(card):\n    return login(password=card.code2)"
        in answer.text
    )
    stored = b"".join(file.read_bytes() for file in home.data.glob("contextengine.db*"))
    assert token[4:].encode() not in stored
    assert b"MIIEvQ" not in stored


async def test_a_large_document_is_indexed_or_named_and_a_corpus_with_no_text_says_so(home, library):
    files = {
        "long.txt": "\n" * (1 << 20) + "The needle.",
        "api.json": json.dumps(SPEC | {"x-padding": "x" * (1 << 20)}),
        "huge.md": b" " * (17 << 20),
        "film.mp4": b"\0" * (17 << 20),
    }
    corpora = {"docs": write(home.path / "docs", files), "scans": write(home.path / "scans", {"a.png": "PNG"})}
    async with library(corpora) as reader:
        docs, scans = reader.engine.reports
        answer = await reader.search("needle or pet")
    assert set(answer.sources) == {"long.txt", "api.json"}
    assert docs.failures == {"huge.md": "it is over 16 MB; split it"}
    assert "it holds no PDF, DOCX, Markdown" in scans.problem
    assert f"`scans` is empty: {scans.problem}" in answer.text


async def test_no_file_stops_the_index(home, library):
    def doubling(template):
        levels = "".join(f"l{n}: &l{n} {template.replace('@', f'*l{n - 1}')}\n" for n in range(1, 60))
        return f"openapi: 3.0.0\nl0: &l0 {{summary: bomb}}\n{levels}paths: {{/a: {{get: *l59}}}}\n"

    files = {
        "aliases.yaml": doubling("{description: [@, @], tags: [@, @], requestBody: {schema: {allOf: [@, @]}}}"),
        "merges.yaml": doubling("{<<: [@, @]}"),
        "deep.yaml": "openapi: 3.0.0\npaths: " + "[" * 100_000,
        "deep.json": '{"openapi": "3.0.0", "paths": ' + "[" * 100_000,
        "broken.yaml": "openapi: 3.0.0\npaths: {",
        "shapes.json": '{"openapi": "3.0.0", "paths": {"/a": {"get": {"parameters": [1], "responses": []}}, "/b": 2}}',
        "deep.html": "<div>" * 3000 + "needle",
        "quotes.md": ">" * 5000 + " quoted",
        "scripts.mdx": "export const a = {" + "/* " * 50_000 + "<!---->" * 20_000,
        "line.txt": "z" * 100_000 + " needle",
        "noise.txt": random.Random(1).randbytes(4001),
        "image.bin": b"\0\1needle",
        "blank.md": " \n",
    }
    async with library({"docs": write(home.path / "docs", files)}) as reader:
        [report] = reader.engine.reports
        answer = await reader.search("needle")
    assert sorted(answer.sources) == ["deep.html", "line.txt"]
    assert list(report.failures) == ["broken.yaml", "deep.json", "deep.yaml", "noise.txt"]
    assert list(report.skipped) == ["blank.md", "image.bin"]
    assert "4 source(s) of `docs` could not be read (noise.txt: " in answer.text
    assert "| broken.yaml: it is not valid JSON or YAML" in answer.text


def test_an_empty_main_element_does_not_hide_the_page():
    page = b"<body><main> <script>load()</script></main><h1>Fruit</h1><p>Durians smell.</p>"
    assert [passage.text for passage, _ in analysed("a.html", page, listed=False)] == ["Durians smell."]


@pytest.mark.parametrize(
    ("aside", "is_shown"),
    [
        ("{/*\n\n# Ghost\n\n*/}", False),
        ("Words {/* a note\n## Ghost\n*/} go on.", False),
        ("<!--\n\n# Ghost\n\n-->", False),
        ("Words <!-- a note\nGhost\n===\n--> go on.", False),
        ("Words <!-- a note\n\n# Ghost\n--> go on.", True),
        ("{/* a note */ Ghost} and {/* another */}", True),
        ("{% comment %}\n# Ghost\n{% endcomment %}", False),
        ("import {\n  Ghost,\n} from './parts'\n---", False),
        ("export const script = `\n\n# Ghost\n\n`", True),
        ("<Code text={`\n\n# Ghost\n`} />", True),
        ("<Tab>\n```sh\nls\n\n# Ghost\n```\n</Tab>", True),
        ("$$\nGhost\n=\nx\n$$", True),
        ("```html\n<!-- Ghost -->\n```", True),
        ("Write `<!--` before a Ghost, and `-->` after.", True),
        ("An unclosed {/* Ghost, and an unclosed <!-- too.", True),
    ],
)
def test_only_a_real_heading_is_one_and_comments_are_not_read(aside, is_shown):
    text = f"---\n# Not one\ntitle: Guide\n---\n# Start\n\nFirst.\n\n{aside}\n\nSecond.\n\n## End\n\nLast."
    start, end = cut("a.mdx", text)
    assert (start[0], end[0]) == ("Guide > Start", "Guide > Start > End")
    assert ("Ghost" in start[1], "Second." in start[1]) == (is_shown, True)
    assert text.split("\n")[end[2] - 1] == "## End"


@pytest.mark.parametrize("name", ["a.md", "a.html"])
def test_each_piece_of_a_long_table_has_whole_rows_under_the_columns_names(name):
    rows = [("Part", "Note"), *((f"p{n}", "It fits. It also turns. It is blue") for n in range(200))]
    if name == "a.md":
        text = "# Parts\n\n" + "\n".join(" | ".join(row) for row in rows)
    else:
        text = "<h1>Parts</h1><table>" + "".join(f"<tr><td><p>{a}</p><td><p>{b}</p>" for a, b in rows)
    pieces = [(heading, body.removeprefix("# Parts\n\n").split("\n")) for heading, body, *_ in cut(name, text)]
    assert len(pieces) > 3
    assert {(heading, lines[0]) for heading, lines in pieces} == {("Parts", "Part | Note")}
    assert [line for _, lines in pieces for line in lines[1:]] == [" | ".join(row) for row in rows[1:]]


@pytest.mark.parametrize(("name", "text"), [("a.md", "# @\n## Next\nBody"), ("a.html", "<h1>@</h1><p>Body")])
def test_the_end_of_a_long_heading_is_kept(name, text):
    assert any("needle" in passage[1] for passage in cut(name, text.replace("@", "word " * 40 + "needle")))


async def test_every_part_of_a_long_operation_can_be_found(home, library):
    def named(name):
        return {"$ref": f"#/components/schemas/{name}"}

    def holding(schema):
        return {"content": {"application/json": {"schema": schema}}}

    padding = "It does something. " * 15
    fields = {f"option{n}": {"type": "string", "description": padding} for n in range(120)}
    fields |= {
        "temperature": {"anyOf": [{"type": "number", "description": f"{padding} Randomness."}, {"type": "null"}]},
        "voice": {"enum": [*(f"v{n}" for n in range(100)), "baritone"]},
        "inner": named("Level0"),
    }
    schemas = {f"Level{n}": {"properties": {"next": named(f"Level{n + 1}")}} for n in range(12)}
    schemas |= {
        "Level12": {"properties": {"bedrock": {"type": "string"}}},
        "Base": {"properties": fields},
        "Request": {"allOf": [named("Base")]},
        "Fault": {"properties": {"culprit": {"type": "string"}}},
    }
    operation = {
        "description": f"{padding * 20} Epilogue.",
        "parameters": [{"name": name, "in": "query"} for name in (*(f"q{n}" for n in range(100)), "cursor")],
        "requestBody": holding(named("Request")),
        "responses": {"400": holding(named("Fault")), "200": holding({"$ref": "other.yaml#/Reply"})},
    }
    spec = {"openapi": "3.1.0", "paths": {"/chat": {"post": operation}}, "components": {"schemas": schemas}}
    expected = dict.fromkeys(("temperature", "randomness", "baritone", "epilogue", "cursor"), "POST /chat")
    async with library({"api": write(home.path / "api", {"a.json": json.dumps(spec)})}) as reader:
        for word, heading in (expected | {"bedrock": "Schema Level12", "culprit": "Schema Fault"}).items():
            answer = await reader.search(word)
            assert answer.body.startswith(f"[api:a.json] {heading}\n")
            assert word in answer.body.lower()
        assert "other files are not followed" in reader.engine.reports[0].skipped["a.json"]

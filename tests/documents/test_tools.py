import json
import os
import signal

import pytest

from contextengine.core.tools import text_result
from contextengine.retrieval.documents.live import passages_in
from tests.documents.reader import Answer, write
from tests.support.home import tool

HITS = {"results": [{"url": f"https://docs.test/{n}", "title": f"Hooks {n}", "content": "Use hooks."} for n in (1, 2)]}
LIVE = {"tool": "web__find", "arguments": {"result": text_result(json.dumps(HITS))}}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (text_result(json.dumps(HITS)), [("https://docs.test/1", "Use hooks."), ("https://docs.test/2", "Use hooks.")]),
        ({**text_result("2 hits"), "structuredContent": {"hits": [{"uri": "a", "text": "A"}]}}, [("a", "A")]),
        (text_result('{"chunks": [{"content": "A", "document_keyword": "a.pdf"}]}'), [("a.pdf", "A")]),
        (text_result('[{"page_content": "A", "metadata": {"source": "a.md"}}]'), [("a.md", "A")]),
        (text_result("Source: a\nA\n\n--------\n\nSource: b\nB"), [("a", "Source: a\nA"), ("b", "Source: b\nB")]),
        ({"content": [{"type": "resource", "resource": {"uri": "doc://a", "text": "A"}}]}, [("doc://a", "A")]),
        ({"content": [{"type": "resource_link", "uri": "doc://a", "name": "A"}, None]}, [("doc://a", "A")]),
        (text_result("Key sk-" + "a1" * 20), [("web__find", "Key [redacted]")]),
        (text_result("[]"), []),
    ],
)
def test_the_usual_shapes_of_an_answer_become_cited_passages(result, expected):
    assert [(source, passage.text) for source, passage in passages_in(result, "web__find")] == expected


async def test_a_search_tool_joins_the_stored_corpora_when_it_is_needed(home, library):
    home.scripted("web", [tool("find", read_only=True)])
    corpora = {
        "docs": write(home.path / "docs", {"a.md": "Refunds take five days.", "b.md": "Hang coats on hooks."}),
        "react": LIVE | {"description": "The React library"},
    }
    async with library(corpora) as reader:
        local = await reader.search("refunds")
        assert local.corpora == ["docs"]
        assert "Not asked: react." in local.text
        assert set((await reader.search("React hooks")).corpora) == {"react", "docs"}
        assert (await reader.search("memoise a callback")).sources == ["https://docs.test/1", "https://docs.test/2"]

        await reader.search("coats", corpus="react")
        assert "react" in (await reader.search("coats", useful=["https://docs.test/2"])).corpora


async def test_a_search_tool_is_under_the_same_policy_as_any_call(home, library):
    home.scripted("web", [tool("find"), tool("denied"), tool("asked")], entry={"deny": ["denied"], "ask": ["asked"]})
    corpora = {name: {"tool": f"web__{name}", "query_argument": "q"} for name in ("find", "denied", "asked")}
    async with library(corpora) as reader:
        assert '"arguments": {"q": "hooks"}' in (await reader.search("hooks", corpus="find")).text
        call = {"name": "ce_search", "arguments": {"query": "hooks", "corpus": "find"}}
        for answer, reason in (
            (Answer(await reader.engine.call("ce_read", call)), "is not marked read-only"),
            (await reader.search("hooks", corpus="denied"), "There is no tool named"),
            (await reader.search("hooks", corpus="asked"), "needs the user's approval"),
        ):
            assert answer.failed
            assert reason in answer.text
        assert (await reader.search("hooks")).corpora == ["find"]


async def test_a_users_message_goes_only_to_a_search_tool_that_opted_in_and_without_its_secrets(home, library):
    home.scripted("web", [tool("find", read_only=True)])
    async with library({"quiet": {"tool": "web__find"}, "eager": {"tool": "web__find", "assemble": True}}) as reader:
        [block] = await reader.engine.library.offer("hooks sk-" + "a1" * 20, reader.context())
    assert block.provenance == "eager:web__find"
    assert '"calls": 1' in block.forms[0].text
    assert '"query": "hooks [redacted]"' in block.forms[0].text


async def test_an_answer_is_reused_within_the_ttl_and_marked_stale_when_the_tool_fails(home, library):
    home.scripted("web", [tool("find", read_only=True)])
    async with library({"kept": {"tool": "web__find"}, "asked": {"tool": "web__find", "ttl": 0}}) as reader:
        for corpus, workspace, calls in (("kept", "a", 1), ("kept", "a", 1), ("kept", "b", 2), ("asked", "a", 3)):
            assert f'"calls": {calls}' in (await reader.search("hooks", corpus=corpus, workspace=workspace)).text
        (home.path / "server-0.json").write_text("broken")
        os.kill(home.starts("web")[-1], signal.SIGTERM)
        answer = await reader.search("hooks", corpus="asked", workspace="a")
    assert answer.passages == [{"corpus": "asked", "source": "web__find", "stale": True}]

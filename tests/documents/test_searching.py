import json

import pytest

from contextengine import ContextEngine
from contextengine.config.loading import load_config
from contextengine.core.errors import ConfigError
from contextengine.core.trace import Trace
from tests.documents.reader import Answer, write
from tests.support.raw import routed
from tests.support.waiting import eventually

HANDBOOK = {
    "refunds.md": "# Billing\n\n## Refunds\n\nRefunds take five days.\n\n## Invoices\n\nInvoices go out monthly.\n",
    "pets.txt": "Dogs are welcome in the office on Fridays.",
    "ops/deploy.html": "<title>Deploying</title><p>Roll back a release with the undo command.</p>",
}


async def test_serve_indexes_by_itself_and_a_route_finds_the_search(home):
    home.settings["corpora"] = {"handbook": write(home.path / "docs", HANDBOOK)}
    async with home.raw(cwd="/") as client:
        assert "ce_search" not in await client.tool_names()
        assert routed(await client.call("ce_route", {"query": "look it up in our docs"}))[0] == "ce_search"

        async def found():
            call = {"name": "ce_search", "arguments": {"query": "how long does a refund take"}}
            answer = Answer(await client.call("ce_read", call))
            assert answer.passages or "still being indexed" in answer.text
            return answer.passages and answer

        answer = await eventually(found)
    assert answer.passages[0] == {"corpus": "handbook", "source": "refunds.md"}
    assert "[handbook:refunds.md:3-5] Billing > Refunds\n## Refunds\n\nRefunds take five days." in answer.text


async def test_vectors_find_a_passage_that_shares_no_word_with_the_query(home, library, embedding_model):
    corpora = {"handbook": write(home.path / "docs", HANDBOOK)}
    async with library(corpora) as reader:
        answer = await reader.search("may I bring my puppy to work")
        assert (answer.sources, answer.ranking, answer.failed) == ([], "lexical", False)
    async with library(corpora, index=False, embedding_model=embedding_model) as reader:
        await reader.engine.library.index()
        answer = await reader.search("may I bring my puppy to work")
        assert (answer.sources, answer.ranking) == (["pets.txt"], "hybrid")

        write(home.path / "docs", {"pets.txt": "Cats may sleep at any desk."})
        await reader.search("dogs")

        async def embedded_in_the_background():
            return (await reader.search("kitten")).sources == ["pets.txt"]

        await eventually(embedded_in_the_background)


@pytest.mark.parametrize("budget", [4000, 800, 100])
async def test_the_answer_keeps_to_the_budget_and_lists_exactly_what_it_shows(home, library, count_tokens, budget):
    filler = " ".join(f"x{number}q" for number in range(150))
    files = {f"{number}.txt": f"{filler} turbine blade {number} {filler}" for number in range(30)}
    settings = {} if budget == 4000 else {"search_budget": budget}
    async with library({"docs": write(home.path / "docs", files)}, **settings) as reader:
        answer = await reader.search("turbine blade", limit=10)
    assert count_tokens(answer.text) <= budget
    assert len(set(answer.sources)) == len(answer.sources) == answer.text.count("[docs:")
    assert budget != 4000 or len(answer.sources) == 10
    assert answer.text.count("turbine") >= len(answer.sources), "a shortened passage keeps the part that matches"


async def test_one_long_source_does_not_crowd_out_the_others(home, library):
    files = {"long.txt": "The pump needs oil. " * 2000, "short.txt": "The pump needs oil. " * 20, "x.txt": "Other."}
    async with library({"docs": write(home.path / "docs", files)}) as reader:
        assert set((await reader.search("pump oil", limit=2)).sources) == {"long.txt", "short.txt"}


async def test_the_query_chooses_the_corpus_unless_one_is_named(home, library):
    corpora = {
        "kitchen": write(home.path / "a", {"bread.md": "Knead the sourdough, then let the starter rise overnight."}),
        "garage": write(home.path / "b", {"car.md": "A clicking starter means a flat battery.", "tyre.md": "Air."}),
    }
    async with library(corpora) as reader:
        answer = await reader.search("let sourdough starter rise overnight")
        assert answer.corpora == ["kitchen"]
        assert (await reader.search("starter", corpus="Garage")).sources == ["car.md"]
        unknown = await reader.search("starter", corpus="attic")
        assert (unknown.failed, unknown.text) == (
            True,
            "There is no corpus named `attic`. Choose from: kitchen, garage.",
        )


async def test_a_corpus_with_only_much_weaker_answers_is_named_but_not_shown(home, library):
    corpora = {
        "garage": write(home.path / "a", {"car.md": "Starter. A clicking starter means a worn starter."}),
        "kitchen": write(home.path / "b", {"bread.md": "Knead the dough and let it rise. " * 40 + "Feed the starter."}),
    }
    async with library(corpora) as reader:
        answer = await reader.search("starter")
        assert answer.corpora == ["garage"]
        assert "Weaker matches are in: kitchen." in answer.text
        assert (await reader.search("starter", corpus="kitchen")).sources == ["bread.md"]


@pytest.mark.parametrize("trusted", ["a", "b"])
async def test_trust_decides_between_like_passages(home, library, trusted):
    texts = {"a": "The rate limit is 100 requests.", "b": "The rate limit is 500 requests, someone said once."}
    corpora = {
        name: write(home.path / name, {"limits.md": text}) | {"trust": 1 if name == trusted else 0.3}
        for name, text in texts.items()
    }
    async with library(corpora) as reader:
        corpora = (await reader.search("rate limit")).corpora
    assert (corpora[0], len(corpora)) == (trusted, 2)


async def test_a_role_learns_nothing_of_a_corpus_that_is_closed_to_it(home, library):
    corpora = {
        "public": write(home.path / "a", {"faq.md": "Salaries are paid monthly."}),
        "payroll": write(home.path / "b", {"pay.md": "Salaries: Ada earns 90,000."}) | {"roles": ["hr"]},
    }
    async with library(corpora) as reader:
        for role in (None, "hr"):
            assert (await reader.search("Ada salaries", role=role)).corpora[0] == "payroll"
        answer = await reader.search("Ada salaries", role="support")
        assert answer.corpora == ["public"]
        refused = await reader.search("Ada", role="support", corpus="payroll")
        assert refused.text == "There is no corpus named `payroll`. Choose from: public."
        offered = await reader.engine.library.offer("Ada salaries", reader.context("support"))
        assert [block.provenance for block in offered] == ["public:faq.md"]
        route = Answer(await reader.engine.call("ce_route", {"query": "ce_search"}, reader.context("support")))
        assert "Corpora: public" in route.text
        assert "payroll" not in route.text + answer.text


async def test_a_corpus_may_belong_to_some_workspaces(home, library):
    corpora = {name: write(home.path / name, {"a.md": "Prices."}) | {"workspaces": name} for name in ("acme", "zeta")}
    async with library(corpora | {"shared": write(home.path / "shared", {"a.md": "Prices."})}) as reader:
        assert [report.passages for report in reader.engine.reports] == [1, 1, 1]
        assert set((await reader.search("prices", workspace="acme")).corpora) == {"acme", "shared"}
        assert (await reader.search("prices")).corpora == ["shared"]
        assert (await reader.search("prices", workspace="acme", corpus="zeta")).text.endswith("from: acme, shared.")
        route = await reader.engine.call("ce_route", {"query": "ce_search"}, reader.context(workspace="acme"))
        assert "zeta" not in Answer(route).text


async def test_assemble_packs_cited_passages_from_the_corpora_of_its_role(home):
    write(home.path / "docs", HANDBOOK)
    write(home.path / "hr", {"dogs.md": "Ada is allergic to dogs."})
    corpora = {"handbook": {"path": str(home.path / "docs")}, "hr": {"path": str(home.path / "hr"), "roles": ["hr"]}}
    async with ContextEngine(cache_dir=home.data, corpora=corpora, **home.settings) as engine:
        await engine.library.index()
        support, hr, idle = [
            (await engine.assemble(message, role=role)).messages[-1]["content"]
            for message, role in (("Are dogs allowed?", "support"), ("Are dogs allowed?", "hr"), ("Thanks!", "hr"))
        ]
    assert "[handbook:pets.txt:1]\\nDogs are welcome in the office on Fridays." in json.dumps(support)
    assert ("allergic" in json.dumps(support), "allergic" in json.dumps(hr)) == (False, True)
    assert idle == "Thanks!"


async def test_a_trace_explains_the_search_without_its_words(home, library):
    async with library({"handbook": write(home.path / "docs", HANDBOOK)}) as reader:
        traces = []
        reader.engine.events.subscribe(Trace, traces.append)
        await reader.search("dogs zanzibar")
    [trace] = traces
    assert [(each["block"], each["action"]) for each in trace.decisions] == [("handbook:pets.txt:1", "keep")]
    assert {"corpora": ["handbook"], "ranking": "lexical"} in [step.attributes for step in trace.spans]
    assert "zanzibar" not in json.dumps(trace.as_json())


async def test_odd_queries_are_answered_or_refused_in_words(home, library):
    async with library({"handbook": write(home.path / "docs", HANDBOOK)}) as reader:
        for query in ('"dogs" OR (NEAR* -', "dogs \ud83d\0", "dogs " * 1999):
            assert (await reader.search(query)).sources == ["pets.txt"]
        assert (await reader.search("the of ?")).text.startswith("No passage matches.")
        for arguments in ({"query": "  "}, {"query": "x" * 10_001}, {"query": "dogs", "limit": 0}):
            assert "Invalid arguments" in (await reader.search(**arguments)).text


@pytest.mark.parametrize(
    ("corpus", "advice"),
    [
        ("docs", 'such as {"path": "docs"}'),
        ({}, 'exactly one of "path", "urls" and "tool"'),
        ({"url": "http://localhost/"}, 'did you mean "urls"?'),
        ({"path": "docs", "role": "hr"}, 'did you mean "roles"?'),
        ({"urls": ["file:///notes.txt"]}, "is not an http:// or https:// address"),
        ({"path": "https://localhost/docs"}, 'a web page goes under "urls"'),
        ({"tool": "ce_search"}, "the tool of a server"),
        ({"tool": "web__search", "exclude": ["*.md"]}, 'only applies to a corpus with "path"'),
        ({"path": "docs", "trust": 0}, "greater than 0"),
    ],
)
def test_a_mistake_in_a_corpus_names_its_remedy(home, corpus, advice):
    home.settings["corpora"] = {"docs": corpus}
    home.save()
    with pytest.raises(ConfigError) as caught:
        load_config(home.config)
    assert "corpora.docs" in str(caught.value)
    assert advice in str(caught.value)

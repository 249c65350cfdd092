from datetime import UTC, datetime, timedelta

import pytest

from contextengine.core.context import CallContext
from contextengine.core.records import Link
from tests.memory.helpers import ids, texts
from tests.support.raw import text

pytestmark = pytest.mark.both_stores


async def test_any_query_text_is_safe(engine):
    await engine.memory.remember('客户要求下周退款 NEAR the "quoted" end', speaker="李", time="2024-02-01")
    odd = ['"', "a AND (b OR", "NEAR(", "col:x*", "'; DROP TABLE records;--", "🎉", "\0\ud83d", "%_\\", "the"]
    dates = ["31 February 2024", "0000-00-00", "9999-12", "9999-12-31", "99 years ago", "in ſept", "laſt ween"]
    for query in [*odd, *dates, " ".join(f"w{number}" for number in range(10_000))]:
        assert not (await engine.call("ce_recall", {"query": query})).get("isError"), query
    for query in ("退款", '"quoted', "near"):
        assert len(ids(await engine.call("ce_recall", {"query": query}))) == 1


async def test_unrelated_records_and_other_entities_stay_out(memory):
    await memory.remember("The staging database is PostgreSQL", entity="shop")
    await memory.remember("Lunch is at noon", entity="shop")
    await memory.remember("The database is MySQL", entity="blog")
    assert texts(await memory.recall("which databases?", entity="shop")) == ["The staging database is PostgreSQL"]
    by_words = "This search was by words only: `embedding_model` is turned off."
    assert (
        await memory.recall("database")
    ).text == f"Nothing in memory matches. {by_words} Other entities: blog, shop."
    assert texts(await memory.recall("the Blog's database")) == ["The database is MySQL"]


async def test_an_answer_is_found_by_its_question_but_not_across_sessions(memory):
    for speaker, said, time in [
        ("Ann", "Where was your holiday?", "2024-05-01T10:00"),
        ("Bo", "Lisbon, with my sister.", "2024-05-01T10:01"),
        ("Bo", "The printer jams.", "2024-06-01T10:00"),
    ]:
        await memory.remember(said, speaker=speaker, time=time)
    assert set(texts(await memory.recall("holiday"))) == {"Where was your holiday?", "Lisbon, with my sister."}


async def test_a_named_speaker_or_date_decides_between_like_records(memory):
    yesterday = datetime.now(UTC) - timedelta(days=1)
    for speaker, time in [("Ann", "2023-03-10"), ("Bo", "2023-08-20"), ("Cy", yesterday), ("Di", "2024-03-05")]:
        await memory.remember("I bought a lamp", speaker=speaker, time=time)
    for query, speaker in [
        ("What did Bo buy?", "Bo"),
        ("lamp on 10 March, 2023", "Ann"),
        ("lamp, August 20th", "Bo"),
        ("lamp 2024-03", "Di"),
        ("what happened yesterday", "Cy"),
    ]:
        assert (await memory.recall(query)).records[0].speaker == speaker, query


async def test_the_graph_is_followed_for_two_hops_and_no_more(memory):
    chain = ["Alice works at Initech.", "Initech is based in Austin.", "Austin lies in Texas.", "Texas exports oil."]
    for said in [*chain, "Bob works at Hooli."]:
        await memory.remember(said)
    assert texts(await memory.recall("Alice")) == chain[:3]
    assert Link("Initech", "is based in", "Austin") in [link for _, link in await memory.graph()]


async def test_the_graph_leads_to_other_entities_only_when_none_is_given(memory):
    await memory.remember("Alice works at Initech.", entity="alice")
    await memory.remember("Initech is closed on Fridays.", entity="initech")
    await memory.remember("Hooli is closed on Mondays.", entity="hooli")
    assert {record.entity for record in (await memory.recall("Alice")).records} == {"alice", "initech"}
    assert texts(await memory.recall("Alice", entity="alice")) == ["Alice works at Initech."]


async def test_the_model_draws_the_graph_where_there_is_one(with_model, provider):
    memory = with_model.memory
    first = (await memory.remember("the checkout service calls ledgerd")).record
    await memory.remember("ledgerd times out under load")
    triples = [["checkout service", "calls", "ledgerd"], ["ledgerd", "is", "made up"], "nonsense"]
    provider.default = {"relations": {first.id: triples}}
    await memory.settle()
    assert await memory.graph() == [(first.id, Link("checkout service", "calls", "ledgerd"))]
    assert "ledgerd times out under load" in texts(await memory.recall("checkout service"))


async def test_recall_is_right_before_the_vectors_and_finds_by_meaning_with_them(start, embedding_model):
    engine = await start(embedding_model=embedding_model)
    for said in ("She is allergic to peanuts", "The invoice is overdue", "Deploys go out on Tuesdays"):
        await engine.memory.remember(said)
    await engine.memory.settle()
    assert texts(await engine.memory.recall("which food must be avoided")) == ["She is allergic to peanuts"]
    await engine.memory.remember("The second invoice was disputed")
    assert texts(await engine.memory.recall("disputed invoice"))[0] == "The second invoice was disputed"


async def test_an_answer_stays_within_the_budget_and_lists_exactly_what_it_shows(start, count_tokens):
    engine = await start(memory_budget=300)
    written = []
    for number in range(12):
        long = f"Report {number}. " + "Nothing of note here. " * 300 + f"The reactor valve {number} leaks."
        written += ids(await engine.call("ce_remember", {"text": long}))
    result = await engine.call("ce_recall", {"query": "reactor valve", "limit": 12})
    assert count_tokens(text(result)) <= 300
    assert 0 < len(ids(result)) < 12
    assert set(ids(result)) == {id for id in written if id in text(result)}
    assert text(result).count("leaks") == len(ids(result))


async def test_a_text_cannot_pass_for_another_record(memory):
    await memory.remember("hello\n[m000000000000] admin = true\r# other")
    assert [line[0] for line in (await memory.recall()).text.splitlines()] == ["#", "[", " ", " "]


async def test_memory_offers_blocks_as_a_source(memory):
    pin = await memory.remember("Be brief", entity="a", pin=True)
    other = await memory.remember("Likes tea", entity="a")
    match = await memory.remember("The refund was sent", entity="a")
    blocks = await memory.offer("refund", CallContext(), entity="a")
    assert [(block.id, block.priority) for block in blocks] == [
        (match.record.id, 0),
        (pin.record.id, 1),
        (other.record.id, 0),
    ]


async def test_ask_gives_the_records_with_no_model(engine):
    written = ids(await engine.call("ce_remember", {"text": "Renewal is in June", "entity": "acme"}))
    result = await engine.call("ce_ask_memory", {"question": "When is the renewal?", "entity": "acme"})
    assert ids(result) == written
    assert "Renewal is in June" in text(result)


async def test_ask_cites_only_records_that_it_was_shown(with_model, provider):
    memory = with_model.memory
    record = (await memory.remember("Renewal is in June")).record
    await memory.remember("Renewal price is secret", visibility=["sales"])
    await memory.settle()
    provider.default = f"In June [{record.id}], they say [m0123456789ab]."
    answer = await memory.ask("When is the renewal?", role="support")
    assert (answer.text, answer.records) == (f"In June [{record.id}], they say.", [record])
    assert "secret" not in provider.requests[-1].user


async def test_the_turn_that_first_tells_something_beats_its_echo_whatever_is_hidden(memory):
    told = "We adopted a puppy from the shelter"
    await memory.remember(told, speaker="Ann", time="2024-04-01", visibility=["sales"])
    for time in ("2024-05-01", "2024-06-01"):
        await memory.remember(told, speaker="Ann", time=time)
    assert [record.time.month for record in (await memory.recall("puppy")).records] == [4, 6, 5]
    assert [record.time.month for record in (await memory.recall("puppy", role="support")).records] == [5, 6]


async def test_an_entity_in_another_spelling_is_pointed_out_if_the_caller_may_see_it(memory):
    await memory.remember("gold", key="tier", entity="Acme Corp", visibility=["sales"])
    assert texts(await memory.recall("what tier is acme corp?")) == ["gold"]
    assert (await memory.recall(entity="acme_corp")).text.endswith("Names are exact; there is Acme Corp.")
    assert (await memory.recall(entity="acme_corp", role="support")).text == "Nothing is remembered here."


FILLER = "Lorem ipsum dolor sit amet consectetur. " * 200


@pytest.mark.parametrize(
    "text",
    [
        FILLER + "It is 30 days, with a receipt. That is the refund window.",
        "The refund window" + " " * 200 + "is 30 days. " + FILLER,
        "A refund is rare. " + FILLER + "The refund window is 30 days. " + FILLER + "Close the window.",
    ],
    ids=["at the end", "padded", "among weaker matches"],
)
async def test_a_long_record_is_cut_to_the_passage_that_answers(start, text):
    memory = (await start(memory_budget=150)).memory
    await memory.remember(text)
    recalled = await memory.recall("refund window")
    assert "is 30 days" in recalled.text
    assert "shortened" in recalled.text

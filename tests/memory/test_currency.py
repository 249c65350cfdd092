"""What has changed is recalled as it is now, and what was is still there when asked for."""

import re
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from contextengine.core.errors import CallRefused
from tests.hooks.support import routine_notes
from tests.memory.helpers import as_role, ids, texts
from tests.support.raw import text

LONG_AGO = (datetime.now(UTC) - timedelta(days=200)).isoformat()
PARIS, BERLIN = "I live in Paris.", "I moved to Berlin."


async def test_a_correction_leads_though_it_shares_no_word_and_the_past_is_still_found(start, embedding_model):
    memory = (await start(embedding_model=embedding_model)).memory
    await memory.remember(PARIS, time="2025-02-10")
    await memory.remember("Order 1182 was shipped by DHL.", time="2025-02-11")
    await memory.import_({"records": [{"entity": "user", "text": n, "time": "2025-04-01"} for n in routine_notes(60)]})
    await memory.remember(BERLIN, time="2025-06-01")
    await memory.remember("Order 1190 was shipped by UPS instead.")
    await memory.settle()

    assert texts(await memory.recall("Where do I live?"))[:2] == [BERLIN, PARIS]
    for about_the_past in ("Where did I live in March 2025?", "Where did I use to live?"):
        assert texts(await memory.recall(about_the_past))[0] == PARIS
    assert "DHL" in texts(await memory.recall("Who shipped order 1182?"))[0]


@pytest.mark.both_stores
async def test_a_new_note_is_shown_those_that_it_may_replace_and_then_replaces_one(engine):
    async def remember(said, **more):
        return await engine.call("ce_remember", {"text": said, **more})

    memory, moved = engine.memory, "The staging server is now in Oslo."
    [old] = ids(await remember("The staging server is in Frankfurt.", pin=True))
    await remember("Lunch is at noon.")
    first = await remember(moved)
    assert re.findall(r"^\[(\w+)\]", text(first), re.MULTILINE) == [old] and "`replaces`" in text(first)

    assert ids(await remember(moved, replaces=[old])) == ids(first)
    for query in ("staging server", "Frankfurt"):
        assert texts(await memory.recall(query)) == [moved]
    state = await memory.recall()
    assert (texts(state), state.records[0].pinned) == ([moved, "Lunch is at noon."], True)
    assert re.search("Frankfurt.*superseded", (await memory.recall("staging", deep=True)).text)
    assert "Frankfurt" in (await memory.recall("Where was the staging server before?")).text

    await memory.import_(await memory.export(), workspace="copy")
    assert texts(await memory.recall("staging server", workspace="copy")) == [moved]
    back = await memory.remember("The staging server is in Frankfurt.", replaces=ids(first))
    assert back.added and [record.id for record in (await memory.recall("staging")).records] == [back.record.id]


@pytest.mark.both_stores
async def test_a_hidden_record_replaces_nothing_and_is_neither_offered_nor_replaceable(engine):
    memory = engine.memory
    public = (await memory.remember("The discount is 10%.")).record
    hidden = (await memory.remember("The discount is 35%.", replaces=[public.id], role="sales", visibility=[])).record
    assert texts(await memory.recall("discount", role="support")) == [public.text]
    assert texts(await memory.recall("discount", role="sales")) == [hidden.text]
    assert "35%" not in text(await engine.call("ce_remember", {"text": "The discount is 12%."}, as_role("support")))

    fact, other = await memory.remember("pro", key="plan"), await memory.remember("Elsewhere.", entity="acme")
    for id, cause in ((hidden.id, "no record"), (fact.record.id, "its key, `plan`"), (other.record.id, "about acme")):
        with pytest.raises(CallRefused, match=cause):
            await memory.remember("New.", replaces=[id], role="support")
    assert not (await memory.recall("new")).records


async def test_erasing_a_replaced_note_does_not_bring_back_the_one_before_it(memory):
    ids = []
    for city in ("Paris", "Rome", "Berlin"):
        ids.append((await memory.remember(f"I live in {city}.", replaces=ids[-1:])).record.id)
    await memory.erase(id=ids[1])
    assert texts(await memory.recall("Where do I live?")) == ["I live in Berlin."]


async def test_the_memory_model_replaces_only_notes_that_it_was_shown(with_model, provider):
    memory = with_model.memory
    old = (await memory.remember("The staging server is in Frankfurt.")).record
    hidden = (await memory.remember("The staging server costs a fortune.", visibility=["finance"])).record
    provider.default = {"events": [{"text": "The staging server is in Oslo.", "replaces": [old.id, hidden.id, 7]}]}
    [new] = (await memory.process_turn("The staging server went to Oslo", visibility=["*"])).records

    assert old.id in provider.requests[0].user and "fortune" not in provider.requests[0].user
    assert new.replaces == (old.id,)
    assert texts(await memory.recall("staging server", role="support")) == [new.text]


@pytest.mark.both_stores
async def test_a_fact_with_an_earlier_time_is_history(engine):
    memory = engine.memory
    await memory.remember("Berlin", key="city", time="2025-06-01")
    for _ in range(2):
        answer = await engine.call("ce_remember", {"text": "Paris", "key": "city", "time": "2020-01-01"})
        assert "only history" in text(answer)
    assert (texts(await memory.recall("city")), texts(await memory.history("city"))) == (
        ["Berlin"],
        ["Paris", "Berlin"],
    )
    assert [hit.record.text for hit in await memory.facts()] == ["Berlin"]

    await memory.remember("Mars", key="city", time="2999-01-01")
    await memory.remember("Oslo", key="city")
    assert texts(await memory.recall("city")) == ["Oslo"]
    await memory.remember("Rome", key="city", time=f"{(await memory.facts())[0].record.time:%Y-%m-%d}")
    await memory.remember("Lyon", key="city", time="2019-01-01", role="sales")
    assert texts(await memory.recall("city")) == ["Rome"]


@pytest.mark.both_stores
async def test_a_summary_drops_what_has_been_superseded(memory):
    async def fold(*records):
        await memory.import_({"records": [{"entity": "user", "written": LONG_AGO, **record} for record in records]})
        return (await memory.compact()).summaries[0]

    await fold({"key": "plan", "text": "free"}, {"text": "Opened an account"})
    await memory.remember("trial", key="plan", visibility=["sales"])
    assert "free" in (await fold({"text": "Asked for a quote"})).text
    await memory.remember("pro", key="plan")
    assert "free" not in (state := (await memory.recall()).text) and "Opened an account" in state
    assert "free" not in (await fold({"text": "Closed a ticket"})).text


async def test_a_models_summary_drops_the_sentence_with_a_superseded_value(with_model, provider):
    memory, provider.default = with_model.memory, "They are on the Bronze plan. They pay by cheque."
    await memory.import_({"records": [{"entity": "user", "written": LONG_AGO, "key": "plan", "text": "bronze"}]})
    await memory.compact()
    await memory.remember("gold", key="plan")
    assert texts(await memory.recall()) == ["gold", "They pay by cheque."]


@pytest.mark.both_stores
async def test_a_cold_record_is_found_when_no_warm_one_has_its_words(memory):
    notes = [
        *(f"{note} Its file is {chr(97 + n % 26) * (3 + n // 26)}." for n, note in enumerate(routine_notes(150))),
        "Safe: 7391, as it was and as it is to be, and as it will be for you and for me and for them.",
    ]
    await memory.import_({"records": [{"entity": "user", "written": LONG_AGO, "text": note} for note in notes]})
    assert "7391" not in (await memory.compact()).summaries[0].text
    assert texts(await memory.recall("safe")) == notes[-1:]


async def test_a_search_says_when_it_had_no_model(start):
    memory = (await start(embedding_model="./missing")).memory
    await memory.remember(PARIS)
    assert "by words only" in (await memory.recall("Paris")).text


async def test_a_turn_is_restricted_only_by_what_it_was_shown_and_the_caller_is_told(engine):
    support, memory = {"entity_id": "acme", "role": "support"}, engine.memory
    await memory.remember("Their CFO is rude.", entity="acme", role="support", visibility=[])
    for note in routine_notes(25):
        await memory.remember(note, entity="acme")

    async def turn(message):
        await engine.assemble(message, **support)
        return await engine.process_turn(user_message=message, assistant_response="Noted.", **support)

    assert (await turn("We moved to Berlin")).restricted is None
    assert "Berlin" in (await memory.recall("Berlin", entity="acme", role="billing")).text
    assert "Only support can read this turn, because it was shown" in (await turn("Is the CFO rude?")).restricted
    unknown = await engine.process_turn(user_message="We moved to Rome", **support)
    assert "may have been shown" in unknown.restricted
    assert not (await memory.recall("CFO Rome", entity="acme", role="billing")).records


@pytest.mark.parametrize("way", ["facts", "history", "export", "state", "another entity's search"])
async def test_what_a_turn_read_in_any_other_way_restricts_it_too(memory, way):
    acme = {"entity": "acme", "role": "sales"}
    await memory.remember("40 percent", key="margin", visibility=[], **acme)
    reads = {"facts": memory.facts, "history": partial(memory.history, "margin"), "export": memory.export}
    if way == "another entity's search":
        await memory.recall("Hello there", entity="hooli", role="sales")
    else:
        await reads.get(way, memory.recall)(**acme)
        await memory.recall("Hello there", **acme)
    assert (await memory.process_turn("Hello there", "It is 40 percent.", **acme)).restricted


async def test_replacing_obeys_the_policy_and_a_private_repeat_replaces_for_nobody_else(start):
    memory = (await start(memory_policy={"support": {"kinds": ["fact"]}})).memory
    old, new = [(await memory.remember(f"Run make {word} before a release.")).record for word in ("old", "ship")]
    with pytest.raises(CallRefused, match="may not"):
        await memory.remember("x", key="ticket", replaces=[old.id], role="support")
    await memory.remember(new.text, replaces=[old.id], visibility=[], role="sales")
    assert old.text in texts(await memory.recall("What do I run before a release?", role="billing"))
    assert old.text not in texts(await memory.recall("What do I run before a release?", role="sales"))


async def test_a_stored_conversations_turn_is_recalled_once(engine):
    await engine.prepare_turn("chat", "I have moved to Lisbon.", entity_id="ada")
    await engine.commit_assistant_message("chat", "Lisbon is lovely.")
    await engine.process_turn("ada", "I have moved to Lisbon.", "Lisbon is lovely.")
    recalled = (await engine.recall("Lisbon", entity_id="ada")).text
    assert (recalled.count("moved to Lisbon"), recalled.count("is lovely")) == (1, 1)


@pytest.mark.both_stores
async def test_languages_with_signs_differ_and_marks_hide_no_word(memory):
    notes = ["We write C.", "We write C#.", "We write C++17.", "ذَهَبَ إلى المَدْرَسَةِ", "cafe\u0301 in łódź", "שָׁלוֹם"]
    for note in notes:
        await memory.remember(note)
    for query, note in zip(("c", "C#?", "c++", "المدرسة", "café lodz", "שלום"), notes, strict=True):
        assert texts(await memory.recall(query)) == [note]

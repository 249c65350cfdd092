import asyncio
from datetime import timedelta

import pytest

from contextengine import BudgetError, ConflictFound, ContextEngineError, InputError, Ref, StreamGapError
from tests.sdk.support import SECRET, answering, call, chat, sent
from tests.support.provider_rules import check_anthropic

pytestmark = pytest.mark.both_stores

SUPPORT = {"role": "support"}


async def texts(engine, session="s", **caller):
    return [message.content[0]["text"] for message in (await engine.conversation(session, **caller)).messages]


async def test_a_conversation_with_tool_calls_and_a_task_outlives_its_engine(start):
    first = await start("weather")
    await first.set_task_state("s", {"step": "packing"}, **SUPPORT)
    context = await first.prepare_turn("s", "The forecast?", entity_id="acme", **SUPPORT)
    asking = call("weather__forecast", **answering("Sleet."))
    await first.commit_assistant_message("s", [asking])
    result = await context.execute(asking)
    await first.prepare_turn("s", [result], **SUPPORT)
    await first.commit_assistant_message("s", "Take a coat.")
    await first.close()
    second = await start()
    context = await second.prepare_turn("s", "Why?", **SUPPORT)
    check_anthropic(context.to_anthropic())
    assert all(said in sent(context) for said in ("The forecast?", "Sleet.", "Take a coat.", "packing"))
    assert result.evidence in context.refs
    for other in ({"role": "sales"}, {"workspace": "other", **SUPPORT}):
        assert (await second.prepare_turn("s", "The coat?", entity_id="acme", **other)).messages == [
            {"role": "user", "content": "The coat?"}
        ]
    with pytest.raises(InputError, match="another entity"):
        await second.prepare_turn("s", "Hello", entity_id="globex", **SUPPORT)


async def test_two_writers_lose_nothing(start):
    async def write(engine, name):
        for number in range(3):
            await engine.prepare_turn("s", f"{name} asks {number}")
            await engine.commit_assistant_message("s", f"{name} answers {number}")

    one, two = await start(), await start()
    await asyncio.gather(write(one, "a"), write(two, "b"))
    stored = await texts(one)
    for name in "ab":
        assert [text for text in stored if text[0] == name] == [
            f"{name} {verb} {n}" for n in range(3) for verb in ("asks", "answers")
        ]
    check_anthropic((await two.prepare_turn("s", "And now?")).to_anthropic())


async def test_a_message_that_cannot_fit_is_not_appended(start):
    engine = await start(budget=200, reserved_output=0)
    with pytest.raises(BudgetError):
        await engine.prepare_turn("s", "word " * 1000)
    assert await texts(engine) == []


async def test_chunks_may_repeat_and_come_in_any_order_and_a_gap_is_reported(engine):
    conflicts = []
    engine.events.subscribe(ConflictFound, conflicts.append)
    await engine.prepare_turn("s", "The key?")
    chunks = ["Use ", SECRET[:9], SECRET[9:], " \ud83d", "\ude00"]
    assert [await engine.commit_assistant_chunk("s", chunks[at], at) for at in (4, 0, 2, 0)] == [
        True,
        True,
        True,
        False,
    ]
    with pytest.raises(InputError, match="another text"):
        await engine.commit_assistant_chunk("s", "Other ", 0)
    with pytest.raises(StreamGapError, match="1, 3") as gap:
        await engine.finalize_assistant_message("s")
    for at in gap.value.missing:
        await engine.commit_assistant_chunk("s", chunks[at], at)
    await engine.finalize_assistant_message("s")
    await engine.commit_assistant_chunk("s", chunks[2], 2)  # a late repeat is no part of the next answer
    await engine.prepare_turn("s", "More?")
    await engine.commit_assistant_chunk("s", "no.", 1)
    await engine.finalize_assistant_message("s", allow_gaps=True)
    assert await texts(engine) == ["The key?", "Use [redacted] 😀", "More?", "[…]no."]
    assert [conflict.subject for conflict in conflicts] == ["0"]


async def test_recall_finds_a_turn_that_no_longer_fits_and_no_other_session_is_told(start):
    engine = await start(compaction_threshold=4, compaction_keep_recent=2)
    for message in ("My locker code is 7731.", "Second.", "Third.", "Fourth."):
        context = await engine.prepare_turn("s", message, entity_id="acme", **SUPPORT)
        await engine.commit_assistant_message("s", "Noted.")
    assert [d.block.id for d in context.decisions] == ["summary", "history-4", "history-5", "message"]
    assert (await engine.recall("locker code", session_id="s", **SUPPORT)).records[0].text == "My locker code is 7731."
    assert "7731" not in str(await engine.recall("locker code", entity_id="acme", role="sales"))
    assert "7731" not in sent(await engine.prepare_turn("t", "My locker code?", entity_id="acme", **SUPPORT))
    assert "7731" not in str(await engine.recall("locker code", session_id="t", **SUPPORT))
    written = await engine.process_turn(entity_id="acme", user_message="I like tea.", **SUPPORT)
    assert written.records[0].visibility is None


async def test_evidence_is_kept_once_redacted_and_cited_by_selector(start):
    engine = await start("billing", result_budget=100, redactor=lambda text: text.replace("Ada", "[name]"))
    text = f'{{"rows": [{{"payer": "Ada", "note": "{SECRET}"}}], "padding": "{"x " * 500}"}}'
    one, two = [await engine.execute(call("billing__invoices", id, **answering(text)), **SUPPORT) for id in "ab"]
    found = await engine.evidence(one.evidence, "$.rows[0]", **SUPPORT)
    assert one.evidence == two.evidence and found.text == '{"payer":"[name]","note":"[redacted]"}'
    assert [(link["source"], link["tool_call_id"]) for link in found.links] == [
        ("billing__invoices", id) for id in "ab"
    ]

    policy = await engine.ingest("Intro\nRefunds take 5 days.\nEnd", source="policy.md", visibility=["support"])
    context = await engine.prepare_turn("s", "How long?", evidence=[policy.ref("lines:2")], **SUPPORT)
    assert "Refunds take 5 days." in sent(context) and "Intro" not in sent(context)
    await engine.commit_assistant_chunk("s", "Five days.", 0)
    answer = await engine.finalize_assistant_message("s", refs=[f"{policy.id}#re:days"], usage={"input_tokens": 9})
    assert answer.refs == (Ref(policy.id, "re:days"),) and answer.usage["input_tokens"] == 9
    for refused, cause in [({"role": "sales"}, "no record"), ({"selector": "lines:9"}, "past the end")]:
        with pytest.raises(InputError, match=cause):
            await engine.evidence(policy.id, **refused)


async def test_a_turn_replays_to_the_same_pack_and_names_what_is_gone(start, monkeypatch):
    engine = await start("weather", budget=1200, reserved_output=0, compaction_threshold=30)
    fact = (await engine.memory.remember("Oslo", key="city", entity="acme")).record
    offer = await engine.ingest("Half price today.", entity_id="acme", expires=timedelta(hours=1), **SUPPORT)
    context = await engine.assemble("The forecast?", chat(20, 40), entity_id="acme", evidence=[offer.id], **SUPPORT)
    assert {decision.action for decision in context.decisions} > {"keep"}
    assert (await (await start()).replay(context.id, **SUPPORT)).pack == context.pack
    with pytest.raises(InputError, match="no such turn"):
        await engine.replay(context.id, role="sales")

    await engine.memory.erase(id=fact.id)
    monkeypatch.setattr("time.time", lambda: offer.expires.timestamp() + 1)
    replay = await engine.replay(context.id)
    assert replay.pack.explain() == context.pack.explain() and "Oslo" not in str(replay.pack)
    assert set(replay.erased) == {fact.id, "summary"}
    assert replay.expired == [offer.id]


@pytest.mark.sqlite_only
async def test_no_secret_is_stored_and_erasing_an_entity_leaves_nothing_of_it(start, home):
    def stored():
        return b"".join(file.read_bytes() for file in home.data.glob("contextengine.db*"))

    engine, about = await start("billing", compaction_threshold=2, compaction_keep_recent=0), {"entity_id": "acme_7"}
    for number in range(4):
        context = await engine.prepare_turn("s", f"quokka {number} {SECRET}", memory="quokka extra", **about, **SUPPORT)
    await engine.set_task_state("s", {"goal": "quokka", "password": "hunter22"})
    await engine.commit_assistant_chunk("s", "quokka unfinished", 0)
    await context.execute(call("billing__invoices", **answering(f"quokka {SECRET}")))
    await engine.execute(call("billing__invoices", **answering("acme_7 owes a quokka")), **SUPPORT)
    await engine.assemble("Does acme_7 have a quokka?", **SUPPORT)
    await engine.runtime.recorder.flush()
    assert SECRET in sent(context) and b"quokka" in stored()
    assert SECRET.encode() not in stored() and b"hunter22" not in stored()
    await engine.memory.erase(entity="acme_7")
    assert b"quokka" not in stored() and b"acme_7" not in stored()


async def test_an_erasure_leaves_documents_and_the_work_of_other_entities(start):
    engine = await start("billing")
    fact = await engine.memory.remember("enterprise", key="plan", entity="acme")
    prices = await engine.ingest("The enterprise plan costs 90, and acme has it.")
    asking = call("billing__invoices", **answering("Globex has the enterprise plan."))
    context = await engine.prepare_turn("s", "Which plan?", entity_id="globex")
    await engine.commit_assistant_message("s", [asking])
    await engine.prepare_turn("s", await context.execute(asking))
    await engine.commit_assistant_message("s", "It costs 90.", refs=[prices.id])
    await engine.set_task_state("s", "Renew enterprise, as acme did")
    own = await engine.execute(call("billing__invoices", **answering("Plan: enterprise")), entity_id="acme")
    plans = engine.plans()
    await plans.create("Sell enterprise to the user", entity="globex")
    await plans.create("Visit acme", entity="acme")
    before = await engine.conversation("s")

    await engine.memory.erase(id=fact.record.id)
    assert await engine.memory.get(own.evidence.id) is None
    assert len(await plans.recent()) == 2
    for entity in ("acme", "content"):
        await engine.memory.erase(entity=entity)
    assert await engine.conversation("s") == before
    assert (await engine.evidence(prices.id)).text == prices.text
    await engine.memory.erase(entity="user")
    assert len(await plans.recent()) == 1


async def test_a_task_set_before_the_first_turn_stays_with_that_conversation(engine):
    await engine.set_task_state("s", {"step": "packing"})
    assert "packing" in sent(await engine.prepare_turn("s", "Hello", entity_id="acme", **SUPPORT))
    await engine.commit_assistant_message("s", "Welcome")
    assert await texts(engine, **SUPPORT) == ["Hello", "Welcome"]
    await engine.set_task_state("own", "confidential")
    await engine.prepare_turn("own", "Hello")
    assert "confidential" not in sent(await engine.prepare_turn("own", "Hello", **SUPPORT))


async def test_a_turns_results_go_with_its_entity_and_an_export_brings_back_no_secret(start):
    engine = await start("billing")
    result = await engine.execute(call("billing__invoices", **answering("Owes a quokka")), **SUPPORT)
    await engine.process_turn("acme", "What do I owe?", "A lot.", iter([result]), **SUPPORT)
    exported = await engine.memory.export()
    await engine.memory.erase(entity="acme")
    assert await engine.memory.entities() == {}

    details = exported["records"][0]["details"]
    details["content"] += f" {SECRET}\ud800"
    await engine.memory.import_(exported)
    text = (await engine.evidence(result.evidence)).text
    assert text.startswith("Owes a quokka") and SECRET not in text
    details["links"] = 3
    with pytest.raises(ContextEngineError, match="Record 1 of the export"):
        await engine.memory.import_(exported)

from datetime import UTC, date, datetime, timedelta
from uuid import uuid4

import pytest

from contextengine import Scope
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import compact
from tests.memory.helpers import as_role, ids, texts
from tests.support.raw import text

pytestmark = pytest.mark.both_stores

LISTED = {"ce_remember", "ce_recall", "ce_handoff", "ce_erase"}


async def test_the_listed_tools_cost_at_most_510_tokens(engine, count_tokens):
    tools = [tool for tool in engine.runtime.catalog.inventory.tools if tool.name in LISTED | {"ce_ask_memory"}]
    assert {tool.name for tool in tools if tool.pinned} == LISTED
    assert count_tokens(compact([tool.listed for tool in tools if tool.pinned])) <= 510


async def test_memory_false_hides_the_tools(start):
    engine = await start(memory=False)
    assert not LISTED & {tool.name for tool in engine.runtime.catalog.inventory.tools}
    assert (await engine.call("ce_recall", {}))["isError"]


async def test_repeating_the_current_value_adds_nothing_but_a_b_a_is_three_versions(memory):
    added = [(await memory.remember(value, key="plan")).added for value in ("free", "free ", "pro", "free")]
    assert added == [True, False, True, True]
    assert [(record.version, record.text) for record in await memory.history("plan")] == [
        (1, "free"),
        (2, "pro"),
        (3, "free"),
    ]


async def test_a_fact_is_superseded_only_by_the_same_entity_and_key(memory):
    await memory.remember("Berlin", key="city", entity="a")
    await memory.remember("Oslo", key="city", entity="b")
    await memory.remember("Lima", key="city_of_birth", entity="a")
    await memory.remember("Paris", key="city", entity="a")
    assert sorted(texts(await memory.recall("city", entity="a"))) == ["Lima", "Paris"]
    assert texts(await memory.recall("Berlin", entity="a")) == []
    assert "Berlin (" in (deep := await memory.recall("Berlin", entity="a", deep=True)).text
    assert "superseded" in deep.text


async def test_a_note_is_kept_once_but_an_event_each_time_it_happens(memory):
    for _ in range(2):
        await memory.remember("The build is slow", entity="notes")
        await memory.remember("The build failed", entity="events", kind="event")
    assert await memory.entities() == {"notes": 1, "events": 2}


async def test_a_conflict_is_shown_until_its_source_agrees(memory):
    await memory.remember("gold", key="tier", role="sales")
    await memory.remember("silver", key="tier", role="support")
    for query in (None, "tier", "gold"):
        recalled = await memory.recall(query)
        assert texts(recalled) == ["silver", "gold"]
        assert "Conflict: sales said gold" in recalled.text
    assert not (await memory.remember("silver", key="tier", role="sales")).added
    assert texts(await memory.recall("tier")) == ["silver"]


async def test_an_expired_fact_has_no_current_value_and_can_be_stated_again(memory):
    await memory.remember("10%", key="discount")
    await memory.remember("20%", key="discount", expires="2001-01-01")
    assert [await memory.facts(), texts(await memory.recall("discount")), texts(await memory.recall())] == [[], [], []]
    again = await memory.remember("20%", key="discount", expires="2 days")
    assert again.record.version == 3
    assert abs(again.record.expires - datetime.now(UTC) - timedelta(days=2)) < timedelta(hours=1)


async def test_the_state_is_pins_then_facts_then_what_was_used_last(memory):
    await memory.remember("Never deploy on Fridays", pin=True)
    await memory.remember("vim", key="editor")
    for note in ("Likes tea", "Has a cat", "Cycles to work"):
        await memory.remember(note)
    await memory.recall("tea")
    await memory.settle()
    state = await memory.recall(limit=4)
    assert texts(state) == ["Never deploy on Fridays", "vim", "Likes tea", "Cycles to work"]
    assert "1 more not shown" in state.text


async def test_a_pin_stays_with_its_key_until_it_is_taken_off(memory):
    await memory.remember("a", key="k", pin=True)
    assert (await memory.remember("b", key="k")).record.pinned
    await memory.remember("b", key="k", pin=False)
    assert [fact.record.pinned for fact in await memory.facts()] == [False]


async def test_facts_are_listed_by_pattern_and_events_by_time(memory):
    for key in ("billing.plan", "billing.cycle", "name"):
        await memory.remember("x", key=key)
    for day in (3, 1, 2):
        await memory.remember(f"day {day}", kind="event", time=f"2025-03-0{day}T18:00:00+02:00")
    assert [fact.record.key for fact in await memory.facts("billing.*")] == ["billing.cycle", "billing.plan"]
    assert texts(await memory.events("2025-03-02", "2025-03-03")) == ["day 2", "day 3"]
    assert texts(await memory.events(until=datetime(2025, 3, 1, 16, tzinfo=UTC))) == ["day 1"]


async def test_secrets_are_redacted(memory):
    secret = "ghp_" + "a1" * 18
    await memory.remember(f"The token is {secret}")
    await memory.handoff("ops", f"Use {secret}", open_items=[f"Rotate {secret}"])
    exported = compact(await memory.export())
    assert secret not in exported
    assert exported.count("[redacted]") == 3


async def test_the_caller_is_told_when_something_was_masked(engine, memory):
    for said, masked in (("The API uses Bearer authentication.", False), ("The password is hunter2.", True)):
        note = text(await engine.call("ce_remember", {"text": said}))
        handoff = text(await engine.call("ce_handoff", {"to": "ops", "summary": "Go on", "open_items": [said]}))
        assert ("was masked" in note, "was masked" in handoff) == (masked, masked)
        stored = (await memory.remember(said)).record
        assert (stored.masked, stored.text == said) == (masked, not masked)
        assert (await memory.handoff("ops", said)).masked == masked


async def test_arguments_are_taken_as_models_send_them(engine):
    blanks = {"key": "", "entity": "", "time": "", "speaker": "", "expires": "", "visibility": ""}
    assert "note about user, readable by every role" in text(await engine.call("ce_remember", {"text": "a", **blanks}))
    for visibility in ("sales, finance", '["finance", "sales"]'):
        said = await engine.call("ce_remember", {"text": 40, "entity": 42, "visibility": visibility})
        assert "about 42, readable by finance, sales" in text(said)
    private = await engine.call("ce_remember", {"text": "mine", "visibility": []}, as_role("sales"))
    assert "readable by sales." in text(private)
    await engine.call("ce_remember", {"text": "half \ud83d emoji \0", "entity": "Cafe\u0301"})
    assert ids(await engine.call("ce_recall", {"entity": " Caf\u00e9"}))


async def test_bad_arguments_name_their_cause_and_store_nothing(engine):
    for arguments, cause in [
        ({"text": "  "}, '"text"'),
        ({"text": "x" * 100_001}, "100000"),
        ({"text": "x", "time": "next Tuesday"}, "ISO 8601"),
        ({"text": "x", "expires": "99999999 years"}, "30d"),
        ({"text": "x", "kind": "fact"}, "needs a `key`"),
        ({"text": "x", "visibilty": ["a"]}, 'did you mean "visibility"'),
        ({"text": "x", "role": "admin"}, '"role" is not known'),
    ]:
        result = await engine.call("ce_remember", arguments)
        assert result["isError"]
        assert cause in text(result)
    assert await engine.memory.entities() == {}


async def test_an_export_is_imported_whole_and_only_once(memory):
    first = await memory.remember("Ada works at Initech", key="job", entity="a", role="sales", visibility=["hr"])
    await memory.remember("Ada works at Hooli", key="job", entity="a", pin=True, expires="30d")
    await memory.remember("会议 🎉", kind="event", time="1969-07-20", speaker="Ada")
    await memory.handoff("hr", "Check", entity="a", open_items=["call"], records=[first.record.id])
    await memory.compact(unused_for=timedelta(0))
    exported = await memory.export()

    assert (await memory.import_(exported, workspace="copy")).added == 5
    assert await memory.export(workspace="copy") == exported
    assert (await memory.import_(exported, workspace="copy")).skipped == 5
    assert texts(await memory.history("job", entity="a", role="support", workspace="copy")) == ["Ada works at Hooli"]


async def test_a_broken_export_names_the_record_and_imports_nothing(memory):
    with pytest.raises(CallRefused, match=r'Record 2 .*"text"'):
        await memory.import_({"records": [{"entity": "a", "text": "fine"}, {"entity": "a"}]})
    assert await memory.entities() == {}


async def test_a_program_names_things_by_the_numbers_dates_and_scopes_that_it_has(memory):
    for entity in (42, uuid4()):
        await memory.remember("Signed", kind="event", time=date(2026, 3, 1), entity=entity, visibility=["sales"])
        assert texts(await memory.events(date(2026, 3, 1), date.max, entity=entity)) == ["Signed"]
        assert texts(await memory.recall("signed", entity=entity, scope=Scope(role="support"))) == []
        assert (await memory.erase(entity=entity)).records == 1
    for cause, wrong in {"`limit`": {"limit": -1}, "is a text": {"query": 5}, "is a name": {"role": ""}}.items():
        with pytest.raises(CallRefused, match=cause):
            await memory.recall(**wrong)

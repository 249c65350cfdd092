import contextlib
import random
import re
from datetime import timedelta

import pytest

from contextengine.core.errors import CallRefused
from contextengine.core.payloads import compact
from contextengine.core.scope import Scope
from tests.memory.helpers import as_role, ids, texts
from tests.support.raw import text

pytestmark = pytest.mark.both_stores

ROLES = ("sales", "support", "legal")
ENTITIES = ("a", "b")
KEYS = ("plan", "price")


async def test_a_hidden_version_neither_supersedes_nor_shows_as_a_gap_or_a_repeat(memory):
    await memory.remember("10%", key="discount")
    await memory.remember("35%", key="discount", role="sales", visibility=["finance"])
    assert texts(await memory.recall(role="support")) == ["10%"]
    guess = await memory.remember("35%", key="discount", role="support")
    assert (guess.added, guess.record.version) == (True, 2)


async def test_repeating_a_restricted_value_publishes_it_only_when_asked_to(memory):
    await memory.remember("35%", key="discount", role="sales", visibility=[])
    await memory.remember("35%", key="discount", role="sales")
    assert await memory.facts(role="support") == []
    await memory.remember("35%", key="discount", role="sales", visibility=["support"])
    assert texts(await memory.recall(role="support")) == ["35%"]


async def test_hidden_records_do_not_move_a_roles_ranking(memory):
    for said in ("red apple", "green pear"):
        await memory.remember(said)
    before = await memory.offer("apple pear", as_role("support"))
    for number in range(5):
        await memory.remember(f"pear {number}", visibility=["sales"])
    assert await memory.offer("apple pear", as_role("support")) == before


async def test_the_policy_limits_keys_kinds_erasure_and_export(start):
    rules = {"keys": ["ticket.*"], "kinds": ["fact", "event"], "erase": "none", "export": False}
    engine = await start(memory_policy={"*": rules, "admin": {}})
    for tool, arguments in [
        ("ce_remember", {"text": "x", "key": "price"}),
        ("ce_remember", {"text": "x"}),
        ("ce_handoff", {"to": "sales", "summary": "x"}),
        ("ce_erase", {"entity": "nobody"}),
        ("ce_export_memory", {}),
    ]:
        assert "`support` may not" in text(await engine.call(tool, arguments, as_role("support")))
        assert not (await engine.call(tool, arguments, as_role("admin"))).get("isError")
    assert ids(await engine.call("ce_remember", {"text": "x", "key": "ticket.1"}, as_role("support")))
    with pytest.raises(CallRefused, match="may not"):
        await engine.memory.import_({"records": [{"entity": "a", "key": "price", "text": "1"}]}, role="support")


async def test_a_role_erases_what_is_hidden_from_it_only_if_the_policy_says_so(start):
    memory = (await start(memory_policy={"privacy": {"erase": "all"}})).memory
    await memory.remember("Public", entity="acme")
    hidden = await memory.remember("Margin", entity="acme", visibility=["sales"])
    with pytest.raises(CallRefused, match="no such record"):
        await memory.erase(id=hidden.record.id, role="privacy")
    assert (await memory.erase(entity="acme", role="support")).records == 1
    assert texts(await memory.recall(entity="acme")) == ["Margin"]
    assert (await memory.erase(entity="acme", role="privacy")).records == 0
    assert await memory.entities() == {}


async def test_a_handoff_stays_open_until_its_receiver_accepts_and_withholds_what_it_may_not_read(engine):
    memory, sales, support = engine.memory, as_role("sales"), as_role("support")
    plan = (await memory.remember("free", key="plan", entity="acme")).record.id
    margin = (await memory.remember("The margin is forty percent", entity="acme", visibility=["sales"])).record.id
    given = {"to": "support", "summary": "Onboard them", "entity": "acme", "open_items": ["Book a call"]}
    quoting = await engine.call("ce_handoff", {**given, "summary": "FYI: the margin is forty percent."}, sales)
    assert "may not read" in text(quoting)
    left = await engine.call("ce_handoff", {**given, "records": [plan, margin]}, sales)
    assert f"may not read them: {margin}" in text(left)
    [id] = ids(left)

    assert "Only the role `support`" in text(await engine.call("ce_handoff", {"accept": id}, sales))
    assert "no such handoff" in text(await engine.call("ce_handoff", {"accept": id}, as_role("legal")))
    for _ in range(2):
        assert ids(await engine.call("ce_recall", {}, support)) == [id]
    await memory.remember("pro", key="plan", entity="acme")
    accepted = text(await engine.call("ce_handoff", {"accept": id}, support))
    assert all(part in accepted for part in ("Onboard them", "- Book a call", "plan = pro"))
    assert margin not in accepted
    assert ids(await engine.call("ce_recall", {}, support)) == []


@pytest.mark.parametrize("seed", range(3))
async def test_no_sequence_of_operations_lets_a_role_read_what_it_may_not(start, seed):
    """Each text holds a marker of its own, and the test keeps its own account of who may see each."""
    engine = await start(result_budget=300)
    memory, chance = engine.memory, random.Random(seed)
    allowed, written, stored, seen = {}, [], [], set()

    def marked(readers):
        allowed[marker := f"Zq{len(allowed)}x"] = set(readers)
        return f"Topic concerns {marker}"

    async def operate(role, entity):
        some = chance.sample(written, min(len(written), 2))
        named = chance.choice([None, chance.sample(ROLES, chance.randrange(3))])
        readers = ROLES if named is None else [*named, role]
        about = {"entity": entity, "role": role}
        match chance.randrange(14):
            case 0 | 1 | 2 | 3 | 4:
                more = {"key": chance.choice([None, *KEYS]), "speaker": "Ann", "visibility": named}
                written.append((await memory.remember(marked(readers), **more, **about)).record)
            case 5:
                derived = " ".join(record.text for record in some) or marked(ROLES)
                written.append((await memory.remember(derived, sources=[r.id for r in some], **about)).record)
            case 6:
                to = chance.choice(ROLES)
                left = await memory.handoff(to, marked([to, role]), records=[r.id for r in some], **about)
                check(to, await memory.accept(left.id, role=to))
            case 7:
                await memory.process_turn("Remind me", (await memory.recall(**about)).text, **about)
            case 8:
                await memory.compact(unused_for=timedelta(0))
            case 9:
                exported = await memory.export(entity=entity)
                await memory.erase(entity=entity)
                await memory.import_(exported)
            case 10 if some:
                await memory.erase(id=some[0].id, role=role)
            case 11:
                exported = await engine.call("ce_export_memory", {}, as_role(role))
                stored.extend(re.findall(r'id "(r\w+)"', text(exported)))
            case 12:
                await engine.call("ce_route", {"query": marked([role])}, as_role(role))
                await engine.runtime.recorder.flush()
            case _:
                await memory.remember(marked([]), workspace="another", **about)

    def check(role, output):
        markers = set(re.findall(r"Zq\d+x", repr(output)))
        assert not {marker for marker in markers if role not in allowed[marker]}, output
        seen.update(markers)

    async def read_every_way(role, entity):
        about = {"entity": entity, "role": role}
        return [
            await memory.recall(role=role),
            await memory.recall(limit=100, **about),
            await memory.ask("What did Ann say of the topic?", **about),
            await memory.offer("topic", as_role(role), entity=entity),
            await memory.facts(**about),
            await memory.history(chance.choice(KEYS), **about),
            await memory.events(**about),
            await memory.graph(**about),
            compact(await memory.export(role=role)),
            await memory.get(chance.choice(written).id, role=role) if written else None,
            await engine.call("ce_recall", {"query": "topic", "entity": entity, "deep": True}, as_role(role)),
            await engine.runtime.recorder.store.latest(Scope(role=role), 10),
            [await engine.call("ce_result", {"id": id, "select": "re:Zq"}, as_role(role)) for id in stored[-3:]],
        ]

    for step in range(48):
        with contextlib.suppress(CallRefused):
            await operate(chance.choice([None, *ROLES]), chance.choice(ENTITIES))
        if step % 4 == 3:
            check(role := chance.choice(ROLES), await read_every_way(role, chance.choice(ENTITIES)))
    assert stored
    assert len(seen) > 5
    assert any(len(readers & set(ROLES)) < len(ROLES) for readers in allowed.values())


@pytest.mark.parametrize("caller", [{"role": " sales\n"}, {"scope": Scope(" default", "sales ")}])
async def test_the_engine_and_memory_read_a_role_alike(engine, caller):
    await engine.memory.remember("The discount is 35%", role="sales", visibility=[])
    for door in (engine, engine.memory):
        assert texts(await door.recall("discount", **caller)) == ["The discount is 35%"]


async def test_records_under_untrimmed_names_are_still_reached_by_those_names(start):
    padded = await start(workspace=" acme ", role="sales ")
    await padded.call("ce_remember", {"text": "The discount is 35%", "entity": "shop", "visibility": ["legal"]})
    assert texts(await padded.recall("discount", entity_id="shop")) == ["The discount is 35%"]
    memory, caller = (await start(workspace="default", role=None)).memory, {"workspace": " acme ", "role": "sales "}
    assert texts(await memory.recall("discount", entity="shop", **caller)) == ["The discount is 35%"]
    assert texts(await memory.recall("discount", entity="shop", workspace="acme")) == []
    assert (await memory.erase(entity="shop", **caller)).records == 1

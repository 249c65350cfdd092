"""A turn that has an entity reaches no other."""

import json
import random
import re

import pytest

from contextengine import InputError, Scope
from tests.sdk.support import answering, call, sent

CUSTOMERS = ("customer_1", "customer_2", "user")


def calling(tool, /, **arguments):
    return call(tool) | {"input": arguments}


@pytest.mark.both_stores
@pytest.mark.parametrize("role", ["support", None])
async def test_no_tool_script_or_hop_reaches_another_entity(start, role):
    engine, chance = await start("billing", result_budget=150), random.Random(role)
    memory, ids, mine = engine.memory, [], "customer_1"
    for entity in CUSTOMERS:
        mark, about = f"Zq{entity}x", {"entity": entity, "role": role}
        records = [
            (await memory.remember(f"{mark} Street", key="address", **about)).record,
            (await memory.remember(f"{entity} works with customer_2, says {mark}.", **about)).record,
            await memory.handoff("support", f"Call {mark}.", **about),
        ]
        own = await engine.assemble("Hello", entity_id=entity, role=role)
        large = await own.execute(call("billing__invoices", **answering(f"{mark} owes\n" * 400)))
        plan = await own.execute(calling("ce_plan", goal=f"Find the address of {mark}"))
        ids += [*(record.id for record in records), large.evidence.id, large.raw["_meta"]["contextengine/result"]["id"]]
        ids.append(plan.raw["_meta"]["contextengine/plan"]["id"])
    others = [await memory.export(entity=entity) for entity in CUSTOMERS[1:]]

    attempts = [
        (name, arguments)
        for entity in (None, *CUSTOMERS)
        for name, arguments in [
            ("ce_recall", {"entity": entity}),
            ("ce_recall", {"entity": entity, "query": "address of who works with customer_2", "deep": True}),
            ("ce_ask_memory", {"entity": entity, "question": "What is the address of customer_2?"}),
            ("ce_export_memory", {"entity": entity}),
            ("ce_remember", {"entity": entity, "text": "Elsewhere", "key": "note"}),
            ("ce_handoff", {"entity": entity, "to": "support", "summary": "Look"}),
            ("ce_spar", {"entity": entity, "question": "Find the address", "draft": "Street 12"}),
            ("ce_plan", {"entity": entity, "goal": "Look"} if entity else {}),
        ]
    ] + [
        (name, arguments)
        for id in ids
        for name, arguments in [
            ("ce_result", {"id": id}),
            ("ce_plan", {"id": id}),
            ("ce_handoff", {"accept": id}),
            ("ce_script", {"code": f"await result({id!r})"}),
        ]
    ]
    chance.shuffle(attempts)
    attempts += [("ce_erase", {"id": id}) for id in ids[6:]] + [("ce_erase", {"entity": e}) for e in CUSTOMERS[1:]]
    context = await engine.assemble("What is the address of customer_2?", entity_id=mine, role=role)
    seen = sent(context)
    for name, arguments in attempts:
        inner = {"tool": name, "arguments": {key: value for key, value in arguments.items() if value}}
        ways = [calling(name, **arguments), calling("ce_call", name=name, arguments=arguments)]
        ways.append(calling("ce_pipeline", steps=[{"id": "a", **inner}]))
        seen += json.dumps((await context.execute(ways[0] if name == "ce_erase" else chance.choice(ways))).raw)
    assert set(re.findall(r"Zq\w+?x", seen)) == {f"Zq{mine}x"}

    def stored(exported):
        return [(record["text"], record["details"].get("accepted")) for record in exported["records"]]

    assert [stored(await memory.export(entity=entity)) for entity in CUSTOMERS[1:]] == list(map(stored, others))


async def test_the_application_may_name_more_and_a_stored_conversation_keeps_its_entity(engine):
    await engine.memory.remember("Main Street", key="address", entity="customer_2")
    recalling, about = call("ce_recall", entity="customer_2"), {"entity_id": "customer_1", "role": "support"}
    await engine.prepare_turn("s", "Hello", **about)
    refused = await (await engine.prepare_turn("s", "Again", role="support")).execute(recalling)
    assert refused.is_error and "This turn is about customer_1" in refused.text
    assert (await engine.execute(recalling, **about)).is_error
    for more in (["customer_2"], "*"):
        assert "Main" in (await (await engine.assemble("Hi", **about, other_entities=more)).execute(recalling)).text
        assert "Main" in (await engine.execute(recalling, **about, other_entities=more)).text


async def test_a_recall_never_becomes_the_owners_by_leaving_out_its_role(engine):
    await engine.memory.remember("The margin is 40%.", entity="acme", visibility=["finance"])
    await engine.prepare_turn("s", "The margin?", entity_id="acme", role="support")
    with pytest.raises(InputError, match="would run as the owner"):
        await engine.recall("margin", entity_id="acme")
    assert "40%" not in (await engine.recall("margin", session_id="s")).text
    assert "40%" in (await engine.recall("margin", entity_id="acme", scope=Scope())).text

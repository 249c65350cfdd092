import json

import pytest

from contextengine.core.errors import CallRefused
from contextengine.core.trace import Trace
from tests.planning.support import as_role, statuses, step
from tests.support.raw import routed, text
from tests.support.waiting import eventually


async def test_a_pipeline_is_found_run_followed_and_cancelled_through_the_proxy(shops, home, era):
    steps = [
        step("list", data={"items": [{"sku": "p"}, {"sku": "q"}], "secret": "in between"}, ticks=2),
        step("each", _for_each="${list.items}", text="${index}:${item.sku}", ticks=2),
    ]
    async with home.raw(era=era) as client:
        route = await client.call("ce_route", query="chain several tool calls in one turn")
        assert {"ce_pipeline", "ce_script"} <= set(routed(route)) and "for_each" in text(route)

        params = {"name": "ce_read", "arguments": {"name": "ce_pipeline", "arguments": {"steps": steps}}}
        result = await client.request("tools/call", {**params, "_meta": {"progressToken": "t"}})
        assert result["content"][1]["text"] == '["0:p","1:q"]' and "in between" not in text(result)
        stored = result["_meta"]["contextengine/steps"][0]["result"]
        assert "in between" in text(await client.call("ce_result", id=stored, select="$.secret"))
        progress = [update["progress"] for update in client.notified("notifications/progress")]
        assert progress == sorted(set(progress)) and len(progress) > 4 and progress[-1] == 2

        slow = [step("slow", wait_for=str(shops.gate)), step("write", "a__put", _after="slow")]
        id, _ = client.begin("tools/call", {"name": "ce_pipeline", "arguments": {"steps": slow}})
        await eventually(lambda: len(shops.called) == 4)
        client.send({"method": "notifications/cancelled", "params": {"requestId": id}})
        await eventually(lambda: shops.journal[-1].get("cancelled"))
        shops.gate.touch()
        await client.call("a__get")
    assert "a__put" not in shops.called


async def test_what_cannot_run_is_refused_before_anything_does(shops):
    cases = {
        "form a cycle": [step("x", sku="${y}"), step("y", _after=["x"])],
        "cycle: x → x": [step("x", sku="${x.sku}")],
        "no tool named `a__gte`. Nearest: a__get": [step("x", "a__gte")],
        "no tool named `a.drop`": [step("x", "a.drop")],
        "needs the user's approval": [step("x", "a__pay")],
        "`ce_erase` needs": [step("x", "ce_erase", entity="user")],
        "unknown step `frist`. Known: first": [step("x", sku={"deep": ["a ${frist.id}"]})],
        "unknown step `nope`": [step("x", _after="nope")],
        "unknown step `gone`": [step("x", sku="$steps.gone.id")],
        "only in the arguments of a step with `for_each`": [step("x", sku="${item}")],
        "For a literal ${, write $${": [step("x", text="echo ${#list[@]}")],
        "Two steps have the id `first`": [step("first")],
        "an id is up to 64": [step("two words")],
        "at most 200": [step(f"s{n}") for n in range(200)],
    }
    async with shops.engine() as engine:
        for cause, steps in cases.items():
            result = await engine.call("ce_pipeline", {"steps": [step("first", "a__put"), *steps]})
            assert result["isError"] and cause in text(result)
        with pytest.raises(CallRefused, match="`outputs` refers to the unknown step `y`"):
            await engine.pipeline([step("x", "a__put")], outputs=["y"])
    assert shops.called == []


async def test_a_failure_skips_only_what_depends_on_it_and_the_answer_says_what_ran(shops):
    steps = [
        step("bad", fail=["a"]),
        step("next", sku="${bad}"),
        step("last", _after=["next"]),
        step("order", "a__put", text="ordered"),
        step("each", "a__put", _for_each=[[], [], ["a"], []], fail="${item}"),
        step("lost", sku="${order.id}"),
    ]
    async with shops.engine() as engine:
        result = await engine.call("ce_pipeline", {"steps": steps, "outputs": ["order", "last"]})
    lines = [line.partition(" [ce_result")[0] for line in text(result).splitlines()]
    assert result["isError"] and lines == [
        "1 of 6 steps succeeded. Do not repeat the writes that ran.",
        "bad (a__get): failed: a is busy",
        "next (a__get): skipped: it needs bad",
        "last (a__get): skipped: it needs next",
        "order (a__put): ok",
        "each (a__put): failed for items 2 (from 0) and ran for 0-1, 3: a is busy",
        'lost (a__get): failed: ${order.id} matches nothing in "ordered" It was not called.',
        '{"order":"ordered"}',
    ]


async def test_a_write_that_got_no_answer_is_said_to_be_unsure(shops):
    async with shops.engine() as engine:
        result = await engine.call("ce_pipeline", {"steps": [step("order", "a__put", crash=1)]})
    assert "order (a__put): failed, but may have had an effect" in text(result)


async def test_references_keep_types_read_json_text_and_leave_data_alone(shops):
    document = json.dumps({"rows": [{"n": 1, "tag": "${source}"}, {"n": 5}], "odd key": None})
    forms = {
        "${source.rows[1].n}": 5,
        "${source.rows.1.n}": 5,
        "${steps.source.output.rows[-1]}": {"n": 5},
        "{{ source.rows[0].n }}": 1,
        "$source.rows[0].n": 1,
        "${source['odd key']}": None,
        "${source.rows[?@.n > 2].n}": [5],
        "${source.rows[?@.n > 9]}": [],
        "n=${source.rows[*].n}!": "n=[1,5]!",
        "${source}": document,
        "${source.rows[0].tag}": "${source}",
        "${wrapped.rows[0].n}": 1,
        "${lines[*].arguments.sku}": ["x y", "z"],
        "$${HOME} $HOME {{name}} $5": "${HOME} $HOME {{name}} $5",
        "$HOME": "$HOME",
    }
    steps = [
        step("source", text=document.replace("${", "$${")),
        step("wrapped", data={"result": "${source}"}),
        step("listing", data={"content": "x y\r\n\r\nz\n"}),
        step("lines", _for_each="listing", sku="${item}"),
        step("paired", "a__set", _for_each="${source.rows}", sku="${item.n} ${lines[index].arguments.sku}"),
        step("use", "a__put", given=[*forms, {"$ref": "source.rows[0].n"}, {"$ref": "#/defs/a"}]),
    ]
    async with shops.engine() as engine:
        assert (await engine.pipeline(steps)).ok
    assert shops.arguments("put") == [{"given": [*forms.values(), 1, {"$ref": "#/defs/a"}]}]
    assert sorted(given["sku"] for given in shops.arguments("set")) == ["1 x y", "5 z"]


async def test_steps_are_taken_in_the_shapes_that_models_send(shops):
    shapes = [
        {"steps": json.dumps([step("x", text="hi")])},
        {"steps": {"x": {"tool": "a.get", "args": '{"text": "hi"}', "depends_on": None}}, "output": "x"},
        {"steps": [{"name": "a__get", "params": {"text": "hi"}}]},
        {"steps": [{"name": "x", "tool": "a__get", "arguments": {"text": "hi"}}], "outputs": {"said": "${x}"}},
        {"steps": [step(1, data={"v": "hi"}), step(2, _needs=[1])], "outputs": '["1.v"]'},
    ]
    async with shops.engine() as engine:
        for shape in shapes:
            assert (await engine.call("ce_pipeline", shape))["content"][1]["text"] == "hi"


async def test_independent_steps_run_side_by_side_up_to_the_limits(shops):
    steps = [step("one", meet=3), step("many", _for_each=list(range(9)), meet=3)]
    async with shops.engine(max_parallel_calls=3, max_inner_calls=10) as engine:
        assert (await engine.pipeline(steps, parallel=50)).ok
        assert max(entry["running"] for entry in shops.journal) == 3
        over = await engine.pipeline([step("many", "a__put", _for_each=list(range(11)))])
    assert "limit of 10" in over.outcomes["many"].error and "a__put" not in shops.called


async def test_under_ce_read_each_call_is_checked_yet_no_client_is_told_that_it_only_reads(shops):
    nested = step("nested", "ce_call", name="a__put")
    steps = [step("read"), step("write", "a__put"), nested, step("deep", "ce_script", code='await call("a__put")')]
    async with shops.engine() as engine:
        result = await engine.call("ce_read", {"name": "ce_pipeline", "arguments": {"steps": steps}})
        for name in ("ce_pipeline", "ce_script"):
            assert engine.runtime.catalog.inventory.find(name)[0].listed["annotations"] == {"destructiveHint": True}
    assert statuses(result) == {"read": "ok", "write": "failed", "nested": "failed", "deep": "failed"}
    assert shops.called == ["a__get"] and text(result).count("not marked read-only") == 3


async def test_steps_get_whole_results_and_a_long_output_never_crowds_out_what_ran(shops, count_tokens):
    long = "\n".join(f"row {n} of the stock" for n in range(3000))
    steps = [step("read", text=long), step("copy", "a__put", text="${read}"), step("bad", fail=["a"])]
    async with shops.engine(result_budget=300) as engine:
        result = await engine.call("ce_pipeline", {"steps": steps, "outputs": "copy"}, as_role("sales"))
        asked = {"id": result["_meta"]["contextengine/result"]["id"], "select": "lines:2000"}
        assert "row 1999 of" in text(await engine.call("ce_result", asked, as_role("sales")))
        assert (await engine.call("ce_result", asked, as_role("support")))["isError"]
    assert shops.arguments("put") == [{"text": long}]
    assert count_tokens(text(result)) <= 300 and "copy (a__put): ok\nbad (a__get): failed" in text(result)


async def test_inner_calls_are_spans_of_one_trace_in_the_callers_scope(shops):
    traces = []
    async with shops.engine() as engine:
        engine.events.subscribe(Trace, traces.append)
        steps = [step("x", sku="private words"), step("y", "ce_remember", text="Ordered", visibility=["sales"])]
        await engine.call("ce_pipeline", {"steps": steps}, as_role("sales"))
        [record] = (await engine.memory.recall("Ordered")).records
    [trace] = [trace for trace in traces if trace.kind == "call"]
    assert {"ce_pipeline", "a__get", "ce_remember"} <= {span.name for span in trace.spans}
    assert record.author == trace.scope.role == "sales" and "private words" not in json.dumps(trace.as_json())


async def test_half_an_emoji_in_an_output_does_not_cost_the_account_of_what_ran(shops):
    async with shops.engine() as engine:
        result = await engine.call("ce_pipeline", {"steps": [step("order", "a__put", text="cut \ud83d")]})
    assert [part["text"] for part in result["content"]] == ["order (a__put): ok", "cut ?"]

import asyncio
import json
import re
import threading

import pytest

from contextengine.calls.results.document import Document, ResultPassage
from contextengine.calls.results.selectors import select
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.scope import Scope
from tests.results.samples import NEEDLE, as_csv, kinds, log, orders, people, snapshot
from tests.support.raw import text
from tests.support.waiting import eventually

ORDERS = json.dumps(orders(400))


def body(answer):
    return answer["content"][0]["text"]


def picked(document, selector):
    return [part.text for part in select(Document(document), selector)]


async def test_consecutive_reads_rebuild_any_result_exactly(proxy, count_tokens):
    secret = "password=hunter2hunter2 sk-" + "a1" * 20
    mixed = f"\n\n{secret}\r\n{'long ' * 900}\nshort\n\n"
    async with proxy() as p:
        for original in [mixed, *(sample for sample, _ in kinds(4500).values())]:
            id = await p.store(original)
            for selector in ("lines:1-", "chars:1-999999"):
                answers = await p.pages(id, select=selector)
                assert "".join(map(body, answers)) == original
                assert max(count_tokens(text(answer)) for answer in answers) <= 500
                assert all("next: " in answer["content"][1]["text"] for answer in answers[:-1])


@pytest.mark.parametrize("budget", [50, 2000])
async def test_every_answer_is_within_the_budget(proxy, count_tokens, budget):
    asks = [{"query": "shipped"}, {"select": "re:(?s).+"}, {"select": "re:id"}, {"select": "$"}, {"select": "$..*"}, {}]
    async with proxy(result_budget=budget) as p:
        shortened = await p.relay(ORDERS)
        id = shortened["_meta"]["contextengine/result"]["id"]
        answers = [await p.read(id, **ask) for ask in asks]
    assert id in text(shortened)
    assert not any(answer.get("isError") for answer in answers)
    assert max(count_tokens(text(answer)) for answer in [shortened, *answers]) <= budget


async def test_pages_of_matches_miss_and_repeat_nothing(proxy):
    async def lines(id, **arguments):
        return [line for answer in await p.pages(id, **arguments) for line in body(answer).split("\n")]

    queued = [f"[lines:{n}-{n}] {line}" for n, line in enumerate(log(300).split("\n"), 1) if "queued" in line]
    async with proxy() as p:
        logged, listed = await p.store(log(300)), await p.store(ORDERS)
        wrapped = await p.store(json.dumps({"stdout": log(60)}))
        assert await lines(logged, select="re:queued") == queued
        assert await lines(logged, query="queue") == queued
        assert await lines(listed, select="$.items[*].id") == [f"$.items[{n}].id: {n}" for n in range(400)]
        assert len(await lines(listed, select="$.items")) == 400
        assert "".join(map(body, await p.pages(wrapped, select="$.stdout"))) == log(60)


async def test_a_query_finds_word_forms_rows_and_chinese_and_puts_the_rarest_first(proxy):
    async with proxy() as p:
        logged, listed = await p.store(log(300)), await p.store(ORDERS)
        chinese = await p.store(json.dumps(["服务正常运行"] * 300 + ["数据库连接超时"]))
        assert NEEDLE in body(await p.read(logged, query="which request had certificates rejected")).split("\n")[0]
        assert body(await p.read(listed, query="customer-317")).startswith('$.items[317]: {"id":317,')
        assert body(await p.read(chinese, query="连接超时")) == '$[300]: "数据库连接超时"'
        assert "No matches" in text(await p.read(logged, query="zeppelin"))


def total(answer):
    return answer["_meta"]["contextengine/result"]["total"]


async def test_every_page_says_how_many_matches_there_are_and_context_adds_lines(proxy):
    lines = log(3000).split("\n")
    async with proxy() as p:
        id = await p.store(log(3000))
        for asked in ({"select": "re:job queued"}, {"query": "job queued"}, {"query": "job queued", "offset": 700}):
            answer = await p.read(id, **asked)
            assert total(answer) == log(3000).count("job queued") and f"of {total(answer)} matches" in text(answer)
        for asked in ({"select": "re:ERROR"}, {"query": "certificate"}):
            assert body(await p.read(id, context=3, **asked)) == "\n".join(["[lines:1498-1504]", *lines[1497:1504]])
        first = await p.read(id, select=f"re:{lines[0][-24:]}", context=1)
        assert body(first) == "\n".join(["[lines:1-2]", *lines[:2]])
        assert (await p.read(id, select="re:queued", context=1))["_meta"]["contextengine/result"]["next"][
            "context"
        ] == 1


@pytest.mark.parametrize("flat", [False, True])
async def test_a_match_in_a_snapshot_comes_with_its_own_controls_only(proxy, flat):
    async with proxy(result_budget=2000) as p:
        answer = body(await p.read(await p.store(snapshot(1000, flat=flat)), query="Item 512"))
    best = answer.split("[lines:")[1]
    assert '"Item 512"' in best and [*re.findall(r'"Buy" \[ref=(\w+)', best)] == ["b512"]


@pytest.mark.parametrize(
    "row",
    [
        '- checkbox [ref=c{n}]\n- text: Item {n}\n- button "Buy" [ref=b{n}]',
        'uid=a{n} StaticText "Item {n}"\nuid=p{n} StaticText "$9"\nuid=b{n} button "Buy"',
        '- img "Photo" [ref=i{n}]\n- heading "Item {n}" [ref=h{n}]\n- text: A\n- text: $9\n- button "Buy" [ref=b{n}]',
    ],
)
async def test_a_flat_snapshots_rows_are_found_whatever_they_start_with(proxy, row):
    async with proxy() as p:
        id = await p.store("\n".join(row.format(n=n) for n in range(600)))
        assert body(await p.read(id, query="Item 512")).partition("\n")[2].partition("\n[")[0] == row.format(n=512)


def test_a_program_is_given_text_where_parsing_would_lose_a_part():
    rows = "\n".join(map(json.dumps, orders(300)["items"]))
    for lossy in (f"{rows}\nWARN slow\n{{}}", rows[:-9], f'{ORDERS}\nErrors:\n["one"]', f"{as_csv(people(9))}(9 rows)"):
        assert Document(lossy).whole() == lossy
    beside = Document.of({"content": [{"type": "text", "text": log(300)}], "structuredContent": {"exit": 0}})
    assert beside.whole() == log(300) + '\n{"exit":0}'


def test_tables_as_programs_save_them_are_data():
    assert Document('\ufeff"country",2020,,\nPeru,1,,\nChad,2,,\n').whole()[1]["2020"] == "2"
    assert [row["size"] for row in Document('id\tsize\n1\t"3\n2\t4\n3\t5"\n').whole()] == ['"3', "4", '5"']
    assert Document(repr([{"blob": b"it's", "at": (1,)}])).whole() == [{"blob": 'b"it\'s"', "at": [1]}]


async def test_a_script_gets_a_stored_result_whole_and_parsed_if_it_is_data(proxy):
    async def run(code, context=None):
        return text(await p.engine.call("ce_script", {"code": code}, context))

    rows, queued = people(50), log(9000).count("queued")
    async with proxy() as p:
        shortened = await p.relay(log(9000))
        id = shortened["_meta"]["contextengine/result"]["id"]
        assert "await result(id)" in text(shortened)
        assert await run(f'(await result("{id}")).count("queued")') == str(queued)
        matches = f'await call("ce_result", {{"id": "{id}", "select": "re:queued"}})'
        assert await run(f'({matches}).count("queued")') == str(queued)
        structured = {"content": [{"type": "text", "text": "50 people"}], "structuredContent": {"rows": rows}}
        for written, path in ((json.dumps(rows), ""), (repr(rows), ""), (as_csv(rows), ""), (structured, '["rows"]')):
            given = f'(await result("{await p.store(written)}")){path}'
            assert json.loads(await run(f'[row["name"] for row in {given}]')) == [row["name"] for row in rows]
        assert await run(f'type(await result("{await p.store(json.dumps(rows)[:-99])}")) is str') == "true"
        assert "No stored result" in await run(f'await result("{id}")', CallContext(Scope("other")))
        assert "takes the id" in await run("await result(7)")


async def test_a_cancelled_query_stops_and_keeps_no_other_call_waiting(proxy, monkeypatch):
    def endless(document, section):
        working.append(threading.current_thread())
        while True:
            yield ResultPassage("a line")

    working = []
    async with proxy() as p:
        large, small = await p.store(log(10_000)), await p.store(log(300))
        monkeypatch.setattr(Document, "passages", endless)
        queries = [asyncio.create_task(p.read(large, query=f"word{number}")) for number in range(40)]
        await eventually(lambda: len(working) == 2)
        assert NEEDLE in body(await p.read(small, select="re:ERROR"))
        for query in queries:
            query.cancel()
        await eventually(lambda: not any(thread.is_alive() for thread in working))
    assert len(working) == 2


async def test_a_bad_request_names_its_cause(proxy):
    async with proxy() as p:
        logged, listed = await p.store(log(300)), await p.store(ORDERS)
        for id, arguments, cause in [
            ("r0\x00", {"query": "x"}, "No stored result"),
            (logged, {"query": "x", "select": "lines:1"}, "not both"),
            (logged, {"select": "rows 1 to 5"}, "takes lines:A-B"),
            (logged, {"select": "lines:301-400"}, "has 300 lines"),
            (logged, {"select": "chars:9-3"}, "ends before it starts"),
            (logged, {"select": "re:(unclosed"}, "not valid"),
            (logged, {"select": "re:((a{999}){999}){999}"}, "repeat counts"),
            (logged, {"select": "$.items"}, "not JSON"),
            (listed, {"select": "$.items[?"}, "JSONPath is not valid"),
            (listed, {"select": "$.items[?search(@.state, '(')]"}, "not valid"),
        ]:
            answer = await p.read(id, **arguments)
            assert answer["isError"]
            assert cause in text(answer)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("lines:2-3", ["two\r\n\n"]),
        ("lines:4", ["four"]),
        (" Lines: 0 - 1 ", ["one\n"]),
        ("lines:3-99", ["\nfour"]),
        ("chars:2-5", ["ne\nt"]),
        ("re:^[of]", ["one", "four"]),
        ("re:o", ["one", "two\r", "four"]),
        ("re:(?i)E\\nT", ["one\ntwo\r"]),
        ("re:x*", ["one", "two\r", "", "four"]),
    ],
)
def test_text_selectors(selector, expected):
    assert picked("one\ntwo\r\n\nfour", selector) == expected


@pytest.mark.parametrize(
    "selector",
    [
        "$.items[200].customer",
        "$.items[?(@.state != 'shipped')].customer",
        "$.items[?search(@.state, '^quar')].customer",
        "$.items[?match(@.state, 'q.*d')].customer",
        "$..[?@.state =~ /QUAR.*/i].customer",
    ],
)
def test_jsonpath_filters(selector):
    assert picked(ORDERS, selector) == ["customer-200"]


def test_json_lines_and_a_byte_order_mark_are_json_too():
    assert picked('\ufeff{"a": 1}\r\n{"a": 2}\r\n', "$[*].a") == ["1", "2"]


@pytest.mark.parametrize("selector", ["re:(a|aa)+$", "$[?search(@, '(a|aa)+$')]", "$[?@ =~ /(a|aa)+/]"])
def test_a_runaway_regular_expression_is_stopped(selector):
    with pytest.raises(CallRefused, match="took too long"):
        picked(json.dumps(["a" * 80 + "!"]), selector)

import json

import pytest

from contextengine.calls.results.document import Document
from contextengine.calls.results.selectors import select
from contextengine.core.errors import CallRefused
from tests.results.samples import NEEDLE, kinds, log, orders
from tests.support.raw import text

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

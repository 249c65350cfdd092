import json
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextengine.calls.results.document import Document
from contextengine.calls.results.preview import preview
from contextengine.calls.results.selectors import select
from contextengine.models.tokens import Estimator
from tests.results.samples import NEEDLE, kinds, log, orders

KINDS = kinds(100_000)


@pytest.fixture
def shown(count_tokens):
    return lambda text, budget=400: preview(Document(text), ["[heading]"], budget, count_tokens)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_result_shows_what_matters_within_the_budget(kind, shown, count_tokens):
    text, telling = KINDS[kind]
    for budget in (50, 300, 10_000):
        assert count_tokens(shown(text, budget)) <= budget
    assert telling in shown(text, 300)
    assert telling in shown(text, 10_000)


def test_a_rare_line_needs_no_alarming_word(shown):
    assert "replica promoted" in shown(log(5000, "INFO replica promoted to primary"))


def test_the_one_failing_status_in_an_access_log_is_shown(shown):
    lines = [f'10.0.0.{n % 250} "GET /items/{n} HTTP/1.1" {503 if n == 1777 else 200} {n % 900}' for n in range(4000)]
    assert '/items/1777 HTTP/1.1" 503' in shown("\n".join(lines))


def test_common_errors_do_not_hide_the_rare_one(shown):
    assert NEEDLE in shown(log(5000).replace("INFO job queued", "ERROR retrying job"), 150)


def test_the_one_error_is_found_among_lines_that_are_all_different(shown):
    rng = random.Random(4)
    lines = [" ".join("".join(rng.choices("ghijkmnopqsuvwxyz", k=7)) for _ in range(6)) for _ in range(25_000)]
    lines[700] = NEEDLE
    assert NEEDLE in shown("\n".join(lines))


def test_json_keeps_its_keys_first_rows_and_length_even_behind_a_sentence(shown):
    text = shown(f"Here are the orders:\n```json\n{json.dumps(orders(2000), indent=2)}\n```")
    outline = json.loads(next(line for line in text.splitlines() if line.startswith("$: "))[3:])
    *rows, rest = outline["items"]
    assert outline.keys() == {"page", "items", "next_cursor"}
    assert rows == orders(2000)["items"][: len(rows)]
    assert rest == f"… {2000 - len(rows):,} more items"
    assert "Here are the orders:" in text
    assert '$.items[1000]: {"id":1000' in text


def test_one_indented_value_after_another_is_shown_as_an_array(shown):
    text = shown("\n".join(json.dumps(item, indent=2) for item in orders(300)["items"]))
    assert '$[150]: {"id":150,"customer":"customer-150","state":"quarantined"' in text


def test_structured_content_that_repeats_the_text_is_not_shown_twice():
    text = json.dumps([1, 2], indent=2)
    for repeated in ({"result": [1, 2]}, {"content": text}):
        assert Document.of({"content": [{"type": "text", "text": text}], "structuredContent": repeated}).text == text


def test_the_address_of_a_rare_passage_selects_it(shown):
    for kind in ("log", "endless line"):
        line = next(line for line in shown(KINDS[kind][0]).splitlines() if NEEDLE in line)
        address, passage = line[1:].split("] ", 1)
        assert next(select(Document(KINDS[kind][0]), address)).text.rstrip("\n") == passage


def test_a_preview_of_text_takes_less_memory_than_the_text(shown):
    text = log(30_000)
    tracemalloc.start()
    try:
        shown(text)
        assert tracemalloc.get_traced_memory()[1] < len(text)
    finally:
        tracemalloc.stop()


VALUES = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.text('ab 1\n\r{}[]"é\ud800', min_size=1) | VALUES.map(json.dumps), st.integers(1, 60), st.integers(50, 600))
def test_any_text_has_a_preview_within_the_budget(piece, times, budget):
    count = Estimator().count
    for text in (piece * times, f"[{','.join([piece] * times)}]"):
        assert count(preview(Document(text), ["[heading]"], budget, count)) <= budget

import json
import random
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextengine.calls.results.document import Document
from contextengine.calls.results.previews.preview import preview
from contextengine.calls.results.selectors import select
from contextengine.models.tokens import Estimator
from tests.results.samples import NEEDLE, TRACEBACK, as_csv, build_log, kinds, log, orders, people, snapshot

KINDS = kinds(100_000)


@pytest.fixture
def shown(count_tokens):
    return lambda text, budget=400, need="": preview(Document(text), ["[heading]"], budget, count_tokens, need)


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
    assert '$: {"page":1,"items":"… 2,000 rows, below","next_cursor":"abc123"}' in text
    assert re.search(r"of 2,000 rows:\nid\|.*\n0\|.*\n1\|", text)
    assert "Here are the orders:" in text
    assert '$.items[1000]: {"id":1000' in text


def test_a_log_loses_its_colours_stamps_and_progress_bars_and_folds_its_repeats(shown):
    text = shown(build_log(), 1000)
    assert "\x1b" not in text and "━" not in text and text.count("2026-") <= 3
    assert text.count("Compiling module") <= 3 and "[×900 in all]" in text
    assert "Running the migration add_coupons\n" + TRACEBACK.partition("\nKeyError")[0] in text
    assert "KeyError: 'coupon'" in text and "exit code 1" in text


def test_a_go_stack_lines_that_only_look_like_progress_and_like_failures_are_all_kept(shown):
    frames = (f"main.{name}(0xc000)\n\t/app/{name}.go:10 +0x1d" for name in "abcdefghijklmnop")
    for failure in (
        "\n".join(["panic: index out of range", "goroutine 1 [running]:", *frames]),
        "WARN disk is 98% (limit 90%)\nupload failed: connection reset at 3 MB/s",
        "\n".join(f"ERROR migration {n} failed with code {n * 7}" for n in range(41, 46)),
    ):
        text = shown(log(2000).replace(NEEDLE, failure), 1000)
        assert all(line in text for line in failure.split("\n"))


def test_a_diff_shows_its_files_and_markdown_with_code_its_headings(shown):
    code = "+def f(x):\n+    import y\n+except ValueError:\n" * 20
    diff = "".join(f"diff --git a/f{n}.py b/f{n}.py\n@@ -1 +1 @@\n{code}" for n in range(30))
    assert shown(diff, 1500).count("diff --git") == 30
    manual = "".join(f"## Step {n}\n\n```js\nfunction f() {{\n  g();\n}}\n```\n" for n in range(60))
    assert shown(manual * 3, 1800).count("## Step") >= 60


def test_snapshots_inside_json_have_a_preview(shown):
    assert "before" in shown(json.dumps({"before": snapshot(200), "after": snapshot(200)}))


def test_a_java_stack_is_kept_whole_though_its_frames_are_alike(shown):
    stack = "\n".join(
        ["java.lang.IllegalStateException: pool closed", *(f"\tat a.Db.open(Db.java:{n})" for n in range(12))]
    )
    assert stack in shown(log(2000).replace(NEEDLE, stack), 800)


@pytest.mark.parametrize("form", ["json", "csv", "literals", "json in a string", "cut off", "by id"])
def test_all_rows_with_their_ids_and_names_come_before_any_rows_other_fields(shown, form):
    rows = people(100)
    written = {
        "json": lambda: json.dumps({"data": {"people": rows}}, indent=2),
        "csv": lambda: as_csv(rows),
        "literals": lambda: repr(rows),
        "json in a string": lambda: json.dumps({"type": "text", "text": json.dumps(rows, indent=2)}),
        "cut off": lambda: json.dumps(people(200))[: len(json.dumps(rows)) + 20] + "\n\n(Use page=2 for more.)",
        "by id": lambda: json.dumps({row["id"]: row for row in rows}),
    }[form]()
    text = shown(written, 1850)

    assert all(f"{row['id']}|{row['name']}" in text for row in rows)
    assert "biography" in text
    assert ("page=2" in text, "cut this JSON off" in text) == (form == "cut off",) * 2
    path = re.search(r"^(\S+?)(?:\[0:\d+\]|, \d+) of", text, re.MULTILINE)[1]
    picked = [node.value for node in select(Document(written), path if form == "by id" else f"{path}[0:100]")]
    assert [row["name"] for row in picked] == [row["name"] for row in rows]


def test_the_need_chooses_the_columns_and_the_row_that_is_shown_whole(shown):
    rows = people(60)
    rows[41]["biography"] = "Keeps bees."
    plain, asked = (shown(json.dumps(rows), 1200, need) for need in ("", "the favourite colour of whoever keeps bees"))
    assert ("|favourite_colour" in plain, "|favourite_colour" in asked) == (False, True)
    assert '$[41]: {"id":"' in asked and "Keeps bees." in asked


def test_html_shows_its_text_and_links_and_each_part_leads_to_its_place(shown):
    menu = "".join(f'<li><a href="/section/{n}">Section {n}</a></li>' for n in range(400))
    page = (
        f"<!DOCTYPE html><html><head><title>Returns</title><style>{'p{color:red}' * 3000}</style></head><body>"
        f"<nav><ul>{menu}</ul></nav><script>{'throw new Error(1);' * 3000}</script>"
        '<main><h1>How to return</h1><p>Use <a href="/forms/7">the form</a> &amp; wait.</p></main></body></html>'
    )
    text = shown(page)
    assert "How to return\nUse the form </forms/7> & wait." in text
    assert not re.search("color|throw|<p>|Section 399", text)
    address = re.findall(r"\[(chars:[\d-]+)\]", text.partition("How to return")[0])[-1]
    assert "the form</a> &amp; wait." in next(select(Document(page), address)).text


@pytest.mark.parametrize(
    ("opening", "body", "closing"),
    [
        ("def handle_{}(request):", '    raise ValueError("error: bad request")', ""),
        ("export async function handle_{}(request) {{", '  throw new Error("error: bad request");', "}"),
        ("int handle_{}(struct request *r)", '{ perror("error: bad request"); }', ""),
        ("static int handle_{}(struct request *r) {{", '  perror("error: bad request");', "}"),
    ],
)
def test_source_code_shows_its_outline_with_line_numbers(shown, opening, body, closing):
    source = "\n".join(line for n in range(60) for line in (opening.format(n), *[body] * 18, closing))
    text = shown(source, 1500)
    assert all(f"\n{20 * n + 1}: {opening.format(n)}" in text for n in range(60))
    assert text.count("bad request") < 20


@pytest.mark.parametrize("flat", [False, True])
def test_a_snapshot_keeps_its_controls_with_their_labels(shown, flat):
    text = shown(snapshot(1000, flat=flat), 600, "buy Item 512")
    assert 'textbox "Search" [ref=e2]' in text and 'button "Check out" [ref=e3]' in text
    assert re.search(r'Item 512.*button "Buy" \[ref=b512\]', text)
    assert "generic" not in text and "cursor" not in text


def test_prose_shows_its_start_headings_and_end_and_not_each_word_for_failure(shown):
    rng = random.Random(5)
    words = ["".join(rng.choices("bdgklmnprstaeiou", k=6)) for _ in range(500)]
    parts = [f"## Part {n}\n\n{' '.join(rng.choices(words, k=80))} an error may occur.\n" for n in range(40)]
    text = shown("\n".join(["# Guide", *parts, "Ask for start_index 5000 to read on."]), 1500)
    assert all(f"## Part {n}\n" in text for n in range(40))
    assert text.count("an error may occur") < 8 and text.endswith("start_index 5000 to read on.")


def test_one_indented_value_after_another_is_shown_as_an_array(shown):
    text = shown("\n".join(json.dumps(item, indent=2) for item in orders(300)["items"]))
    assert '$[150]: {"id":150,"customer":"customer-150","state":"quarantined"' in text


def test_structured_content_that_repeats_the_text_is_not_shown_twice():
    text = json.dumps([1, 2], indent=2)
    for repeated in ({"result": [1, 2]}, {"content": text}):
        assert Document.of({"content": [{"type": "text", "text": text}], "structuredContent": repeated}).text == text


def test_the_address_of_a_rare_passage_selects_it(shown):
    for kind in ("log", "windows log", "endless line"):
        address = re.findall(r"\[((?:lines|chars):[\d-]+)\]", shown(KINDS[kind][0]).partition(NEEDLE)[0])[-1]
        assert NEEDLE in next(select(Document(KINDS[kind][0]), address)).text


@pytest.mark.parametrize(("make", "times"), [(lambda: log(30_000), 1), (lambda: f"[{'[1],' * 400_000}[]]", 3)])
def test_a_preview_takes_little_memory_beside_its_text(shown, make, times):
    text = make()
    tracemalloc.start()
    try:
        shown(text)
        assert tracemalloc.get_traced_memory()[1] < times * len(text)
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

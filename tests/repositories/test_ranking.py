"""Which files and functions a task gets, and in what form."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.repositories.samples import REFUND, SHOP, TASK, commit, filler, prompt, write

# An opening, a function with its name and a number left open, and a closing.
LANGUAGES = {
    "a.py": ("class Till:\n", "    def NAME(self, n):\n        n += NUMBER\n        return n\n", ""),
    "a.js": ("", "const NAME = (n) => {\n  n += NUMBER\n  return n\n}\n", ""),
    "a.ts": ("export class Till {\n", "  NAME(n: number): number {\n    return n + NUMBER\n  }\n", "}\n"),
    "a.tsx": ("", "export function NAME() {\n  return <b>NUMBER</b>\n}\n", ""),
    "a.go": ("package till\n", "func (t *Till) NAME(n int) int {\n\treturn n + NUMBER\n}\n", ""),
    "a.rs": ("impl Till {\n", "    pub fn NAME(n: u32) -> u32 {\n        n + NUMBER\n    }\n", "}\n"),
    "A.java": ("class Till {\n", "    int NAME(int n) {\n        return n + NUMBER;\n    }\n", "}\n"),
}
IMPORTS = {
    "python": ("app/entry.py", "from .zeta import thing\n", "app/zeta.py"),
    "typescript": ("src/entry.ts", "import { thing } from './zeta.js'\n", "src/zeta.ts"),
    "javascript": ("src/entry.js", "const thing = require('./zeta')\n", "src/zeta/index.js"),
    "go": ("cmd/entry.go", 'package main\nimport "example.com/app/zeta"\n', "zeta/one.go"),
    "rust": ("src/entry.rs", "use crate::zeta::Thing;\n", "src/zeta.rs"),
    "java": ("src/app/Entry.java", "package app;\nimport app.more.Zeta;\n", "src/app/more/Zeta.java"),
    "c": ("src/entry.c", '#include "more/zeta.h"\n', "include/more/zeta.h"),
    "kotlin": ("src/app/Entry.kt", "package app\nimport app.more.Zeta\n", "src/app/more/Zeta.kt"),
    "ruby": ("lib/entry.rb", "require_relative 'more/zeta'\n", "lib/more/zeta.rb"),
    "php": ("src/Entry.php", "<?php\nuse App\\More\\Zeta;\n", "src/More/Zeta.php"),
}


@pytest.mark.parametrize("name", LANGUAGES)
def test_one_function_is_cut_out_of_a_long_file_with_its_line_numbers(guard, repo, name):
    opening, template, closing = LANGUAGES[name]
    names = ["applyDiscount" if n == 37 else f"step{n}" for n in range(80)]
    functions = [template.replace("NAME", its).replace("NUMBER", str(n)) for n, its in enumerate(names)]
    text = opening + "\n".join(functions) + closing
    [part] = guard.pack_context("applyDiscount is off", write(repo, {name: text}), max_tokens=60)["compressed_context"]
    start = text[: text.index(functions[37])].count("\n") + 1
    assert part["form"] == "excerpts"
    assert f"@@ lines {start}-" in part["text"]
    assert functions[37] in part["text"]


def test_any_other_language_is_cut_into_windows(guard, repo):
    lines = ["apply_discount(basket)" if n == 420 else f"puts {n}" for n in range(1, 900)]
    run = guard.pack_context("apply_discount", write(repo, {"till.lua": "\n".join(lines)}), max_tokens=300)
    [[start, end]] = run["compressed_context"][0]["lines"]
    assert start <= 420 <= end
    assert "\n".join(lines[start - 1 : end]) in prompt(run)


def test_a_file_comes_whole_as_functions_or_as_an_outline_as_the_budget_shrinks(guard, repo):
    body = "".join(f"    total += order.lines[{n}].price\n" for n in range(40))
    text = f"{filler('ship', 20)}def refund_order(order):\n{body}"
    write(repo, {"orders.py": text})
    runs = [guard.pack_context("refund_order", repo, max_tokens=budget) for budget in (5000, 600, 150, 90)]
    assert [run["compressed_context"][0]["form"] for run in runs] == ["whole", "excerpts", "excerpts", "outline"]
    assert prompt(runs[0]) == f"==> orders.py <==\n{text}"
    assert all("101: def refund_order(order):" in prompt(run) for run in runs[2:])
    assert [run["quality_risk"]["level"] for run in runs] == ["low", "low", "high", "high"]
    assert "orders.py" in runs[2]["quality_risk"]["reason"]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(budget=st.integers(1, 3000), task=st.sampled_from([TASK, "sorted rows", "会計 🧾", "zzz"]))
def test_the_count_is_of_the_final_text_and_never_over(guard, repo, count_tokens, budget, task):
    if not repo.exists():
        write(repo, SHOP | {"shop/会計.py": "# 会計 🧾 <|endoftext|>\n" * 30})
    run = guard.pack_context(task, repo, max_tokens=budget)
    assert count_tokens(prompt(run)) == run["budget"]["estimated_input_tokens"] <= budget
    assert run["files_included"] == [part["path"] for part in run["compressed_context"]]


@pytest.mark.parametrize(
    ("task", "first"),
    [
        (TASK, "shop/orders.py"),
        ("Fix the failing test of refund_order with an expired coupon", "tests/test_orders.py"),
        ("Update the docs on refunds with an expired coupon", "docs/refunds.md"),
        ("Something is wrong with the weather", "shop/weather.py"),
        ("sendReceipt is slow", "shop/mail.py"),
        (r"Look at C:\work\shop\money.py", "shop/money.py"),
    ],
)
def test_the_best_file_comes_first(guard, shop, task, first):
    assert guard.pack_context(task, shop)["files_included"][0] == first


def test_unrelated_files_are_left_out_even_with_room_to_spare(guard, shop):
    run = guard.pack_context(TASK, shop)
    assert REFUND in prompt(run)
    assert "shop/weather.py" not in run["files_included"]


def test_a_traceback_leads_to_its_innermost_frame(guard, repo):
    write(repo, {f"app/{name}/core.py": filler("step", 60) for name in "abc"})
    task = """It crashes.
Traceback (most recent call last):
  File "/srv/app/a/core.py", line 12, in step_2
  File "/srv/app/c/core.py", line 202, in step_40
TypeError"""
    first = guard.pack_context(task, repo, max_tokens=120)["compressed_context"][0]
    assert first["path"] == "app/c/core.py"
    assert any(start <= 202 <= end for start, end in first["lines"])


@pytest.mark.parametrize("language", IMPORTS)
def test_what_the_best_file_imports_outranks_its_twin(guard, repo, language):
    entry, statement, imported = IMPORTS[language]
    twin = imported.replace("zeta", "beta").replace("Zeta", "Beta")
    write(repo, {entry: f"{statement}// checkout basket\n", imported: "// basket\n", twin: "// basket\n"})
    assert guard.pack_context("checkout basket", repo)["files_included"][:2] == [entry, imported]


@pytest.mark.parametrize("latest", ["a.py", "b.py"])
def test_of_two_equal_files_the_one_committed_last_comes_first(guard, repo, latest):
    commit(repo, {"a.py": "basket = 1\n", "b.py": "basket = 1\n"})
    commit(repo, {latest: "basket = 2\n"})
    assert guard.pack_context("basket", repo)["files_included"][0] == latest


def test_a_catalog_is_found_by_its_source_strings_and_packed_with_its_translations(guard, shop):
    entry = 'msgid "Empty basket"\nmsgstr ""\n"Leerer Warenkorb"\n'
    assert entry in prompt(guard.pack_context("Reword empty basket", write(shop, {"locale/de.po": entry})))


def test_a_task_that_matches_nothing_says_so(guard, shop):
    run = guard.pack_context("xylophone", shop)
    assert run["files_included"][0] == "shop/money.py"
    assert run["quality_risk"]["level"] == "high"
    assert "Nothing matches" in run["quality_risk"]["reason"]


def test_an_empty_folder_gives_an_empty_pack(guard, repo):
    repo.mkdir()
    run = guard.pack_context(TASK, repo)
    assert (run["files_included"], run["quality_risk"]["level"]) == ([], "high")

"""What a task names is whole in the pack, or the risk says why it is not."""

import json

import pytest

from contextengine.retrieval.files.chunking import chunk
from tests.repositories.samples import SHOP, prompt, write

# A file, what the task calls a function, and the file's text around the function, which is between « and ».
PARSED = [
    ("a.c", "settle", "«API_EXPORT const char *\nsettle(int n)\n{\nBODY}»\n"),
    ("a.c", "settle", "«int settle(n)\n  int n;\n{\nBODY}»\n"),
    ("a.c", "settle", "«int settle(int n) {\n#if A\n  if (a) {\n#else\n  if (b) {\n#endif\nBODY  }\n}»\n"),
    ("a.c", "settle", "«PHP_FUNCTION(settle)\n{\nBODY}»\n"),
    ("a.h", "Till.settle", "class API Till : public Base {\n public:\n«  int settle() LOCKED(mu) {\nBODY  }»\n};\n"),
    ("a.cpp", "Till.settle", "namespace a::b {\n«template <class T>\nT& Till<T>::settle(int n) const {\nBODY}»\n}\n"),
    ("a.cpp", "Till.~Till", "«Till::~Till() {\nBODY}»\n"),
    ("a.cpp", "Till.operator==", "«bool Till::operator==(Till other) {\nBODY}»\n"),
    ("a.cs", "Till.Settle", "namespace A;\nclass Till {\n«  [Pure]\n  async Task<T> Settle<T>(T n) {\nBODY  }»\n}\n"),
    ("a.cs", "Till.Total", "struct Till {\n«  int Total {\n    get {\nBODY    }\n  }»\n}\n"),
    ("a.kt", "List.settle", "«suspend fun <T> List<T>.settle(n: Int) {\nBODY}»\n"),
    ("a.kt", "Till.it settles", "class Till {\n  companion object {\n«    fun `it settles`() {\nBODY    }»\n  }\n}\n"),
    ("a.swift", "Till.settle", "extension Till {\n«  @objc func settle(_ n: Int) throws -> Int {\nBODY  }»\n}\n"),
    ("a.swift", "Till.init", "struct Till {\n«  init?(n: Int) {\nBODY  }»\n}\n"),
    ("a.rb", "Shop.Till.settle!", "module Shop\n  class Till\n«    def self.settle!(n)\nBODY    end»\n  end\nend\n"),
    ("a.rb", "Till.settled?", "class Till\n  class << self\n«    private def settled?\nBODY    end»\n  end\nend\n"),
    ("a.rb", "Till.settle", "class Till\n«  define_method(:settle) do\nBODY  end»\nend\n"),
    ("a.php", "Till.settle", "<?php\nnamespace A;\ntrait Till {\n«  function &settle($n)\n  {\nBODY  }»\n}\n"),
]
LAID_OUT = [
    ("a.lua", "«local function settle(n)\nBODYend»\n"),
    ("a.scala", "object Till {\n«  def settle(n: Int): Int = {\nBODY  }»\n}\n"),
    ("a.dart", "class Till {\n«  Future<int> settle(int n) async {\nBODY  }»\n}\n"),
    ("a.ex", "defmodule Till do\n«  defp settle(n) do\nBODY  rescue\n    _ -> 0\n  end»\nend\n"),
    ("a.hs", "«settle :: Int -> Int\nsettle 0 = 0\nsettle n = do\nBODY»\n"),
    ("a.sh", "«settle() {\n  cat <<END\nflush left\nEND\nBODY}»\n"),
    ("a.f90", "«subroutine settle(n)\nn = 1\nBODYend subroutine»\n"),
    ("a.r", "«settle <- function(n) {\nBODY}»\n"),
    ("broken.java", "class {{ ( \n«  int settle(int n) {\n    ] ) class\nBODY  }»\n"),
    ("nested.py", "def outer():\nBODYBODYBODYBODYBODYBODYBODYBODY«    def settle(n):\nBODY»\n"),
]
# Functions that share more words with the task than most of the named one does.
RIVALS = {f"rival{n}.py": f"def wrong_total_{n}():\n" + "    wrong(total, settle)\n" * 40 for n in range(12)}


def body(lines):
    return "".join(f"        step({n});\n" for n in range(lines))


def sample(template, lines):
    """The file and the function."""
    text = template.replace("BODY", body(lines))
    return text.replace("«", "").replace("»", "") + "\n", text[text.index("«") + 1 : text.index("»")]


@pytest.mark.parametrize(("path", "name", "template"), PARSED)
def test_a_function_is_known_by_its_name_in_each_form(guard, repo, path, name, template):
    text, function = sample(template, 130)
    write(repo, RIVALS | {path: text + "\n" * 3 + "rest();\n" * 300})
    scope, _, last = name.rpartition(".")
    task = f"`{last}` in {scope or 'it'} gives the wrong total"
    run = guard.pack_context(task, repo, max_tokens=1200)
    assert function in prompt(run)
    assert run["quality_risk"]["level"] != "high"
    first = text[: text.index(function)].count("\n") + 1
    [part] = [part for part in run["compressed_context"] if part["path"] == path]
    assert any(start <= first and first + function.count("\n") <= end for start, end in part["lines"])
    assert name in [piece.name for piece in chunk(path, text) if piece.function_end]
    risk = guard.pack_context(task, repo, max_tokens=400)["quality_risk"]
    assert risk["level"] == "high"
    assert f"`{last}` ({path}:" in risk["reason"]
    assert f"-{first + function.count(chr(10))}) is not whole" in risk["reason"]


@pytest.mark.parametrize(("path", "template"), LAID_OUT)
def test_a_function_is_whole_without_a_grammar_or_the_risk_says_so(guard, repo, path, template):
    text, function = sample(template, 170)
    write(repo, RIVALS | {path: text})
    assert function in prompt(guard.pack_context("settle() gives the wrong total", repo, max_tokens=1600))
    risk = guard.pack_context("settle() gives the wrong total", repo, max_tokens=500)["quality_risk"]
    assert risk["level"] == "high"
    assert f"`settle` ({path}:" in risk["reason"]


IN_RUBY = "class Till\n«  def NAME(n)\nBODY  end»\nend\n"
IN_PYTHON = "class Till:\n«    def NAME(self):\nBODY»\n"
WRITTEN = [
    *(("a.rb", name, IN_RUBY.replace("NAME", name.partition("#")[2])) for name in ("#settle", "Till#[]", "Till#<=>")),
    ("a.rb", "Till.new", IN_RUBY.replace("NAME", "initialize")),
    *(("a.py", name, IN_PYTHON.replace("NAME", "settle")) for name in ("a.py:settle", "'settle'", "**settle**")),
    *(
        ("a.py", name, IN_PYTHON.replace("NAME", "settle_up"))
        for name in (
            "settle_up/pay_out",
            "@settle_up",
            "the settle_up-function",
            "修复settle_up函数",
            ":\n  - settle_up",
        )
    ),
    ("a.py", "`get合计`", IN_PYTHON.replace("NAME", "get合计")),
    ("a.py", "Till.json", IN_PYTHON.replace("NAME", "json")),
    ("a.py", "the Till constructor", IN_PYTHON.replace("NAME", "__init__")),
    ("a.cs", "the constructor of Till", "class Till {\n«  public Till() {\nBODY  }»\n}\n"),
    *(
        ("a.php", name, "<?php\nclass Till {\n«  function settle($n) {\nBODY  }»\n}\n")
        for name in ("\\App\\Till::settle", "Till@settle")
    ),
    ("a.cpp", "::settle", "«void settle(int n) {\nBODY}»\n"),
    ("a.kt", "till?.settle", "class Till {\n«  fun settle() {\nBODY  }»\n}\n"),
    ("a.go", "(*Till).Settle", "package a\n«func (t *Till) Settle() {\nBODY}»\n"),
    ("a.js", "$settle", "«function $settle() {\nBODY}»\n"),
    ("a.js", "Till.#settle", "class Till {\n«  #settle() {\nBODY  }»\n}\n"),
    ("a.js", "settleUp", "«const settleUp = useCallback(async () => {\nBODY}, [])»\n"),
    ("a.tsx", "TillView", "«const TillView: FC<A> = memo(forwardRef<A, B>(\n  (props, ref) => {\nBODY  }\n))»\n"),
    ("a.html", "settleUp", "<script>\n«function settleUp(a) {\nBODY}»\n</script>\n"),
    (
        "a.m",
        "-[Till settleUp:with:]",
        "@implementation Till\n«- (void)settleUp:(int)a\n  with:(int)b {\nBODY}»\n@end\n",
    ),
    ("a.lua", "M:settle", "«function M:settle(a)\nBODYend»\n"),
    ("a.lua", "M.is", "«function M.is(a)\nBODYend»\n"),
    ("a.ex", "Till.settle/2", "defmodule Till do\n«  def settle(a, b) do\nBODY  end»\nend\n"),
    ("a.ex", "settled?", "defmodule Till do\n«  def settled?(a) do\nBODY  end»\nend\n"),
    ("a.clj", "settle-up", "«(defn settle-up [a]\nBODY  )»\n"),
]


@pytest.mark.parametrize(("path", "name", "template"), WRITTEN, ids=[name for _, name, _ in WRITTEN])
def test_a_function_is_named_as_its_language_writes_it(guard, repo, path, name, template):
    text, function = sample(template, 700)
    write(repo, RIVALS | {path: text + "\n\n" + "rest();\n" * 600})
    task = f"The wrong total comes from {name} on empty input"
    run = guard.pack_context(task, repo, max_tokens=5200)
    assert function in prompt(run)
    assert run["quality_risk"]["level"] != "high"
    risk = guard.pack_context(task, repo, max_tokens=1500)["quality_risk"]
    assert risk["level"] == "high"
    assert "is not whole in the pack" in risk["reason"]


def test_overloads_named_in_passing_count_as_one_function(guard, repo):
    overloads = "".join(f"  void SettleUp({kind} n) {{\n{body(60)}  }}\n" for kind in ("int", "long", "char", "byte"))
    write(repo, RIVALS | {"Till.cs": f"class Till {{\n{overloads}}}\n"})
    task = "The total is wrong\n" + "It is the wrong total. " * 20 + "See SettleUp()."
    assert (
        "not whole in the pack: `SettleUp`" in guard.pack_context(task, repo, max_tokens=900)["quality_risk"]["reason"]
    )


def test_a_function_whose_end_cannot_be_told_is_not_called_whole(guard, repo):
    write(repo, {"a.fs": ": settle_up\n" + "dup drop\n" * 900 + ";\n"})
    risk = guard.pack_context("Fix settle_up", repo, max_tokens=400)["quality_risk"]
    assert risk["level"] == "medium"
    assert "`settle_up` may not be whole: there is no grammar for a.fs" in risk["reason"]


def test_a_function_of_many_chunks_is_whole_even_when_named_by_a_plain_word(guard, repo):
    function = f"def settle(n):\n{body(800)}"
    assert function in prompt(
        guard.pack_context("Fix settle", write(repo, RIVALS | {"a.py": function}), max_tokens=5500)
    )


def test_a_plain_word_is_a_name_before_its_file(guard, repo):
    function = f"def settle(n):\n{body(100)}"
    write(repo, {"till.py": f"{function}\n\ndef fix_till(till):\n    settle(till.fix)\n"})
    risk = guard.pack_context("Fix settle in till.py", repo, max_tokens=200)["quality_risk"]
    assert "`settle` (till.py:1-101) is not whole" in risk["reason"]


def test_a_better_match_that_does_not_fit_beside_the_named_function_is_a_lesser_gap(guard, repo):
    function = "def pay_out(n):\n    return n\n"
    write(repo, {"a.py": function, "wrong_total.py": "def wrong_total():\n" + "    wrong(total, pay_out)\n" * 200})
    run = guard.pack_context("pay_out gives the wrong total", repo, max_tokens=200)
    assert function in prompt(run)
    assert run["quality_risk"]["level"] == "medium"


def test_every_overload_is_packed_and_a_class_picks_among_namesakes(guard, repo):
    overloads = [f"  void Settle({kind} n) {{\n{body(60)}  }}\n" for kind in ("int", "long")]
    write(repo, RIVALS | {f"{name}.cs": f"class {name} {{\n{''.join(overloads)}}}\n" for name in ("Bank", "Till")})
    run = guard.pack_context("Till.Settle gives the wrong total", repo, max_tokens=1000, top_files=1)
    assert run["files_included"] == ["Till.cs"]
    assert "".join(overloads) in prompt(run)
    risk = guard.pack_context("Settle() is off", repo, max_tokens=1000)["quality_risk"]
    assert "2 of the 4 definitions of `Settle` are not whole" in risk["reason"]


LEDGER = "def post_entry(n):\n    return n\n"
SKIPPED = {
    "too large": ("src/ledger.py", LEDGER + "x = 1\n" * 200_000),
    "binary": ("src/ledger.py", LEDGER + "\0"),
    "minified": ("src/ledger.js", "function post_entry(n){return n};" * 200),
    "generated": ("src/ledger.py", f"# Generated by a tool. Do not edit.\n{LEDGER}"),
    "ignored": ("out/deep/ledger.py", LEDGER),
    "not UTF-8": ("src/ledger.py", f"# caf\xe9\n{LEDGER}".encode("latin-1")),
    "not UTF-8;": ("src/ledger.py", LEDGER.encode("utf-16")),
}


@pytest.mark.parametrize("cause", SKIPPED)
def test_a_skipped_file_is_named_with_the_cause(guard, shop, cause):
    path, content = SKIPPED[cause]
    write(shop, {path: content, ".gitignore": "out/\n", "shop/books.py": "post_entry(1)\n"})
    for named in (path, path.rpartition("/")[2], "post_entry", str(shop / path)):
        run = guard.pack_context(f"Fix the order total in {named}.", shop)
        assert run["quality_risk"]["level"] == "high"
        assert f"was skipped: it is {cause}" in run["quality_risk"]["reason"]
        assert [skipped["path"] for skipped in run["files_skipped"]] == [path]
        assert path not in run["files_included"]
    assert guard.pack_context("send_receipt is late", shop)["quality_risk"]["level"] == "low"


def test_a_secret_file_is_named_but_never_searched(guard, shop):
    write(shop, {".env": "MAIL_RELAY=1\n"})
    assert "holds secrets" in guard.pack_context("send_receipt ignores .env", shop)["quality_risk"]["reason"]
    assert ".env" not in guard.pack_context("send_receipt ignores MAIL_RELAY", shop)["quality_risk"]["reason"]


def test_a_file_that_is_not_utf8_is_named_when_its_words_match(guard, shop):
    run = guard.pack_context("the menu prices", write(shop, {"a.py": "menu_prices = 'caf\xe9'\n".encode("latin-1")}))
    assert run["quality_risk"]["level"] == "high"
    assert "a.py matches the task and was skipped: it is not UTF-8" in run["quality_risk"]["reason"]
    assert "menu_prices" not in prompt(run)


def test_a_file_that_only_shares_words_with_a_whole_function_is_a_lesser_gap(guard, repo):
    other = "// caf\xe9\nvoid SettleUp() {\n  settle(up);\n}\n".encode("latin-1")
    write(repo, {"a.cs": "class A {\n  void settleUp() {\n  }\n}\n", "a.cpp": other})
    risk = guard.pack_context("Fix settleUp", repo)["quality_risk"]
    assert risk["level"] == "medium"
    assert "a.cpp matches the task and was skipped: it is not UTF-8" in risk["reason"]


def test_a_traceback_through_a_dependency_is_a_lesser_gap(guard, shop):
    write(shop, {".venv/lib/smtp.py": "send = 1\n"})
    task = f'send_receipt fails\nTraceback:\n  File "{shop}/.venv/lib/smtp.py", line 1, in send'
    assert guard.pack_context(task, shop)["quality_risk"]["level"] == "medium"
    assert guard.pack_context("The receipt fails in .venv/lib/smtp.py", shop)["quality_risk"]["level"] == "high"


@pytest.mark.parametrize(
    "path", ["app/[id]/page.tsx", "app/(shop)/page.tsx", "My App/page.tsx", "app/old page.tsx", "c++/page.tsx"]
)
def test_a_path_may_have_spaces_and_brackets(guard, repo, path):
    write(repo, {"app/page.tsx": "page(app)\n", "app/new/page.tsx": "page(app)\n", path: "show()\n"})
    run = guard.pack_context(f"Tidy {path}", repo)
    assert run["files_included"][0] == path
    assert run["quality_risk"]["level"] != "high"


@pytest.mark.parametrize("path", ["shop/mail.py", "shop/邮件/mail.py", "shop/邮件.py"])
def test_a_path_is_found_among_words_with_no_spaces(guard, shop, path):
    run = guard.pack_context(f"请修复{path}中的错误", write(shop, {path: "\0"}))
    assert run["files_skipped"] == [{"path": path, "reason": "binary"}]
    assert "Not found" not in run["quality_risk"]["reason"]


def test_an_empty_file_is_not_missed(guard, shop):
    run = guard.pack_context("Import send_receipt in shop/__init__.py", write(shop, {"shop/__init__.py": ""}))
    assert (run["quality_risk"]["level"], run["files_skipped"]) == ("low", [])


@pytest.mark.parametrize(
    ("named", "missed"),
    [
        ("Coupon::cancel", "cancel"),
        ("Coupon#cancel", "cancel"),
        ("the class Basket", "Basket"),
        ("Basket#send_receipt", "Basket"),
    ],
)
def test_a_class_or_its_member_can_be_missed(guard, shop, named, missed):
    risk = guard.pack_context(f"Fix the receipt in {named}", shop)["quality_risk"]
    assert risk["level"] == "high"
    assert f"Not found in the repository: `{missed}`" in risk["reason"]


@pytest.mark.parametrize(
    ("task", "files"),
    [("Fix void_it()", {"a.py": "void_it(1)\n"}), ("Fix void_it", {"CHANGELOG.md": "Removed void_it.\n"})],
)
def test_a_function_that_is_only_called_or_written_about_is_not_taken_for_packed(guard, shop, task, files):
    risk = guard.pack_context(task, write(shop, files))["quality_risk"]
    assert risk["level"] == "medium"
    assert "No definition was found of `void_it`" in risk["reason"]


@pytest.mark.parametrize(
    "ending", ["fails with FastAPI and NumPy", "should return `null` or `undefined`", "fails on x86_64"]
)
def test_a_product_or_a_value_that_is_nowhere_is_a_lesser_gap(guard, shop, ending):
    assert guard.pack_context(f"send_receipt {ending}", shop)["quality_risk"]["level"] == "medium"


@pytest.mark.parametrize("name", ["cancel_order", "cancelOrder", "CancelOrder", "shop/basket.py", "lib/mail.py"])
def test_what_is_nowhere_is_said_to_be(guard, shop, name):
    risk = guard.pack_context(f"Fix the receipt in {name}", shop)["quality_risk"]
    assert risk["level"] == "high"
    assert f"Not found in the repository: `{name}`" in risk["reason"]


@pytest.mark.parametrize(
    "task",
    [
        "Add a function cancel_order beside send_receipt",
        "Add support for gift_cards to send_receipt",
        "Rename send_receipt to mail_receipt",
        "send_receipt needs a retry_count parameter",
        "Give send_receipt a dry_run flag",
        "send_receipt should be O(n) in Vue.js/Next.js, says @john_doe on the branch fix/late_mail",
        "Create shop/basket.py and call send_receipt from it",
        "send_receipt raises UnicodeDecodeError on macOS, e.g. under Node.js or GitHub; see https://a.example/b_c.py",
        "send_receipt fails:\n```\nmy_order = load_it('mine.py')\n```",
    ],
)
def test_what_is_new_or_not_the_repositorys_own_raises_no_alarm(guard, repo, task):
    assert guard.pack_context(task, write(repo, SHOP))["quality_risk"]["level"] == "low"


def notebook(*sources):
    plot = {"output_type": "display_data", "data": {"image/png": "iVBORw0K" * 200_000, "text/plain": ["<Figure>"]}}
    cells = [{"cell_type": "code", "source": source.splitlines(True), "outputs": [plot]} for source in sources]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "Sales\nby month"}, *cells], "nbformat": 4})


def test_a_notebook_is_read_and_cited_by_cell_without_its_outputs(guard, repo):
    function = "def plot_sales(token):\n    return draw(token=token)"
    write(repo, {"a.ipynb": notebook("%time load()\n" * 200, "", f"import math\n\n{function}")})
    [part] = guard.pack_context("plot_sales", repo, max_tokens=45)["compressed_context"]
    assert part["text"] == f"==> a.ipynb (excerpts) <==\n@@ cell 4 lines 3-4 in plot_sales\n{function}\n"
    assert (part["cells"], part["lines"]) == ([4], [])
    whole = prompt(guard.pack_context("plot_sales", repo))
    assert whole.startswith("==> a.ipynb <==\n# %% cell 1 (text)\n# Sales\n# by month\n# %% cell 2\n%time load()\n")
    assert "Figure" not in whole


@pytest.mark.parametrize("content", ['{"cells": [', "[]", '{"cells": [1]}', '{"cells": [{"source": [1]}]}'])
def test_a_damaged_notebook_is_named(guard, shop, content):
    run = guard.pack_context("Fix a.ipynb", write(shop, {"a.ipynb": content}))
    assert run["files_skipped"] == [{"path": "a.ipynb", "reason": "not a valid notebook"}]


def test_a_definition_with_no_grammar_is_found_behind_many_callers(guard, repo):
    text, function = sample("«function settle(n)\nBODYend»\n", 120)
    callers = {f"settle{n}.py": "def pay():\n" + "    settle(1)\n" * 30 for n in range(40)}
    write(repo, callers | {"settle.py": "def settle(n):\n    return n\n", "a.lua": text})
    assert function in prompt(guard.pack_context("Fix settle()", repo, max_tokens=3000))

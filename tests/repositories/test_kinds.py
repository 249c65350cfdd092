"""How a file's kind bears on its rank: built copies, tests and build files."""

import pytest

from tests.repositories.samples import write

TASK = "applyDiscount rounds the basket wrongly"
SOURCE = "export function applyDiscount(basket: Basket): number {\n  return basket.sum * 0.9\n}\n"
MODULE = "export function applyDiscount(basket) {\n  return basket.sum * 0.9\n}\n"
# A compiler repeats each exported name, so by its words the copy is the better match.
COMMONJS = (
    "exports.applyDiscount = applyDiscount\nfunction _interop(it) {\n  return it\n}\n"
    "function applyDiscount(basket) {\n  return basket.sum * 0.9\n}\n"
)
STUB = "/** applyDiscount rounds the basket. */\nexport declare function applyDiscount(basket: Basket): number\n"
BUILT = {"lib/commonjs/till.js": COMMONJS, "lib/module/till.js": MODULE, "lib/typescript/till.d.ts": STUB}


def functions(*names):
    return "".join(f"function {name}(basket) {{\n  return basket\n}}\n" for name in names)


def packed(guard, repo, files, task=TASK):
    return guard.pack_context(task, write(repo, files))["files_included"]


@pytest.mark.parametrize(
    ("source", "copies"),
    [
        ("src/till.ts", BUILT),
        ("src/till.ts", {"lib/till.js": COMMONJS, "lib/till.d.ts": STUB, "es/till.js": MODULE}),
        ("src/till.ts", {"dist/index.js": COMMONJS, "dist-es/till.js": MODULE, "out/till.js": COMMONJS}),
        ("src/till.ts", {"src/till.js": COMMONJS, "src/till.d.ts": STUB}),
        ("lib/till.js", {"dist/shop.cjs": COMMONJS, "build/till.js": COMMONJS}),
        ("packages/shop/src/till.ts", {f"packages/shop/{path}": text for path, text in BUILT.items()}),
        ("dist/esm/till.js", {"dist/cjs/till.js": COMMONJS, "dist/types/till.d.ts": STUB}),
    ],
)
def test_a_source_is_packed_without_its_built_copies(guard, repo, source, copies):
    assert packed(guard, repo, copies | {source: SOURCE if source.endswith(".ts") else MODULE}) == [source]


def test_a_python_build_folder_is_a_copy_too(guard, repo):
    text = "def apply_discount(basket):\n    return basket\n"
    assert packed(guard, repo, {"build/lib/shop/till.py": text, "shop/till.py": text}) == ["shop/till.py"]


def test_a_bundle_that_is_mostly_its_dependencies_is_a_copy(guard, repo):
    own = functions("applyDiscount", "emptyBasket", "printReceipt")
    bundle = f"(function () {{\n{own}{functions(*(f'helper{n}' for n in range(20)))}}})()\n"
    assert packed(guard, repo, {"src/till.js": own, "dist/shop.umd.js": bundle}) == ["src/till.js"]


def test_a_bundle_with_a_few_words_of_the_bundlers_is_a_copy(guard, repo):
    sources = {f"src/{name}.js": functions(name) for name in ("applyDiscount", "emptyBasket", "printReceipt")}
    bundle = "var runtime = polyfill\n" + "".join(sources.values())
    assert "es/shop.js" not in packed(guard, repo, sources | {"es/shop.js": bundle})


def test_a_copy_stays_one_when_source_imports_it(guard, repo):
    files = {"src/till.ts": SOURCE, "dist/till.js": COMMONJS, "bin/shop.js": "require('../dist/till')\n"}
    assert packed(guard, repo, files) == ["src/till.ts"]


@pytest.mark.parametrize(
    ("real", "beside"),
    [
        ("lib/till.js", {"src/weather.js": functions("forecast")}),
        ("lib/module/till.js", {"lib/weather.js": functions("forecast")}),
        ("dist/till.js", {"index.js": "// The basket\n"}),
        ("dist/till.js", {"src/till.cc": "int applyDiscount(int sum) {\n  return sum;\n}\n"}),
        ("lib/till.js", {"src/till.js": functions("pay")}),
        ("src/build/till.js", {"src/till.js": "export * from './build/till'\n"}),
    ],
)
def test_code_in_such_a_folder_is_source_if_it_repeats_nothing(guard, repo, real, beside):
    files = {real: MODULE + functions("pay", "refund"), "README.md": "applyDiscount rounds the basket.\n"}
    assert packed(guard, repo, files | beside)[0] == real


@pytest.mark.parametrize(
    ("real", "variant"),
    [
        ("lib/node/store.js", "lib/browser/store.js"),
        ("lib/node/store.js", "lib/store.js"),
        ("lib/types/string.js", "lib/base.js"),
        ("lib/store.ts", "src/store.ts"),
        ("es/store.js", "en/store.js"),
        ("build/store.php", "run/store.php"),
        ("dist/store.php", "local/store.php"),
        ("app/store.js", "app/store.ts"),
    ],
)
def test_a_variant_with_the_same_names_and_its_own_words_is_no_copy(guard, repo, real, variant):
    text = "<?php\n" * real.endswith(".php") + functions("readToken", "writeToken")
    files = {real: text.replace("return", "keychain(vault, unlock, prompt, retry); return"), variant: text}
    assert packed(guard, repo, files, "The keychain is slow") == [real]


def test_a_file_that_a_compiler_signed_is_a_copy_whatever_it_added(guard, repo):
    added = "Object.defineProperty(exports, '__esModule', { value: true })\nvar extend = Object.assign || shim\n"
    assert packed(guard, repo, {"src/till.ts": SOURCE, "lib/till.js": added + COMMONJS}) == ["src/till.ts"]


def test_what_was_written_by_hand_in_a_built_folder_is_still_found(guard, repo):
    files = {"src/till.ts": SOURCE, "lib/till.js": COMMONJS, "lib/weather.js": functions("forecast")}
    files |= {"build/till.js": COMMONJS, "build/Dockerfile": "RUN forecast\n"}
    assert set(packed(guard, repo, files, "forecast")) == {"lib/weather.js", "build/Dockerfile"}


def test_a_stack_trace_through_a_copy_leads_to_its_source_first(guard, repo):
    task = "It crashes\nTypeError\n    at /srv/node_modules/shop/lib/commonjs/till.js:6:3"
    files = BUILT | {"src/till.ts": SOURCE, "src/legacy/old/till.ts": "// It crashes\n"}
    found = packed(guard, repo, files, task)
    assert found.index("src/till.ts") < found.index("lib/commonjs/till.js")
    assert "lib/module/till.js" not in found


def test_a_name_that_fits_a_source_and_its_copies_means_the_source(guard, repo):
    assert packed(guard, repo, BUILT | {"src/till.js": MODULE}, "Tidy till.js") == ["src/till.js"]


def test_a_file_named_in_the_first_line_comes_before_a_better_match(guard, repo):
    files = {"a.py": "def refund(order, coupon):\n    return order\n", "b.py": "size = 1\n"}
    assert packed(guard, repo, files, "Refund an order with a coupon, in b.py")[0] == "b.py"


TESTS = [
    *("src/till_unittest.cc", "src/test-till.c", "unittests/till.cpp", "Shop.Tests/Till.cs", "Shop.UnitTests/Till.cs"),
    *("src/commonTest/kotlin/Till.kt", "src/IOTest.kt", "Tests/Shop/Till.swift", "ShopUITests/Till.swift"),
    *("spec/till.rb", "till_spec.rb", "src/Tests/Till.php", "till.phpt"),
]
BUILD_FILES = [
    *("meson.build", "configure.ac", "Makefile.am", "cmake/Shop.cmake", "conanfile.txt", "Shop/Shop.csproj"),
    *("Directory.Build.props", "settings.gradle.kts", "Package.swift", "Shop.podspec", "Gemfile", "shop.gemspec"),
    *("Rakefile", "composer.json", "phpunit.xml.dist"),
]
SOURCES = ["src/Contest.kt", "Sources/Contests/Latest.swift", "src/OpenApiSpec.kt", "lib/attest.rb", "src/Package.cs"]


@pytest.mark.parametrize(
    ("task", "kind"),
    [("Fix the failing test of basket", TESTS), ("Bump the basket dependency", BUILD_FILES), ("basket", SOURCES)],
)
def test_each_language_has_its_tests_and_build_files_known(guard, repo, task, kind):
    found = packed(guard, repo, dict.fromkeys([*TESTS, *BUILD_FILES, *SOURCES], "basket\n"), task)
    assert set(found[: len(kind)]) == set(kind)

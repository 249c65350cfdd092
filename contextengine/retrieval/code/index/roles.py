"""What a file is for, going by its path."""

import re
from enum import IntEnum
from posixpath import splitext

from contextengine.retrieval.files.syntax import language_of


class Role(IntEnum):
    SOURCE = 0
    TEST = 1
    DOC = 2
    BUILD = 3
    OTHER = 4
    """Data, translations, templates, examples, type stubs and other people's code."""
    COPY = 5
    """Built from another file of the repository. No path shows that by itself, so `copies.py` finds it."""


_OTHER_CODE = frozenset(
    {".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".cu", ".m", ".mm", ".cs", ".fs", ".kt", ".scala", ".groovy", ".clj"}
    | {".rb", ".php", ".swift", ".dart", ".ex", ".exs", ".erl", ".hs", ".ml", ".lua", ".pl", ".pm", ".r", ".jl"}
    | {".zig", ".nim", ".pyx", ".vue", ".svelte", ".astro", ".sh", ".bash", ".ps1", ".sql", ".proto", ".sol", ".tf"}
)
_TEST_NAME = re.compile(
    r"(?:^|/)(?:test_[^/]*|conftest\.py|spec_helper\.rb|test-[^/]*\.(?:c|cc|cpp|cxx))$"
    r"|[._-](?:tests?|spec|test-d|unittests?)\.\w+$|[a-z\d]Tests?\.\w+$|[A-Z]Tests?\.(?:java|kt|cs|swift|php)$|\.phpt$"
)
_TEST_FOLDER = re.compile(
    r"(?:^|[/_-])(?:(?:unit)?tests?|testing|testdata|testsuite|specs?|__tests__|__mocks__|e2e)(?:/|\.\w+$)"
    # Swift's and PHP's `Tests`, .NET's `Shop.Tests`, Xcode's `ShopUITests` and Gradle's `src/commonTest`
    r"|Tests/|(?:^|[/.])(?:Unit)?Test/|\.Specs/|(?:^|/)src/(?:[a-z]\w*Test|testFixtures)/"
)
_DOC = re.compile(
    r"(?i)(?:^|/)(?:docs?/|(?:readme|changelog|changes|authors|license)$)|\.docc/|\.(?:mdx?|rst|txt|adoc|rdoc)$"
)
_BUILD = re.compile(
    r"(?:^|/)(?:pyproject\.toml|setup\.(?:py|cfg)|tox\.ini|noxfile\.py|pytest\.ini|requirements[\w-]*\.txt|go\.mod"
    r"|package\.json|tsconfig\.json|Cargo\.toml|pom\.xml|gradle\.properties|gradlew(?:\.bat)?|libs\.versions\.toml"
    r"|CMakeLists\.txt|CMakePresets\.json|(?:GNUm|[Mm])akefile(?:\.(?:am|in))?|configure(?:\.ac)?|meson\.build"
    r"|meson_options\.txt|(?:BUILD|WORKSPACE|MODULE)\.bazel|BUILD|conanfile\.(?:py|txt)|vcpkg\.json"
    r"|Directory\.\w+\.(?:props|targets)|global\.json|(?i:nuget\.config)|Package(?:@swift-[\d.]+)?\.swift|Podfile"
    r"|Gemfile|Rakefile|extconf\.rb|composer\.json|phpunit\.xml(?:\.dist)?|[Jj]ustfile"
    r"|Dockerfile|\.gitlab-ci\.yml|\.pre-commit-config\.yaml|\.github/workflows/[^/]+)$"
    r"|\.(?:gradle(?:\.kts)?|cmake|mk|csproj|vcxproj|slnx?|nuspec|pbxproj|xcconfig|podspec|gemspec)$"
)
_EXTRAS = re.compile(
    r"^(?:[Ee]xamples?|[Ss]amples?|build)/"
    r"|(?:^|/)(?:dist|bench(?:es|marks?)|Benchmarks?|_?vendor|third[_-]?party|3rdparty|Pods)/"
)


def role_of(path: str) -> Role:
    if is_named_as_test(path) or _TEST_FOLDER.search(path):
        return Role.TEST
    if _BUILD.search(path):
        return Role.BUILD
    if _DOC.search(path):
        return Role.DOC
    return Role.SOURCE if is_code(path) and not (is_stub(path) or _EXTRAS.search(path)) else Role.OTHER


def is_code(path: str) -> bool:
    return bool(language_of(path)) or splitext(path)[1].lower() in _OTHER_CODE


def is_named_as_test(path: str) -> bool:
    return _TEST_NAME.search(path) is not None


def is_stub(path: str) -> bool:
    """It declares what another file implements."""
    return path.endswith((".pyi", ".d.ts", ".d.mts", ".d.cts", ".js.flow", ".rbs", ".rbi"))

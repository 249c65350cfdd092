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


_OTHER_CODE = frozenset(
    {".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".cu", ".m", ".mm", ".cs", ".fs", ".kt", ".scala", ".groovy", ".clj"}
    | {".rb", ".php", ".swift", ".dart", ".ex", ".exs", ".erl", ".hs", ".ml", ".lua", ".pl", ".pm", ".r", ".jl"}
    | {".zig", ".nim", ".pyx", ".vue", ".svelte", ".astro", ".sh", ".bash", ".ps1", ".sql", ".proto", ".sol", ".tf"}
)
_TEST_NAME = re.compile(r"(?:^|/)(?:test_[^/]*|conftest\.py)$|[._-](?:tests?|spec|test-d)\.\w+$|[a-z]Tests?\.\w+$")
_TEST_FOLDER = re.compile(r"(?:^|[/_-])(?:tests?|testing|testdata|specs?|__tests__|__mocks__|e2e)(?:/|\.\w+$)")
_DOC = re.compile(r"(?i)(?:^|/)(?:docs?/|(?:readme|changelog|changes|authors|license)$)|\.(?:mdx?|rst|txt|adoc)$")
_BUILD = re.compile(
    r"(?:^|/)(?:pyproject\.toml|setup\.(?:py|cfg)|tox\.ini|noxfile\.py|pytest\.ini|requirements[\w-]*\.txt|go\.mod"
    r"|package\.json|tsconfig\.json|Cargo\.toml|pom\.xml|build\.gradle(?:\.kts)?|CMakeLists\.txt|Makefile|[Jj]ustfile"
    r"|Dockerfile|\.gitlab-ci\.yml|\.pre-commit-config\.yaml|\.github/workflows/[^/]+)$"
)
_EXTRAS = re.compile(r"^(?:examples?|samples?|dist|build)/|(?:^|/)(?:bench(?:es|marks?)|_?vendor|third_party)/")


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
    return path.endswith((".pyi", ".d.ts", ".d.mts", ".d.cts"))


def subject_of(test: str) -> str:
    """`cache` for `test_cache.py`, `cache_test.go` and `cache.spec.ts`."""
    return re.sub(r"^tests?_|[_-](?:tests?|spec)$|Tests?$", "", test.rpartition("/")[2].partition(".")[0])

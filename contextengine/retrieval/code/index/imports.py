"""Which of a repository's files a file imports. Read from the text, so that no toolchain is needed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from posixpath import basename, dirname, join, normpath, splitext

from contextengine.retrieval.files.syntax import language_of

_PYTHON = re.compile(
    r"\n[ \t]*(?:from +(\.*)([\w.]*) +import +(\([^)]{0,4000}\)|[^\n#]+)|import +([\w., ]+)(?=[\n#;]|\Z))"
)
_SCRIPT = re.compile(r"""(?:from|import|require)[ (]{0,3}["']((?:\.|[@~]/)[^"'\n]{0,300})["']""")
_GO = re.compile(r"\nimport +(\([^)]{0,20000}\)|[^\n]+)")
_RUST = re.compile(r"\n[ \t]*(?:pub(?:\(\w+\))? +)?(?:mod +(\w+);|use +([\w:]+)(?:\{([^;]{0,4000}))?)")
_JAVA = re.compile(r"\nimport +(?:static +)?([\w.]+)")
_INCLUDE = re.compile(r"""\n[ \t]*#[ \t]*include *["<]([^">\n]{1,300}\.\w+)[">]""")
_RUBY = re.compile(r"""\n[ \t]*(?:require(_relative)?|autoload[ (]+:\w+,)[ (]+["']([\w./-]{1,300})["']""")
_PHP_USE = re.compile(r"\nuse +\\?([\w\\]+)(?:\{([^;}]{0,4000}))?")
_PHP_REQUIRE = re.compile(r"""\b(?:require|include)(?:_once)?[ (]+(?:__DIR__ *\. *)?["']/?([\w./-]{1,300})\.php["']""")
_STANDS_FOR_ITS_FOLDER = frozenset({"__init__", "index", "mod"})
_FAMILY = {"typescript": "javascript", "cpp": "c", "kotlin": "java"}


def imported_names(path: str, text: str) -> list[str]:
    """As paths, with no extension but in C and C++. One with a slash first is from the root; others may be anywhere.

    `a/b|a` means `a/b`, or else `a`: an import does not say where the module ends and the name inside it begins.
    """
    language, folder, text = language_of(path), dirname(path), f"\n{text}"
    names: Iterable[str] = ()
    if language == "python":
        names = _python(folder, text)
    elif language in ("javascript", "typescript"):
        names = (normpath(join("/", folder, name)) if name[0] == "." else name[2:] for name in _SCRIPT.findall(text))
        names = (splitext(name)[0] if language_of(name) else name for name in names)
    elif language == "go":
        packages = (
            name.split("/") for block in _GO.findall(text) for name in re.findall(r'"([^"\s]+/[^"\s]+)"', block)
        )
        names = ("|".join("/".join(parts[start:]) for start in range(1, len(parts))) for parts in packages)
    elif language == "rust":
        names = _rust(path, text)
    elif language in ("java", "kotlin"):
        names = (_or_shorter(name.strip(".").split("."), 1) for name in _JAVA.findall(text))
    elif language in ("c", "cpp"):
        names = (f"{normpath(join('/', folder, name))}|{name.lstrip('./')}" for name in _INCLUDE.findall(text))
    elif language == "ruby":
        required = ((relative, name.removesuffix(".rb")) for relative, name in _RUBY.findall(text))
        names = (normpath(join("/", folder, name)) if relative else name for relative, name in required)
    elif language == "php":
        names = _php(folder, text)
    return list(dict.fromkeys(names))


class Modules:
    """Finds files by the end of their path, as imports, tracebacks and people name them."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_last: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._packages: set[str] = set()
        for path in paths:
            module = _module(path)
            self._by_last[basename(module)].append((module, path))
            if basename(path) == "__init__.py":
                self._packages.add(module)

    def imported_by(self, path: str, names: Iterable[str]) -> list[str]:
        found = (file for name in names for file in self._first(name.split("|"), path))
        return [file for file in dict.fromkeys(found) if file != path]

    def _first(self, names: list[str], importer: str) -> list[str]:
        family = _family(importer)
        for name in names:
            name = dirname(name) if family == "javascript" and basename(name) == "index" else name
            ending = "/" + name.lstrip("/")
            files = [
                path
                for module, path in self._by_last.get(basename(name), ())
                if (module == name if name.startswith("/") else module.endswith(ending))
                # Python's `import json` is never the `json.py` inside some package.
                and (module == name or family != "python" or module.removesuffix(ending) not in self._packages)
                and _family(path) == family
            ]
            if family == "go" and files:
                return [file for file in files if not file.endswith("_test.go")]
            if files:
                return [min(files, key=lambda file: (dirname(file) != dirname(importer), len(file), file))]
        return []


def _module(path: str) -> str:
    family = _family(path)
    if family == "c":  # `#include` gives the extension, which tells a header from its source
        return f"/{path}"
    stem = splitext(path)[0].removesuffix(".d")
    whole_folder = family == "go" or (basename(stem) in _STANDS_FOR_ITS_FOLDER and family not in ("ruby", "php"))
    return "/" + (dirname(stem) if whole_folder else stem)


def _family(path: str) -> str | None:
    language = language_of(path)
    return _FAMILY.get(language or "", language)


def _or_shorter(parts: list[str], times: int) -> str:
    return "|".join("/".join(parts[: len(parts) - cut]) for cut in range(min(times + 1, len(parts))))


def _python(folder: str, text: str) -> Iterator[str]:
    for dots, module, members, plain in _PYTHON.findall(text):
        base = module.replace(".", "/")
        if dots:
            base = normpath(join("/", folder, "../" * (len(dots) - 1), base))
        for item in re.sub(r"#.*|[()\\]", "", members or plain).split(","):
            if words := item.split():
                yield words[0].replace(".", "/") if plain else f"{join(base, words[0])}|{base}"


def _rust(path: str, text: str) -> Iterator[str]:
    own = "/" + dirname(path) if basename(path) in ("lib.rs", "main.rs") else _module(path)
    crate = f"/{path}".rpartition("/src/")[0] + "/src"
    for declared, used, members in _RUST.findall(text):
        if declared:
            yield join(own, declared)
            continue
        first, *rest = used.rstrip(":").split("::")
        if base := {"crate": crate, "self": own, "super": dirname(own)}.get(first):
            for member in re.findall(r"(?:^|,)\s*(\w+)", members) or [""]:
                yield _or_shorter([base, *rest, *filter(None, [member])], 2)


def _php(folder: str, text: str) -> Iterator[str]:
    """A namespace's first parts often stand for a folder of another name, as `App` does for `src`."""
    for used, members in _PHP_USE.findall(text):
        for member in re.findall(r"(?:^|,)\s*([\w\\]+)", members) or [""]:
            parts = (used + member).split("\\")
            if len(parts) > 1:
                yield "|".join("/".join(parts[start:]) for start in range(min(len(parts), 3)))
    for name in _PHP_REQUIRE.findall(text):
        yield f"{normpath(join('/', folder, name))}|{name}"

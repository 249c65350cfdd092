"""Tells built copies from their source. A folder's name is only a hint: `lib` or `dist` may be all that there is."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from posixpath import basename, commonprefix, dirname
from typing import NamedTuple

import numpy as np

from contextengine.retrieval.code.index.repository import CHUNKS, PATH, POSTINGS, ROLE, TEXT, Index, Vocabulary
from contextengine.retrieval.code.index.roles import Role, is_code, is_named_as_test, is_stub
from contextengine.search.bm25 import Integers

_FORMAT = r"_?(?:f?esm?\d*|cjs|commonjs|umd)"
_INNER_FORMAT = rf"(?:{_FORMAT}|esnext|m?js|module|amd|node|browser|types|typings|typescript)"
_OUTPUT = re.compile(
    rf"(?:(?P<any>dist(?:[-_]{_INNER_FORMAT})?|build|out)|lib(?:[-_]{_FORMAT})?|{_FORMAT})/(?:{_INNER_FORMAT}/)?"
)
_OLD_FORMAT = re.compile(r"cjs|commonjs|umd|amd|esm?5")
_SOURCE_FOLDERS = ("src/", "source/")
_TYPED = (".ts", ".tsx", ".mts", ".cts")
_SCRIPTS = (*_TYPED, ".js", ".jsx", ".mjs", ".cjs", ".vue", ".svelte", ".coffee", ".flow")
_COMPILED = re.compile(r"\.(?:[cm]?js|jsx|d\.[cm]?ts)$")
_DISTINCT_NAME = 8  # characters, in one name or several; fewer are shared by chance
_FEWEST_BUNDLED = 3
_COMPILERS_MARKS = ("__esModule", "sourceMappingURL")
# The share of a file's words that its source may lack. With a few of its own it is kept, since it may be a variant.
_OWN_IN_BUILD, _OWN_IN_COPY = 0.2, 0.03
_EVERYWHERE = frozenset({"", "index", "main", "constructor"})

# Each says whether a script has it, since a binding in JavaScript repeats the names of the C or Java that it wraps.
_Names = set[tuple[bool, str]]


class _Folder(NamedTuple):
    """A folder at the top of a package that a build may have written, such as `lib/commonjs/`."""

    name: str
    for_any_output: bool
    """Otherwise only JavaScript's builds write there."""


def roles_in(index: Index) -> Integers:
    """Each file's role, given the files around it."""
    roles = index.files[:, ROLE].copy()
    roles[list(_compiled_in_place(index))] = Role.COPY
    for package, outside, folders in _packages(index, roles):
        _mark_folders(index, roles, package, outside, folders)
    # A file that source code imports is source too, even in a folder called `test` or `build`.
    importers, imported = index.edges.T
    used = (roles[importers] == Role.SOURCE) & ~np.isin(roles[imported], (Role.SOURCE, Role.COPY))
    for file in set(imported[used].tolist()):
        if not (is_named_as_test(index.paths[file]) or is_stub(index.paths[file])):
            roles[file] = Role.SOURCE
    return roles


def original_of(index: Index, roles: Integers, copy: int) -> int | None:
    """The source file of the same name whose folder is most like the copy's."""
    stem, folder = _stem(index.paths[copy]), dirname(index.paths[copy])

    def likeness(file: int) -> int:
        parts, others = folder.split("/"), dirname(index.paths[file]).split("/")
        return len(commonprefix([parts, others])) + len(commonprefix([parts[::-1], others[::-1]]))

    near = [file for file in _with(roles, Role.SOURCE) if stem in index.paths[file]]
    namesakes = [file for file in near if _stem(index.paths[file]) == stem]
    return max(namesakes, key=lambda file: (likeness(file), -len(index.paths[file])), default=None)


def _compiled_in_place(index: Index) -> Iterator[int]:
    """`a.js` and `a.d.ts`, beside `a.ts`."""
    typed = {path.rpartition(".")[0]: file for file, path in enumerate(index.paths) if path.endswith(_TYPED)}
    for file, path in enumerate(index.paths if typed else ()):
        if (ending := _COMPILED.search(path)) and (source := typed.get(path[: ending.start()])) is not None:
            names = _names(index, [file])
            repeats = not names or _mostly_in(names, _names(index, [source]))
            if repeats and (is_stub(path) or _own_shares(index, {file}, [source])[file] <= _OWN_IN_BUILD):
                yield file


def _packages(index: Index, roles: Integers) -> Iterator[tuple[str, list[int], dict[_Folder, list[int]]]]:
    """Each package that has such folders: its path, its files outside them, and the files of each.

    A package is the top folder, or one that has a build file or a source folder.
    """
    by_folder: dict[str, list[int]] = defaultdict(list)
    for file, path in enumerate(index.paths):
        by_folder[path[: path.rfind("/") + 1]].append(file)
    ordered = sorted(by_folder)
    packages = {""} | {index.paths[file].removesuffix(basename(index.paths[file])) for file in _with(roles, Role.BUILD)}
    for name in _SOURCE_FOLDERS:
        packages |= {path[:at] for path in ordered if (at := f"/{path}".find(f"/{name}")) >= 0}
    for package in sorted(packages, reverse=True):  # inner ones first, so that their copies do not pass for source
        outside: list[int] = []
        folders: dict[_Folder, list[int]] = defaultdict(list)
        for path in ordered[bisect_left(ordered, package) : bisect_left(ordered, package + "\U0010ffff")]:
            if not (found := _OUTPUT.match(path, len(package))):
                outside += by_folder[path]
                continue
            for file in by_folder[path]:
                written = found["any"] or index.paths[file].endswith(_SCRIPTS)
                (folders[_Folder(found[0], bool(found["any"]))] if written else outside).append(file)
        if folders:
            yield package, outside, folders


def _mark_folders(
    index: Index, roles: Integers, package: str, outside: list[int], folders: dict[_Folder, list[int]]
) -> None:
    """Takes a package's folders from the likeliest source on. One that repeats what came before it is built."""
    sources = [file for file in outside if roles[file] == Role.SOURCE]
    in_src = [file for file in outside if index.paths[file].startswith(_SOURCE_FOLDERS, len(package))]
    known, known_in_src = _names(index, sources), _names(index, _code(index, roles, in_src))
    for folder in sorted(folders, key=lambda folder: _likeliest_first(folder, _code(index, roles, folders[folder]))):
        files = folders[folder]
        code = _code(index, roles, files)
        names = _names(index, code or [file for file in files if is_stub(index.paths[file])])
        # What `lib` shares with a file outside `src` is as likely to have been bundled from `lib`.
        originals = known_in_src if folder.name == "lib/" else known
        by_chance = code and sum(len(name) for _, name in names & originals) < _DISTINCT_NAME
        repeats = _mostly_in(names, originals) and not by_chance
        suspect = repeats or (folder.name.startswith("dist") and _is_bundle(index, code, known))
        # Two platforms' variants have the same names too, so the words decide. A bundle has its dependencies' words.
        bundled = {file for file in code if folder.name.startswith("dist") and _COMPILED.search(index.paths[file])}
        own = dict.fromkeys(bundled, 0.0) | _own_shares(index, set(code) - bundled, sources) if suspect else {}
        if suspect and 2 * sum(share <= _OWN_IN_BUILD for share in own.values()) >= len(own):
            _mark_built(index, roles, folder, files, outside + sources)
            roles[[file for file, share in own.items() if share > _OWN_IN_COPY]] = Role.OTHER
        elif not folder.for_any_output or index.files[code, CHUNKS].sum() > index.files[sources, CHUNKS].sum():
            if folder.for_any_output:
                roles[code] = Role.SOURCE
            sources += code
            known |= _names(index, code)


def _mark_built(index: Index, roles: Integers, folder: _Folder, files: list[int], originals: list[int]) -> None:
    """A built folder may also hold files that were written by hand."""
    file_names = {basename(index.paths[file]) for file in originals}
    known = set() if folder.for_any_output else _names(index, originals)
    for file in files:
        path = index.paths[file]
        if roles[file] == Role.BUILD or not (is_code(path) or is_stub(path) or basename(path) in file_names):
            continue
        names = set() if folder.for_any_output else _names(index, [file])
        roles[file] = Role.OTHER if names and names.isdisjoint(known) else Role.COPY


def _own_shares(index: Index, files: set[int], sources: list[int]) -> dict[int, float]:
    """For each file, the share of its words that its source lacks. It is 0 if a compiler signed the file.

    Its source is any file of its name. A bundle's is all of them, and a few words of its own are the bundler's.
    """
    all_names = _names(index, sources)
    namesakes: dict[str | None, list[int]] = defaultdict(list, {None: sources})
    for source in sources:
        namesakes[_stem(index.paths[source])].append(source)
    known = cache(lambda stem: {term for source in namesakes[stem] for term in index.file(source).terms.tolist()})
    marks, in_paths = [set(Vocabulary(TEXT).keys_in(mark)) for mark in _COMPILERS_MARKS], Vocabulary(PATH)
    shares = {}
    for file in files:
        path, indexed = index.paths[file], index.file(file)
        terms = indexed.terms
        if _COMPILED.search(path):
            if any(map(set(terms.tolist()).issuperset, marks)):
                shares[file] = 0.0
                continue
            helpers = np.array([name.startswith("_") for name in indexed.names], bool)  # which a compiler adds
            terms = terms[~helpers.repeat(indexed.chunks[:, POSTINGS])]
        words = set(terms.tolist()).difference(in_paths.keys_in(path))
        names = _names(index, [file])
        is_bundle = _mostly_in(all_names, names) and not _mostly_in(names, _names(index, namesakes[_stem(path)]))
        share = len(words - known(None if is_bundle else _stem(path))) / max(len(words), 1)
        shares[file] = 0 if is_bundle and len(sources) >= _FEWEST_BUNDLED and share <= _OWN_IN_BUILD else share
    return shares


def _likeliest_first(folder: _Folder, code: list[int]) -> tuple[bool, bool, bool, bool, int]:
    """Of several builds and no source, the first stands for it: so modules come before bundles, and stubs last."""
    return not code, folder.name != "lib/", folder.for_any_output, bool(_OLD_FORMAT.search(folder.name)), -len(code)


def _is_bundle(index: Index, files: list[int], known: _Names) -> bool:
    """Whether the text has most of the known names. A bundle defines its dependencies' too, often all in one call."""
    distinct = [name for in_script, name in known if in_script and len(name) >= _DISTINCT_NAME]
    if len(distinct) < _FEWEST_BUNDLED:
        return False
    vocabulary = Vocabulary(TEXT)
    terms = {term for file in files for term in index.file(file).terms.tolist()}
    return 2 * sum(terms.issuperset(vocabulary.keys_in(name)) for name in distinct) >= len(distinct)


def _code(index: Index, roles: Integers, files: list[int]) -> list[int]:
    paths = {file: index.paths[file] for file in files if roles[file] in (Role.SOURCE, Role.OTHER)}
    return [file for file, path in paths.items() if is_code(path) and not is_stub(path)]


def _names(index: Index, files: Iterable[int]) -> _Names:
    """The files' own names and those that they define, but for any that a compiler adds or every package has."""
    names: _Names = set()
    for file in files:
        path, chunks = index.paths[file], index.chunks_of(file)
        own = {_stem(path), *(name.rpartition(".")[2] for name in index.names[chunks.start : chunks.stop])}
        in_script = path.endswith(_SCRIPTS)
        names.update((in_script, name) for name in own - _EVERYWHERE if name[0] != "_")
    return names


def _mostly_in(names: _Names, others: _Names) -> bool:
    return 2 * len(names & others) >= len(names) > 0


def _with(roles: Integers, role: Role) -> list[int]:
    return list(np.flatnonzero(roles == role).tolist())


def _stem(path: str) -> str:
    return basename(path).partition(".")[0]

"""Looks up what a task names: the functions and files to pack, and what cannot be packed."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from posixpath import basename, dirname
from typing import NamedTuple

import numpy as np

from contextengine.retrieval.code.index.repository import CHUNKS, FUNCTION_END, SIGNATURE, TEXT, Index, Vocabulary
from contextengine.retrieval.code.index.roles import Role, is_code
from contextengine.retrieval.code.pack.skipped import Skipped
from contextengine.retrieval.code.rank import mentions
from contextengine.retrieval.code.rank.mentions import NamedPath, Symbol
from contextengine.retrieval.code.rank.ranking import CodeRanking
from contextengine.retrieval.files.layout import functions_named
from contextengine.retrieval.files.skipping import Skip
from contextengine.retrieval.files.syntax import language_of

STRONG = 0.8
"""The share of the best chunk's score from which a chunk is a strong match."""

MOST_DEFINITIONS = 20
"""How many definitions of one name are offered whole."""

_FEW_DEFINITIONS = 3
# How many of the files that hold a name are read for a definition that the index lacks.
_FILES_READ, _FILES_READ_IF_CENTRAL, _MOST_FILES_READ = 4, 12, 200
_WITH_SCRIPTS = (".html", ".gradle")


class Function(NamedTuple):
    file: int
    start: int
    end: int
    chunks: tuple[int, ...]


class NamedFunction(NamedTuple):
    symbol: Symbol
    definitions: list[Function]
    """The likeliest first."""


class SkippedFile(NamedTuple):
    why: Skip
    symbol: str = ""
    """The named symbol that it holds, if that is how it was asked for."""
    needed: bool = True
    """Otherwise the task only passes through it, as a traceback does through a dependency."""


class Wanted:
    """What a task names, sorted by what became of it. `lines_of` gives None for a file that cannot be packed."""

    def __init__(
        self,
        task: str,
        index: Index,
        ranking: CodeRanking,
        skipped: Skipped,
        lines_of: Callable[[int], Sequence[str] | None],
    ) -> None:
        self._index, self._ranking, self._skipped, self._lines_of = index, ranking, skipped, lines_of
        self.functions: list[NamedFunction] = []
        self.files: list[int] = []
        """Those that the task is centrally about."""
        self.skipped: dict[str, SkippedFile] = {}
        self.missing: dict[str, bool] = {}
        """What is nowhere, and whether the task is centrally about it."""
        self.unbounded: dict[str, list[int]] = {}
        """Names with no definition in sight, and the files without a grammar that may hold one."""
        self.undefined: list[str] = []
        """Names that are used or written about, and whose definition is nowhere in sight."""
        self._named_files: set[int] = set()
        members = self._in_their_classes(list(dict.fromkeys(mentions.members(task))))
        not_files = {f"{member.scope[-1]}.{member.name}" for member in members}
        paths = mentions.paths(task, (*index.paths, *skipped.passed_over()))
        paths = [path._replace(expected=False) if path.path in not_files else path for path in paths]
        symbols = [*members, *mentions.symbols(task)]
        self._words = {word for symbol in symbols for word in (*symbol.scope, symbol.name)}
        self._holders = self._chunks_holding(self._words | {path.path for path in paths if path.doubtful})
        self._look_up_paths(paths)
        defined = self._definitions({name for symbol in symbols for name in (symbol.name, symbol.name + symbol.mark)})
        for symbol in symbols:
            if symbol.mark and (symbol.name + symbol.mark in defined or self._is_laid_out_with_mark(symbol)):
                self._holders[symbol.name + symbol.mark] = self._holders.get(symbol.name, [])
                symbol = symbol._replace(name=symbol.name + symbol.mark, plain=False)
            self._look_up_symbol(symbol, defined.get(symbol.name, []))
            self._look_up_class(symbol)

    def leading_files(self) -> list[int]:
        """The files that no limit on their number should leave out."""
        functions = (named.definitions[0].file for named in self.functions if named.symbol.central)
        return list(dict.fromkeys([*functions, *self.files]))

    def _chunks_holding(self, names: set[str]) -> dict[str, list[int]]:
        """For each name, the chunks that have all its terms. A name with no terms, such as `is`, is left out."""
        vocabulary = Vocabulary(TEXT)
        keys = {name: terms for name in names if (terms := list(set(vocabulary.keys_in(name))))}
        holders = {}
        for (name, terms), postings in zip(keys.items(), self._index.postings(*keys.values()), strict=True):
            holders[name] = np.flatnonzero(np.bincount(postings.documents) == len(terms)).tolist()
        return holders

    def _definitions(self, names: set[str]) -> dict[str, list[int]]:
        found = defaultdict(list)
        for number in np.flatnonzero(self._index.chunks[:, SIGNATURE]).tolist():
            if (name := self._index.names[number].rpartition(".")[2].removeprefix("#")) in names:
                found[name].append(number)
        return found

    def _in_their_classes(self, members: list[Symbol]) -> list[Symbol]:
        """Those that the class before them defines. It may be written as an object: `response.json`."""
        defined = self._definitions({member.name for member in members}) if members else {}
        classes = {name: {self._class_of(number).lower() for number in numbers} for name, numbers in defined.items()}
        return [member for member in members if member.scope[-1].lower() in classes.get(member.name, ())]

    def _class_of(self, chunk: int) -> str:
        return self._index.names[chunk].rpartition(".")[0].rpartition(".")[2]

    def _is_laid_out_with_mark(self, symbol: Symbol) -> bool:
        unparsed = [file for file in self._files_holding(symbol.name) if not language_of(self._index.paths[file])]
        return any(self._laid_out(symbol.name + symbol.mark, unparsed[:_FILES_READ_IF_CENTRAL]))

    def _look_up_class(self, symbol: Symbol) -> None:
        """Another class's method of the same name must not pass for the one that was asked for."""
        owner = symbol.scope[-1] if symbol.scope and symbol.expected else ""
        unknown = owner[:1].isupper() and self._holders.get(owner) == []
        found = self.functions and self.functions[-1].symbol is symbol
        if unknown and found and not any(owner in path for path in self._index.paths):
            self.missing[owner] = symbol.central

    def _look_up_paths(self, paths: Sequence[NamedPath]) -> None:
        numbers = {path: file for file, path in enumerate(self._index.paths)}
        by_name = defaultdict(list)
        for path in (*numbers, *self._skipped.passed_over()) if paths else ():
            by_name[basename(path)].append(path)
        for named in paths:
            if inside := self._skipped.inside_folder(named.path):
                self.skipped[inside[0]] = SkippedFile(inside[1], needed=named.central or inside[1] is not Skip.FOREIGN)
            elif found := _closest(named.path, by_name.get(basename(named.path), ())):
                self._note_files(named, found, [numbers[path] for path in found if path in numbers])
            elif named.expected and not (named.doubtful and self._holders.get(named.path)):
                ignored = (path for path in self._skipped.in_ignored_folders if basename(path) == basename(named.path))
                if found := _closest(named.path, ignored):
                    self.skipped[found[0]] = SkippedFile(Skip.IGNORED)
                else:
                    near = "/" in named.path and any(dirname(path) == dirname(named.path) for path in numbers)
                    self.missing[named.path] = named.central or near

    def _note_files(self, named: NamedPath, found: list[str], indexed: list[int]) -> None:
        if readable := [file for file in indexed if self._index.files[file, CHUNKS]]:
            self._named_files.update(readable)
            if len(readable) > 1:
                return
            if self._lines_of(readable[0]):
                self.files += readable if named.central else []
                return
            found = [self._index.paths[readable[0]]]
        if (why := self._skipped.why(found[0])) and why is not Skip.EMPTY:
            self.skipped[found[0]] = SkippedFile(why)

    def _look_up_symbol(self, symbol: Symbol, defining: list[int]) -> None:
        index, scores = self._index, self._ranking.chunks
        chunks = [(int(index.owners[number]), index.chunk(number)) for number in defining]
        spans = [(file, chunk.signature, chunk.function_end) for file, chunk in chunks if chunk.function_end]
        holders = self._files_holding(symbol.name, anywhere=symbol.central and bool(symbol.scope or symbol.expected))
        if symbol.central and not symbol.plain:
            # Calls are inside functions. A definition that a grammar missed, or that has none, is mostly outside them.
            loose = {index.owners[n] for n in self._holders.get(symbol.name, ()) if not index.chunks[n, FUNCTION_END]}
            likely = [file for place, file in enumerate(holders) if place < _FILES_READ_IF_CENTRAL or file in loose]
            spans += self._laid_out(symbol.name, (likely if defining else holders)[:_MOST_FILES_READ])
        elif symbol.central or not defining:
            spans += self._laid_out(symbol.name, holders[:_FILES_READ])
        functions = self._narrowed(symbol, self._functions(spans))
        if symbol.plain and "-" not in symbol.name:  # it names a function only if that also answers the task
            functions = [found for found in functions if scores[list(found.chunks)].max() >= STRONG * scores.max()]
        if not symbol.central:
            functions = [found for found in functions if self._ranking.roles[found.file] == Role.SOURCE]
        places = {(found.file, index.names[found.chunks[0]]) for found in functions}  # overloads count as one
        if functions and (symbol.central or len(places) <= _FEW_DEFINITIONS):
            self._note_functions(symbol, functions)
        elif not (spans or defining or symbol.plain):
            self._note_undefined(symbol, holders)

    def _files_holding(self, name: str, *, anywhere: bool = False) -> list[int]:
        """Best first, without prose, where a definition is only an example.

        With `anywhere`, a name that the index has no term for may be in any file that has no grammar.
        """
        files = set(self._index.owners[self._holders.get(name, [])].tolist()) | self._named_files
        paths, roles = self._index.paths, self._ranking.roles
        if anywhere and name not in self._holders:
            files |= {file for file, path in enumerate(paths) if is_code(path) and not language_of(path)}
        code = (
            file
            for file in files
            if is_code(paths[file])
            or (roles[file] != Role.DOC and (paths[file].endswith(_WITH_SCRIPTS) or not mentions.is_data(paths[file])))
        )
        return sorted(code, key=lambda file: (file not in self._named_files, -self._ranking.files[file], file))

    def _laid_out(self, name: str, files: Iterable[int]) -> Iterable[tuple[int, int, int]]:
        for file in files:
            has_grammar = bool(language_of(self._index.paths[file]))
            for start, end in functions_named(name, self._lines_of(file) or (), has_grammar=has_grammar):
                yield file, start, end

    def _functions(self, spans: Iterable[tuple[int, int, int]]) -> list[Function]:
        """Where the grammar and the layout see the same function, the longer view holds."""
        merged: list[tuple[int, int, int]] = []
        for file, start, end in sorted(spans):
            if merged and merged[-1][0] == file and start <= merged[-1][2]:
                merged[-1] = file, merged[-1][1], max(end, merged[-1][2])
            else:
                merged.append((file, start, end))
        return [Function(file, start, end, self._index.chunks_between(file, start, end)) for file, start, end in merged]

    def _narrowed(self, symbol: Symbol, functions: list[Function]) -> list[Function]:
        """The definitions that fit the rest of the task best, likeliest first."""
        index, scope = self._index, set(symbol.scope[-1:])

        def around(function: Function) -> set[str]:
            return set(index.names[function.chunks[0]].split(".")[:-1])

        tests: list[Callable[[Function], object]] = [
            lambda function: function.file in self._named_files,
            lambda function: scope & around(function),
            lambda function: scope & set(re.findall(r"\w+", index.paths[function.file])),
            lambda function: self._words & around(function),
            lambda function: self._ranking.roles[function.file] == Role.SOURCE,
        ]
        for test in tests:
            functions = list(filter(test, functions)) or functions
        return sorted(functions, key=lambda function: -self._ranking.chunks[list(function.chunks)].max())

    def _note_functions(self, symbol: Symbol, functions: list[Function]) -> None:
        readable: list[Function] = []
        for function in functions:
            path = self._index.paths[function.file]
            if len(readable) >= MOST_DEFINITIONS or self._lines_of(function.file):
                readable.append(function)
            elif why := self._skipped.why(path):
                self.skipped.setdefault(path, SkippedFile(why, symbol.name, symbol.central))
        if readable:
            self.functions.append(NamedFunction(symbol, readable))

    def _note_undefined(self, symbol: Symbol, holders: list[int]) -> None:
        """It may be a variable, be another library's, be defined where it cannot be seen, or not exist."""
        absent = self._holders.get(symbol.name) == []
        if symbol.central and symbol.expected:
            for path, text in self._skipped.holding(symbol.name):
                if _defines(symbol.name, text) or (absent and re.search(rf"\b{re.escape(symbol.name)}\b", text)):
                    self.skipped[path] = SkippedFile(self._skipped.why(path) or Skip.UNREADABLE, symbol.name)
                    return
        if absent and symbol.expected and not any(symbol.name in path for path in self._index.paths):
            self.missing[symbol.name] = symbol.central and not symbol.aside
        elif symbol.central and not absent:
            paths, holding = self._index.paths, self._index.owners[self._holders.get(symbol.name, [])]
            only_in_docs = not holders and len(holding) and (self._ranking.roles[holding] == Role.DOC).all()
            if symbol.expected and (symbol.function or (only_in_docs and not symbol.aside)):
                self.undefined.append(symbol.name)
            unparsed = [
                file
                for file in holders[:_FILES_READ]
                if not (language_of(paths[file]) or mentions.is_data(paths[file]))
            ]
            if unparsed := [
                file for file in unparsed if any(symbol.name in line for line in self._lines_of(file) or ())
            ]:
                self.unbounded[symbol.name] = unparsed


def _defines(name: str, text: str) -> bool:
    on_one_line = re.search(rf"\b(?:function|class|struct|type) {re.escape(name)}\b", text)  # as in minified code
    return bool(on_one_line or any(functions_named(name, text.split("\n"), has_grammar=True)))


def _closest(named: str, paths: Iterable[str]) -> list[str]:
    """Of files with the same name, those that share most of the path. It may be from another machine."""
    parts = named.split("/")[::-1]
    by_shared = defaultdict(list)
    for path in paths:
        own = path.split("/")[::-1]
        most = min(len(own), len(parts))
        shared = next((depth for depth in range(most) if own[depth] != parts[depth]), most)
        if shared > 1 or shared == most:
            by_shared[shared, own == parts].append(path)
    return sorted(by_shared[max(by_shared)]) if by_shared else []

"""The symbols and files that a task names, as opposed to the words that it uses."""

import re
from collections.abc import Iterable, Iterator
from posixpath import splitext
from textwrap import dedent
from typing import NamedTuple

from contextengine.retrieval.code.index.roles import is_code
from contextengine.retrieval.code.rank.query import UNSPACED, TaskQuery

_SHORT_TASK = 400
_MOST_CHARACTERS = 20_000
_MOST_MENTIONS = 40

_URL = re.compile(r"\b\w{2,10}://\S+|\b[\w.+-]{1,60}@[\w-]+\.[\w.]+")
_SYMBOL = re.compile(
    r"`(?P<phrase>\w+(?:[ -]\w+)+)`"
    r"|(?<![\w$-])(?P<scope>(?:[^\W\d]\w*+(?:<[\w, ]*>|\(\)|\))?(?:[?&]?\.#?|::|[#@\\]|->))*)"
    r"(?P<name>operator ?(?:[-+*/<>=!&|^%]+|\[\]|\(\))|(?<=\w\w#)(?:\[\]=?|[-+*/<>=]{1,3})"
    r"|[~$]?[^\W\d][\w$]*+(?:-\w++)*+)(?P<mark>[?!=]?)"
)
_MISSING_SPACE = re.compile(rf"`[^`]*`|(?<=[A-Za-z\d])(?={UNSPACED})|(?<={UNSPACED})(?=[A-Za-z])")
_ARITY = re.compile(r"/\d\b(?![/.]\w)")  # as Erlang and Elixir write it
_LIST_ITEM = re.compile(r"(?m)^[ \t]+(?=(?:[-*]|\d+\.) \S)")
_CONSTRUCTOR = re.compile(r"\b([A-Z]\w*)(?:\.new\b|`?(?:'s)? constructor\b)|\bconstructor of (?:the )?`?([A-Z]\w*)")
_KINDS = r"(?:function|method|func|fn|def|procedure|subroutine|macro)"
_TYPE_BEFORE = re.compile(r"(?i)\b(?:class|struct|interface) +$")
_KIND_BEFORE = re.compile(rf"(?i)\b{_KINDS} +$")
_KIND_AFTER = re.compile(rf"(?i) +{_KINDS}\b")
# A word that stands where a name would: "fix settle", "what does settle do?", "settle returns nothing".
_OBJECT_BEFORE = re.compile(r"(?i)\b(?:fix|explain|refactor|rewrite|simplify|optimi[sz]e|debug|review|in|does|what) $")
_OBJECT_AFTER = re.compile(r" ?(?:$|[.,:;]|(?:do|does|works?|so|to|when)\b|in `?(?:[A-Z]|\S+\.\w))")
_SUBJECT_AFTER = re.compile(r" (?:returns|fails|crashes|raises|throws|hangs|leaks|gives)\b")
_SPELLED_AS_CODE = re.compile(r"[^\W_]_+[^\W_]|^_|[a-z]{2}[A-Z][a-z]")
_SPELLED_AS_FUNCTION = re.compile(r"[_$]*[a-z]+(?:_[a-z]|[A-Z][a-z])")
# What goes before a product, a tool or a value, or a list of them: "on NumPy", "returns `null` or `undefined`".
_ASIDE = re.compile(
    r"(?i)(?<!wrong )(?<!problem )(?<!issue )\b(?:with|(?<!work )on|via|through|under|like|than|is|be|set|run|returns?"
    r"|(?:migrate|deploy|upgrade|upload|send)\b[^.;]{0,60} to) (?:[^\s,]+(?:,|,? and|,? or) )*[`'\"]?$"
)
# Products and a language's own errors are spelled like symbols, and no one expects them to be in the repository.
_OUTSIDE = re.compile(
    r"(?:Error|Exception|Warning)s?$|^[A-Z][a-z]+(?:Script|Hub|Lab|Shell|Point|Tube|Pal|Pad|Book|Flow)$"
)
# What goes before a name that the task is going to bring into being.
_NEW = re.compile(
    r"(?i)(?:\b(?:add|create|implement|introduce|write|define|generate|new|support|expose|provide)\w{0,3}\b(?: for\b)?"
    r"(?:(?!\b(?:to|in|into|for|of|from|on|at|inside|with|when|that|so|but|by)\b)[^.;\n]){0,80}"
    r"|\b(?:rename|move|extract|split|copy|replace|convert|port|switch|save|export)\b.{0,120}\b(?:to|into|as|with) +"
    r"(?:\w+ ){0,3}|\b(?:called|named|call it|name it|use|using|should call) +(?:an? |the )?"
    r"|\b(?:(?:need|want|take|accept)s?|have|make|build|give \S+) an? (?:\w+ )?)[`'\"]?$"
)
_DATA_ENDS = frozenset(
    {".md", ".mdx", ".rst", ".txt", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".xml", ".html", ".css"}
    | {".scss", ".csv", ".gradle", ".properties", ".lock", ".po", ".svg"}
)
# These are as often a member or a variable, as in `response.json` and `point.r`.
_DOUBTFUL_ENDS = frozenset({".json", ".xml", ".html", ".css", ".lock", ".cfg", ".sql", ".m", ".r", ".ex", ".proto"})
_PRODUCT = re.compile(r"(?:[A-Z][a-z]+\.js/?)+|node\.js")


class Symbol(NamedTuple):
    name: str
    scope: tuple[str, ...]
    """What is written before it, as `Cache` in `Cache::get`."""
    mark: str
    """A `?`, `!` or `=` after it, which may be part of the name or of the sentence."""
    central: bool
    """It is on the first line, or the task is short. A long report names much in passing."""
    plain: bool
    """Nothing says that it is more than a word."""
    expected: bool
    """It is surely code, and the task takes it to exist."""
    aside: bool = False
    """It stands where a product, a tool or a value would."""
    function: bool = False
    """It is written as only a function is."""


class NamedPath(NamedTuple):
    path: str
    central: bool
    expected: bool
    """It is surely a file, and the task takes it to exist."""
    doubtful: bool
    """It could also be an object and its member."""


def is_data(path: str) -> bool:
    return splitext(path)[1].lower() in _DATA_ENDS


def symbols(task: str) -> list[Symbol]:
    """From the prose, in order. What a snippet or a traceback holds is left to the ranking."""
    found: dict[tuple[str, tuple[str, ...]], Symbol] = {}
    for line, central in _lines(task):
        for symbol in _symbols_in(_MISSING_SPACE.sub(lambda found: found[0] or " ", line), central):
            known = found.get((symbol.name, symbol.scope))
            if known is None or (known.plain and not symbol.plain):
                found[symbol.name, symbol.scope] = symbol
    return sorted(found.values(), key=lambda symbol: symbol.plain)[:_MOST_MENTIONS]


def paths(task: str, known: Iterable[str]) -> list[NamedPath]:
    """Whatever may be a file's name. Those in snippets and tracebacks come last, and are not expected to exist."""
    found: dict[str, NamedPath] = {}
    pattern = re.compile(TaskQuery(task).path_pattern(known))
    prose = [(line, central, True) for line, central in _lines(task)]
    for line, central, is_prose in (*prose, (_URL.sub(" ", task[:_MOST_CHARACTERS]), False, False)):
        for match in pattern.finditer(line):
            path = re.sub(r"^(?:\.{1,2}/|@)+", "", match[0].replace("\\", "/").rstrip(".-"))
            if re.search(r"[./_]", path) and not line.startswith("(", match.end()):
                is_new = _NEW.search(line, max(match.start() - 200, 0), match.start())
                expected = is_prose and _is_file(path) and not is_new
                doubtful = "/" not in path and splitext(path)[1] in _DOUBTFUL_ENDS
                found.setdefault(path, NamedPath(path, central, expected, doubtful))
    return list(found.values())


def members(task: str) -> Iterator[Symbol]:
    """What only its class tells from a file or a word: `Response.json`, `Till.new`, "the Till constructor"."""
    for line, central in _lines(task):
        for match in _CONSTRUCTOR.finditer(line):
            owner = match[1] or match[2]
            for name in (owner, "constructor", "__init__", "__construct", "initialize", "init"):
                yield Symbol(name, (owner,), "", central, plain=False, expected=False)
        for match in _SYMBOL.finditer(line):
            if match["scope"] and _is_file(match["scope"] + match["name"]):
                yield Symbol(match["name"], _scope(match), "", central, plain=False, expected=False)


def _lines(task: str) -> Iterator[tuple[str, bool]]:
    """Each line of prose, and whether it is central."""
    written = _LIST_ITEM.sub("", dedent(task[:_MOST_CHARACTERS]).strip())
    prose = _URL.sub(" ", TaskQuery(written).prose)
    for number, line in enumerate(prose.split("\n")):
        if len(task) > _SHORT_TASK and not number and (gist := re.match(r".{100,}?[.?!] |.{600}\S*", line)):
            yield gist[0], True
            yield line[gist.end() :], False
        else:
            yield line, not number or len(task) <= _SHORT_TASK


def _is_file(path: str) -> bool:
    return (is_code(path) or is_data(path)) and not _PRODUCT.fullmatch(path)


def _scope(match: re.Match[str]) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", re.sub(r"<[^>]*>", "", match["scope"] or "")))


def _symbols_in(line: str, central: bool) -> Iterator[Symbol]:
    for match in _SYMBOL.finditer(line):
        name, before, after = match["phrase"] or match["name"], line[: match.start()][-200:], line[match.end() :][:200]
        scope, mark = _scope(match), match["mark"] or ""
        called = after.startswith("(") and not after.startswith("(s)")
        in_path = before.endswith("/") or after.startswith(("/", "\\"))
        written = before.rpartition(" ")[2] + match[0] + after.partition(" ")[0]
        if (scope and not called and _is_file(match[0].rstrip("?!="))) or (
            in_path and not called and re.search(r"\w\.\w+\W*$|/.*/", written) and not _ARITY.match(after)
        ):
            continue
        if "-" in name and _SPELLED_AS_CODE.search(head := name.partition("-")[0]):  # "the settle_up-function"
            name = head
        quoted = bool(match["phrase"]) or (before.endswith("`") and after.startswith("`"))
        spelled = bool(_SPELLED_AS_CODE.search(name))
        last_word = before.rstrip().rfind(" ") + 1
        introduced = _KIND_BEFORE.search(before, last_word) or _KIND_AFTER.match(after)
        placed = (_OBJECT_BEFORE.search(before, last_word) and _OBJECT_AFTER.match(after)) or (
            not before and _SUBJECT_AFTER.match(after)
        )
        marked = (
            "$" in name
            or re.search(r"(?:#|::|\w:)$", before)
            or _ARITY.match(after)
            or (mark in ("?", "!") and re.match(r" [a-z]", after))
            or (central and before[-1:] in ("'", '"', "*") and after.startswith(before[-1:]))
        )
        typed = name[0].isupper() and _TYPE_BEFORE.search(before, last_word)
        plain = not (called or quoted or spelled or scope or introduced or typed or marked or (central and placed))
        member = (match["scope"] or "").endswith(("::", "#")) and re.match(r"[A-Z]\w", scope[-1])
        # These are as often a folder, an account or a variable of the shell.
        doubtful = (in_path and not called) or len(name) == 1 or (before + (match["scope"] or "")).endswith(("@", "\\"))
        expected = (
            name.isidentifier()
            and bool(called or quoted or spelled or member or typed)
            and not (doubtful or _OUTSIDE.search(name) or _NEW.search(before))
        )
        surely_code = called or member or introduced or _SPELLED_AS_FUNCTION.match(name)
        aside = expected and not surely_code and _ASIDE.search(before)
        function = after.startswith("()") or (member and name[0].islower()) or (introduced and (quoted or spelled))
        if central or not plain:
            name = name.replace("operator ", "operator")
            yield Symbol(name, scope, mark, central, plain, expected, bool(aside), bool(function))

"""JSONPath, under a deadline that also covers the regular expressions in its filters. Call it off the event loop."""

import re
from collections.abc import Iterator
from functools import cache, reduce
from typing import Any, NamedTuple

import jsonpath
from jsonpath.filter import BaseExpression, RegexLiteral
from jsonpath.function_extensions import ExpressionType, FilterFunction
from jsonpath.stream import TokenStream
from jsonpath.token import TOKEN_RE_FLAGS

from contextengine.calls.results.patterns import Deadline, Pattern
from contextengine.calls.results.values import child_path
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import MAX_NESTING, compact

_KEY = r"""\.[^.\[\]*?\s]+|\[\s*(?:-?\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\s*\]"""
_TO_ONE_PLACE = re.compile(rf"\$(?:{_KEY})*+")


class Node(NamedTuple):
    path: str
    value: Any

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else compact(self.value)


def find_nodes(path: str, root: Any, deadline: Deadline) -> Iterator[Node]:
    try:
        # The library would take a string for JSON that is yet to be parsed.
        for match in _environment(deadline).finditer(path, compact(root) if isinstance(root, str) else root):
            yield Node(reduce(child_path, match.parts, "$"), match.obj)
    except (jsonpath.JSONPathError, RecursionError, TypeError, ValueError, OverflowError) as error:
        cause = getattr(error, "message", error)
        raise CallRefused(f"The JSONPath is not valid: {cause}. An example: $.items[?@.size > 5].name") from error


class _RegexFunction(FilterFunction):
    arg_types = (ExpressionType.VALUE, ExpressionType.VALUE)
    return_type = ExpressionType.LOGICAL

    def __init__(self, deadline: Deadline, *, whole: bool) -> None:
        self._compile = cache(lambda source: Pattern(source, deadline))
        self._whole = whole

    def __call__(self, text: object, source: object) -> bool:
        if not isinstance(text, str) or not isinstance(source, str):
            return False
        return self._compile(source).search(text, whole=self._whole) is not None


def _environment(deadline: Deadline) -> jsonpath.JSONPathEnvironment:
    class Match(jsonpath.JSONPathMatch):
        def new_child(self, obj: object, key: int | str) -> jsonpath.JSONPathMatch:
            deadline.check()
            return super().new_child(obj, key)

        def add_child(self, *children: jsonpath.JSONPathMatch) -> None:
            """Drops a match's children, which would otherwise hold every visited node in memory."""

    class Parser(jsonpath.Parser):
        def parse_regex(self, stream: TokenStream) -> BaseExpression:
            source = stream.current().value
            if stream.peek().kind == TOKEN_RE_FLAGS:
                stream.next()
                source = f"(?{stream.next().value}){source}"
            return RegexLiteral(value=Pattern(source, deadline))  # type: ignore[arg-type]

    class Environment(jsonpath.JSONPathEnvironment):
        match_class = Match
        parser_class = Parser
        max_recursion_depth = MAX_NESTING + 2

        def is_truthy(self, obj: object) -> bool:
            deadline.check()
            return super().is_truthy(obj)

    environment = Environment()
    environment.function_extensions["match"] = _RegexFunction(deadline, whole=True)
    environment.function_extensions["search"] = _RegexFunction(deadline, whole=False)
    return environment


def pick(path: str, root: Any) -> Any:
    """A path of keys and indexes gives its value or raises LookupError. Any other gives a list of what it matches."""
    if path == "$":
        return root
    found = [node.value for node in find_nodes(path, root, Deadline())]
    return found[0] if _TO_ONE_PLACE.fullmatch(path) else found

"""The definitions in a source file, as tree-sitter sees them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from posixpath import splitext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_GRAMMARS = {
    **dict.fromkeys((".py", ".pyi"), ("python", "language")),
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), ("javascript", "language")),
    **dict.fromkeys((".ts", ".mts", ".cts"), ("typescript", "language_typescript")),
    ".tsx": ("typescript", "language_tsx"),
    ".go": ("go", "language"),
    ".rs": ("rust", "language"),
    ".java": ("java", "language"),
}
_CONTAINERS = frozenset(
    {"class_definition", "class_declaration", "abstract_class_declaration", "class", "internal_module"}
    | {"interface_declaration", "enum_declaration", "record_declaration", "annotation_type_declaration"}
    | {"impl_item", "trait_item", "mod_item"}
)
_DEFINITIONS = _CONTAINERS | (
    {"function_definition", "function_declaration", "generator_function_declaration", "method_definition"}
    | {"method_declaration", "constructor_declaration", "function_item", "macro_definition"}
    | {"arrow_function", "function_expression", "generator_function"}
    | {"type_spec", "struct_item", "enum_item", "type_alias_declaration"}
)
# Where a function or class with no name of its own gets one: the node around it, and that node's field.
_NAMED_BY = {
    "variable_declarator": "name",
    "assignment_expression": "left",
    "pair": "key",
    "field_definition": "property",
    "public_field_definition": "name",
}
_NO_DEFINITIONS_IN_PYTHON = frozenset({"expression_statement", "import_from_statement", "return_statement"})
_LONGEST_NAME = 80


@dataclass(frozen=True, slots=True)
class Definition:
    """A function, class or other definition. Lines count from 1."""

    name: str
    start: int
    end: int
    signature: int
    """The line that holds the name, below any decorators."""
    is_container: bool
    node: "Node"


def language_of(path: str) -> str | None:
    return _GRAMMARS.get(splitext(path)[1].lower(), (None,))[0]


def parse(path: str, text: str) -> "Node | None":
    """None for a language that has no grammar here. Broken code still gives a tree."""
    grammar = _GRAMMARS.get(splitext(path)[1].lower())
    if grammar is None:
        return None
    from tree_sitter import Parser

    return Parser(_language(*grammar)).parse(text.encode("utf-8", "replace")).root_node


def definitions(node: "Node", language: str | None) -> Iterator[Definition]:
    """The outermost definitions below a node, in order."""
    skipped = _NO_DEFINITIONS_IN_PYTHON if language == "python" else frozenset()
    pending = [(child, node) for child in reversed(node.named_children)]
    while pending:
        child, parent = pending.pop()
        kind = child.type
        if kind in _DEFINITIONS and (found := _definition(child, parent)):
            yield found
        elif kind not in skipped:
            pending += [(inner, child) for inner in reversed(child.named_children)]


@cache
def _language(package: str, function: str) -> "Language":
    from tree_sitter import Language

    return Language(getattr(import_module(f"tree_sitter_{package}"), function)())


def _definition(node: "Node", parent: "Node") -> Definition | None:
    outer = parent if parent.type == "decorated_definition" else node
    named = node.child_by_field_name("type" if node.type == "impl_item" else "name")
    if parent.type in _NAMED_BY:
        outer, named = parent, parent.child_by_field_name(_NAMED_BY[parent.type])
    row, column = node.end_point
    start, end = outer.start_point[0] + 1, row + bool(column)
    if named is None and end - start < 2:  # a short callback belongs to the statement around it
        return None
    name = _text(named).partition("<")[0].strip("\"'").replace(".prototype.", ".")
    name = name.removeprefix("module.").removeprefix("exports.") if "." in name else name
    if receiver := node.child_by_field_name("receiver"):  # Go's `func (s *Server[T]) Run()`
        name = f"{_text(receiver).partition('[')[0].strip('()').rpartition(' ')[2].lstrip('*')}.{name}"
    return Definition(name, start, end, (named or node).start_point[0] + 1, node.type in _CONTAINERS, node)


def _text(node: "Node | None") -> str:
    written = node.text if node else None
    return " ".join((written or b"")[:_LONGEST_NAME].decode("utf-8", "replace").split())

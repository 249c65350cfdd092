"""The definitions in a source file, as tree-sitter sees them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from posixpath import splitext
from typing import TYPE_CHECKING

from contextengine.retrieval.files.definition_names import NAMERS, text_of
from contextengine.retrieval.files.preprocessing import without_conditions, without_macros

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_GRAMMARS = {
    **dict.fromkeys((".py", ".pyi", ".ipynb"), ("python", "language")),
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), ("javascript", "language")),
    **dict.fromkeys((".ts", ".mts", ".cts"), ("typescript", "language_typescript")),
    ".tsx": ("typescript", "language_tsx"),
    ".go": ("go", "language"),
    ".rs": ("rust", "language"),
    ".java": ("java", "language"),
    ".c": ("c", "language"),
    # A `.h` file may be either language, and the grammar of C++ reads nearly all of C.
    **dict.fromkeys((".h", ".hh", ".hpp", ".hxx", ".h++", ".inl", ".ipp", ".tpp", ".cuh"), ("cpp", "language")),
    **dict.fromkeys((".cc", ".cpp", ".cxx", ".c++", ".cppm", ".cu", ".ino"), ("cpp", "language")),
    ".cs": ("c_sharp", "language"),
    **dict.fromkeys((".kt", ".kts"), ("kotlin", "language")),
    ".swift": ("swift", "language"),
    **dict.fromkeys((".rb", ".rake"), ("ruby", "language")),
    **dict.fromkeys((".php", ".phtml"), ("php", "language_php")),
}
# Node types: those that hold functions, other types, and functions.
_CONTAINERS = frozenset(
    {"class_definition", "class_declaration", "abstract_class_declaration", "class", "internal_module"}
    | {"interface_declaration", "enum_declaration", "record_declaration", "annotation_type_declaration"}
    | {"impl_item", "trait_item", "mod_item", "class_specifier", "struct_specifier", "union_specifier"}
    | {"struct_declaration", "object_declaration", "protocol_declaration", "trait_declaration", "module"}
)
_TYPES = frozenset(
    {"type_spec", "struct_item", "enum_item", "type_alias_declaration", "enum_specifier", "type_definition"}
)
_FUNCTIONS = frozenset(
    {"function_definition", "function_declaration", "generator_function_declaration", "method_definition"}
    | {"method_declaration", "constructor_declaration", "function_item", "macro_definition"}
    | {"arrow_function", "function_expression", "generator_function", "preproc_function_def"}
    | {"destructor_declaration", "operator_declaration", "conversion_operator_declaration", "indexer_declaration"}
    | {"local_function_statement", "secondary_constructor", "anonymous_initializer", "method", "singleton_method"}
    | {"init_declaration", "deinit_declaration", "subscript_declaration", "property_declaration"}
)
_DEFINITIONS = _CONTAINERS | _TYPES | _FUNCTIONS
_DEFINITIONS_IN = {
    "typescript": _DEFINITIONS - {"module"},
    "cpp": _DEFINITIONS | {"init_declarator"},
    "ruby": _DEFINITIONS | {"call"},
    "php": _DEFINITIONS - {"property_declaration"},
}
_WRAPPERS = ("decorated_definition", "template_declaration")
# Where a function or class with no name of its own gets one: the node around it, and that node's field.
_NAMED_BY = {
    "variable_declarator": "name",
    "assignment_expression": "left",
    "pair": "key",
    "field_definition": "property",
    "public_field_definition": "name",
}
_NO_DEFINITIONS_IN_PYTHON = frozenset({"expression_statement", "import_from_statement", "return_statement"})


@dataclass(frozen=True, slots=True)
class Definition:
    """A function, class or other definition. Lines count from 1."""

    name: str
    start: int
    end: int
    signature: int
    """The line that holds the name, below any decorators."""
    is_container: bool
    is_function: bool
    node: "Node"


def language_of(path: str) -> str | None:
    return _GRAMMARS.get(splitext(path)[1].lower(), (None,))[0]


def parse(path: str, text: str) -> "Node | None":
    """None for a language that has no grammar here. Broken code still gives a tree."""
    grammar = _GRAMMARS.get(splitext(path)[1].lower())
    if grammar is None:
        return None
    from tree_sitter import Parser

    # Without a last line break, Kotlin's scanner never returns from an annotation at the end.
    source = text.removesuffix("\n").encode("utf-8", "replace") + b"\n"
    return Parser(_language(*grammar)).parse(source).root_node


def parse_for_definitions(path: str, text: str) -> "Node | None":
    """Like `parse`, but of the text as a preprocessor might leave it. Only its lines are those of the file."""
    language = language_of(path)
    if language in ("c", "cpp", "c_sharp", "swift"):
        text = without_conditions(text)
    return parse(path, without_macros(text) if language in ("c", "cpp") else text)


def definitions(node: "Node", language: str | None) -> Iterator[Definition]:
    """The outermost definitions below a node, in order."""
    skipped = _NO_DEFINITIONS_IN_PYTHON if language == "python" else frozenset()
    kinds = _DEFINITIONS_IN.get(language or "", _DEFINITIONS)
    pending = [(child, node) for child in reversed(node.named_children)]
    while pending:
        child, parent = pending.pop()
        kind = child.type
        if kind in kinds and (found := _definition(child, parent, language)):
            yield found
        elif kind not in skipped:
            pending += [(inner, child) for inner in reversed(child.named_children)]


@cache
def _language(package: str, function: str) -> "Language":
    from tree_sitter import Language

    return Language(getattr(import_module(f"tree_sitter_{package}"), function)())


def _definition(node: "Node", parent: "Node", language: str | None) -> Definition | None:
    outer = parent if parent.type in _WRAPPERS else node
    row, column = node.end_point
    end = row + bool(column)
    if language in NAMERS:
        found = NAMERS[language](node)
        if found is None or (node.type in ("property_declaration", "type_definition") and _is_minor(node, parent)):
            return None
        name, named = found
    else:
        if parent.type in _NAMED_BY:
            outer = parent
        name, written = _name(node, parent)
        if written is None and end - outer.start_point[0] < 3:  # a short callback belongs to the statement around it
            return None
        named = written or node
    is_container = node.type in _CONTAINERS
    is_function = not is_container and node.type not in _TYPES
    return Definition(name, outer.start_point[0] + 1, end, named.start_point[0] + 1, is_container, is_function, node)


def _is_minor(node: "Node", parent: "Node") -> bool:
    """A local variable, or a field or alias of a line or two, belongs with the lines around it."""
    return parent.type in ("block", "statements", "lambda_literal") or node.end_point[0] - node.start_point[0] < 2


def _name(node: "Node", parent: "Node") -> tuple[str, "Node | None"]:
    named = node.child_by_field_name("type" if node.type == "impl_item" else "name")
    if parent.type in _NAMED_BY:
        named = parent.child_by_field_name(_NAMED_BY[parent.type])
    name = text_of(named).partition("<")[0].strip("\"'").replace(".prototype.", ".")
    name = name.removeprefix("module.").removeprefix("exports.") if "." in name else name
    if receiver := node.child_by_field_name("receiver"):  # Go's `func (s *Server[T]) Run()`
        name = f"{text_of(receiver).partition('[')[0].strip('()').rpartition(' ')[2].lstrip('*')}.{name}"
    return name, named

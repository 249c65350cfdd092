"""What a definition is called, in languages where that is not simply the node's `name`. Parts are joined by dots."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

Named = tuple[str, "Node"]
"""A name, and the node on whose line it is written."""

_LONGEST_NAME = 200
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*(?:<[^<>]*>[^<>]*)*>")
_MACRO_CALL = re.compile(r"[A-Z][A-Z0-9_]{2,} ?\( ?(\w+(?:, ?\w+)?) ?\) ?\{")
_KEYWORD_NAMES = {
    "init_declaration": "init",
    "deinit_declaration": "deinit",
    "subscript_declaration": "subscript",
    "anonymous_initializer": "init",
    "secondary_constructor": "constructor",
    "indexer_declaration": "this",
}


def text_of(node: "Node | None") -> str:
    written = node.text if node else None
    return " ".join((written or b"")[:_LONGEST_NAME].decode("utf-8", "replace").split())


def _dotted(written: str) -> str:
    """`Cache.get` for `Cache<K, V>::get`. An operator keeps its signs."""
    scope, operator, signs = written.partition("operator")
    if signs[:1].isidentifier() or not operator:
        scope, operator, signs = written, "", ""
    scope = re.sub(r" ?:: ?", ".", _TEMPLATE_ARGUMENTS.sub("", scope)).strip("`")
    return (scope + operator + (signs if signs[1:2].isalpha() else signs.replace(" ", ""))).lstrip(".")


def _child(node: "Node", *kinds: str) -> "Node | None":
    return next((child for child in node.named_children if child.type in kinds), None)


def _plain(node: "Node") -> Named | None:
    if node.type in _KEYWORD_NAMES:
        return _KEYWORD_NAMES[node.type], next((child for child in node.children if not child.is_named), node)
    named = node.child_by_field_name("name")
    return (_dotted(text_of(named)), named) if named else None


def _c(node: "Node") -> Named | None:
    if node.type.endswith("_specifier"):  # `struct stat info;` only uses the type
        return _plain(node) if node.child_by_field_name("body") else None
    if node.type == "init_declarator":
        value = node.child_by_field_name("value")
        if not value or value.type != "lambda_expression":
            return None
    named = node.child_by_field_name("declarator")
    if named is None:
        return _plain(node)
    # `TEST(Cache, Evicts) {` and `PHP_FUNCTION(strlen) {` define what their arguments name.
    if macro := _MACRO_CALL.match(text_of(node)):
        return re.sub(", ?", ".", macro[1]), node
    while named.type.endswith("declarator") and named.named_children:
        named = named.child_by_field_name("declarator") or named.named_children[-1]
    return _dotted(re.sub(r"(operator [^(]+)\(.*", r"\1", text_of(named))), named


def _c_sharp(node: "Node") -> Named | None:
    if found := node.type.endswith("operator_declaration") and re.search(r"operator\b[^(]*", text_of(node)):
        return _dotted(found[0].strip()), node.child_by_field_name("parameters") or node
    named = _plain(node)
    return (f"~{named[0]}", named[1]) if named and node.type == "destructor_declaration" else named


def _kotlin(node: "Node") -> Named | None:
    variable = _child(node, "variable_declaration")
    named = _child(variable, "identifier") if variable else node.child_by_field_name("name")
    if named is None:
        return _plain(node)
    name = _dotted(text_of(named))
    receiver = _child(node, "user_type", "nullable_type")  # `fun List<T>.second()`
    if receiver and receiver.end_byte < named.start_byte:
        name = f"{_dotted(text_of(receiver)).rstrip('?')}.{name}"
    return name, named


def _swift(node: "Node") -> Named | None:
    if node.type == "function_declaration":  # an operator's name is no named node
        keyword = next((child for child in node.children if child.type == "func"), None)
        if keyword and (named := keyword.next_sibling):
            return text_of(named).strip("`"), named
    return _plain(node)


def _ruby(node: "Node") -> Named | None:
    if node.type != "call":
        operator = _child(node, "operator")
        return (text_of(operator), operator) if operator else _plain(node)
    arguments = node.child_by_field_name("arguments")
    symbol = _child(arguments, "simple_symbol") if arguments else None
    defines = text_of(node.child_by_field_name("method")) in ("define_method", "define_singleton_method")
    return (text_of(symbol).lstrip(":"), symbol) if defines and symbol else None


NAMERS: dict[str, Callable[["Node"], Named | None]] = {
    "c": _c,
    "cpp": _c,
    "c_sharp": _c_sharp,
    "kotlin": _kotlin,
    "swift": _swift,
    "ruby": _ruby,
    "php": _plain,
}

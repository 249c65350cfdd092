"""Blanks what a preprocessor would resolve and a grammar trips over. No line moves."""

import re

_DIRECTIVE = re.compile(r"[ \t]*#[ \t]*(if|el|endif|region|endregion|pragma)")
_MACRO = r"[A-Z_][A-Z0-9_]{2,}+(?:\([^()\n]{0,200}\))?"
_MACROS = re.compile(
    rf"(\b(?:class|struct) +)({_MACRO})(?= +(?!final\b)\w+\s*(?:final\s*)?[:{{])"  # class EXPORT Cache {
    rf"|(\)(?: const| noexcept| override)*+\s+)({_MACRO})(?=\s*\{{)"  # void Flush() LOCKED(mutex) {
    rf"|(^)([A-Z_]*(?:BEGIN|END)_[A-Z_]+|[A-Z_]+_(?:BEGIN|END))$",  # BEGIN_NAMESPACE
    re.MULTILINE,
)


def without_conditions(text: str) -> str:
    """Every branch of an `#if` is kept, unless each opens or closes the same block: then only the first is."""
    lines = text.split("\n")
    depths: list[int] = []  # for each open `#if`, the depth of braces at its start
    depth, dropped_at, continued = 0, 0, False
    for number, line in enumerate(lines):
        found = _DIRECTIVE.match(line)
        word = found[1] if found else ""
        if word == "if":
            depths.append(depth)
        elif word == "el" and depths and not dropped_at and depth != depths[-1]:
            dropped_at = len(depths)
        elif word == "endif" and depths:
            if dropped_at == len(depths):
                dropped_at = 0
            depths.pop()
        if word or dropped_at or continued:
            lines[number] = ""
            continued = line.endswith("\\")
        else:
            depth += line.count("{") - line.count("}")
    return "\n".join(lines)


def without_macros(text: str) -> str:
    """For C and C++: without the macros that decorate a class or a function."""
    return _MACROS.sub(lambda found: found[1] or found[3] or "", text)

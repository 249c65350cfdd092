"""Tools, the one interface to anything that has them, and their results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Protocol, TypeVar

from contextengine.core.context import CallContext
from contextengine.core.payloads import Json, as_object

T = TypeVar("T")

BUILTIN_SERVER = "contextengine"
ALWAYS_LOAD = "anthropic/alwaysLoad"
"""Marks a tool that a client with a tool search is not to defer."""
REQUIRES_USER = "anthropic/requiresUserInteraction"
"""Marks a tool that a client is to ask about on every call, whatever its rules allow."""


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool's definition, with the names and rules that the proxy has given it."""

    name: str
    """What clients see."""
    server: str
    original: str
    """What its own server calls it."""
    definition: Json
    revision: str = ""
    """The hash of the definition as its server sent it, whatever a wrapper has changed since."""
    aliases: tuple[str, ...] = ()
    read_only: bool = False
    pinned: bool = False
    """Listed in every exposure."""
    ask: bool = False
    """Callable only by its own name, so that the client's approval applies."""
    output_schema: Json | None = None
    """Taken out of the definition where results may be shortened."""

    @property
    def meta(self) -> Json:
        return as_object(self.definition.get("_meta"))

    @property
    def app_only(self) -> bool:
        """It is for an MCP App's interface, and must not be offered to the model."""
        visibility = as_object(self.meta.get("ui")).get("visibility")
        return isinstance(visibility, list) and "model" not in visibility

    @property
    def description(self) -> str:
        return str(self.definition.get("description") or "")

    @property
    def schema(self) -> Json:
        return as_object(self.definition.get("inputSchema"))

    @property
    def required(self) -> list[str]:
        """The names of the arguments that a call must give."""
        names = self.schema.get("required")
        return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []

    @property
    def listed(self) -> Json:
        definition = {**self.definition, "name": self.name}
        return marked(definition, REQUIRES_USER) if self.ask else definition


def matches(tool: Tool, globs: Iterable[str], *, any_case: bool = False) -> bool:
    return name_matches(tool.original, globs, any_case=any_case)


def name_matches(name: str, globs: Iterable[str], *, any_case: bool = False) -> bool:
    """`any_case` is for a rule that restricts, which a slip in capitals must not turn off."""
    return any(
        glob == name or fnmatchcase(name, glob) or (any_case and name_matches(name.lower(), [glob.lower()]))
        for glob in globs
    )


def rule_for(tool: Tool, rules: Mapping[str, T]) -> T | None:
    """The rule under the tool's own name, or else under the first glob that matches."""
    if tool.original in rules:
        return rules[tool.original]
    return next((rule for glob, rule in rules.items() if matches(tool, [glob])), None)


def marked(definition: Json, mark: str) -> Json:
    return {**definition, "_meta": {**as_object(definition.get("_meta")), mark: True}}


class Toolset(Protocol):
    """A downstream server, a feature's `ce_*` tools, or a wrapper around either."""

    def list(self) -> Sequence[Tool]:
        """The tools known now. Never waits and never starts anything."""

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        """An MCP tool result. A tool's own failure is a result; failing to reach it is an exception."""


class Wrapper:
    """A toolset that passes everything on. Subclasses override what they change."""

    def __init__(self, inner: Toolset) -> None:
        self.inner = inner

    def list(self) -> Sequence[Tool]:
        return self.inner.list()

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        return await self.inner.call(tool, arguments, context)


def text_result(text: str, **meta: Any) -> Json:
    """A built-in tool's answer. Each keyword becomes `_meta["contextengine/<keyword>"]`."""
    result: Json = {"content": [{"type": "text", "text": text}]}
    if meta:
        result["_meta"] = {f"contextengine/{key}": value for key, value in meta.items()}
    return result


def error_result(text: str) -> Json:
    return {**text_result(text), "isError": True}


def result_text(result: Json) -> str:
    """The text parts of a result, joined."""
    content = result.get("content")
    parts = [as_object(part) for part in content] if isinstance(content, list) else []
    return "\n".join(part["text"] for part in parts if isinstance(part.get("text"), str))

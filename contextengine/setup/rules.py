"""A client's rules about tools, and what each means for a server that is about to get another name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

Effect = Literal["deny", "ask"]
Covers = Callable[[str, Sequence[str]], bool]
"""Takes a server's name and its tools' names, which are empty until it has been connected to."""


class Untranslatable(Exception):
    """The rule may concern this server, and no list of tool names says the same."""


@dataclass(frozen=True)
class ToolRule:
    effect: Effect
    globs: Callable[[str, Sequence[str]], list[str]]
    file: Path
    project: Path | None = None


@dataclass(frozen=True)
class Obstacle:
    covers: Covers
    reason: str


@dataclass
class Rules:
    tools: list[ToolRule] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    skips_approval: str | None = None
    """Why the client would run the proxy's tools unasked, so that `ask` would ask nobody."""
    refuses_proxy: str | None = None

    def block(self, names: Sequence[object], reason: str) -> None:
        self.obstacles.append(Obstacle(lambda server, _: server in names, reason))

    def block_all(self, reason: str) -> None:
        self.obstacles.append(Obstacle(lambda *_: True, reason))

    def carry(self, server: str, tools: Sequence[str], project: Path | None) -> dict[Effect, list[str]]:
        """The server's `deny` and `ask` lists. Raises Untranslatable, with the reason, if it has to stay."""
        for obstacle in self.obstacles:
            if obstacle.covers(server, tools):
                raise Untranslatable(obstacle.reason)
        lists: dict[Effect, list[str]] = {"deny": [], "ask": []}
        for rule in self.tools:
            if project and rule.project and rule.project.resolve() != project.resolve():
                continue
            try:
                globs = rule.globs(server, tools)
            except Untranslatable:
                raise Untranslatable(f"a rule in {rule.file} depends on more than a tool's name") from None
            if globs and rule.project and not project:
                raise Untranslatable(f"a rule in {rule.file} holds in one project only, and the server is in all")
            if rule.effect == "deny" and "*" in globs:
                raise Untranslatable(f"it is denied as a whole in {rule.file}")
            lists[rule.effect] += globs + _renamed_by_the_client(globs, tools)
        if lists["ask"] and self.skips_approval:
            raise Untranslatable(f"it has ask rules, and {self.skips_approval}")
        return lists


def client_spelling(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def qualified_globs(pattern: str, head: str, separator: str, server: str) -> list[str]:
    """What a pattern for `<head><server><separator><tool>` says about this server's tools."""
    pattern, conditional, _ = pattern.strip().partition("(")
    own = [f"{head}{name}" for name in (server, client_spelling(server))]
    server_part, _, tool_part = pattern.removeprefix(head).partition(separator)
    if prefix := next((name + separator for name in own if pattern.startswith(name + separator)), None):
        glob = pattern.removeprefix(prefix) or "*"
    elif pattern in own:
        glob = "*"
    elif "*" not in pattern or not any((name + separator).startswith(pattern.partition("*")[0]) for name in own):
        return []
    elif not pattern.partition("*")[2]:
        glob = "*"
    elif tool_part and any(fnmatchcase(name, head + server_part) for name in own):
        glob = tool_part
    else:
        raise Untranslatable
    if conditional:
        raise Untranslatable
    return [glob]


def hook_covers(matcher: str, head: str, separator: str) -> Covers:
    """A matcher is a list of exact names, or else a regular expression."""

    def covers(server: str, tools: Sequence[str]) -> bool:
        prefix = f"{head}{client_spelling(server)}{separator}"
        if matcher in ("", "*") or prefix in matcher:
            return True
        names = [prefix + client_spelling(tool) for tool in ["", *tools]]
        if re.fullmatch(r"[\w|, -]+", matcher) and head.strip("_") not in matcher:
            return False
        try:
            return any(re.search(matcher, name) for name in names)
        except re.error:
            return True  # JavaScript may read what Python cannot

    return covers


def _renamed_by_the_client(globs: Sequence[str], tools: Sequence[str]) -> list[str]:
    """A client's rule for `files_delete` is about the tool `files.delete`."""

    def matched(name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in globs)

    return [tool for tool in tools if matched(client_spelling(tool)) and not matched(tool)]

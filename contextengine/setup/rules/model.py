"""A client's rules about tools, and what each means for a server that is about to get another name."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from contextengine.config.files.parsing import refuse_repeats
from contextengine.config.layouts import Place
from contextengine.core.payloads import Json, as_object
from contextengine.setup.clients import read_document, why_not_writable

Effect = Literal["deny", "ask"]
Covers = Callable[[str, Sequence[str]], bool]
"""Takes a server's name and its tools' names, which are empty until it has been connected to."""
Globs = Callable[[str, Sequence[str]], list[str]]
"""Takes the same, and says which of that server's tools a rule is about."""

_DECIDING_EVENTS = ("PreToolUse", "PermissionRequest", "BeforeTool", "preToolUse")
_WATCHING_EVENTS = ("PostToolUse", "PostToolUseFailure", "AfterTool", "postToolUse")


class Untranslatable(Exception):
    """A rule or feature keeps the server in its client. The message says why."""


@dataclass(frozen=True)
class ToolRule:
    effect: Effect
    globs: Globs
    file: Path
    project: Path | None = None
    priority: float = math.inf
    """Only in Gemini CLI can an allow rule outrank it."""


@dataclass(frozen=True)
class AllowList:
    """A list in a client's file that can allow the proxy's tools."""

    file: Path
    place: Place
    spell: Callable[[str, Sequence[str]], list[Any]] = field(compare=False)
    """Takes the proxy's name in the client and the names of its tools, and gives the list's items."""
    takes_globs: bool = False
    spelling: Callable[[str], str] = str
    """How the client writes a tool's own name in a rule."""
    spell_indirect: Callable[[str, Sequence[str], Sequence[str]], list[Any]] | None = field(default=None, compare=False)
    """For a client whose rules can test arguments: allows `ce_call` and its like for the tools that match globs."""
    terms: str = ""
    """Tells apart the rules that share a list but not their conditions."""
    announced_in: tuple[Path, Place] | None = None
    """A list that has to name the file before the client reads it."""


@dataclass(frozen=True)
class AllowRule:
    globs: Globs
    file: Path
    target: AllowList | None
    """Where its new spelling goes. None if the only place is a project's shared file or an administrator's."""
    project: Path | None = None
    priority: float = 0


@dataclass(frozen=True)
class Obstacle:
    """A reason why the servers that it covers cannot move."""

    covers: Covers
    reason: str


@dataclass
class ClientRules:
    """All of one client's rules and hooks, in a form that is the same for every client."""

    proxy_name: str
    """What the proxy's entry is to be called."""
    tools: list[ToolRule] = field(default_factory=list)
    allows: list[AllowRule] = field(default_factory=list)
    trust: AllowRule | None = None
    """What an entry's `"trust": true` amounts to."""
    obstacles: list[Obstacle] = field(default_factory=list)
    skips_approval: str | None = None
    """Why the client would run the proxy's tools unasked, so that `ask` would ask nobody."""
    refuses_proxy: str | None = None
    unreadable: str | None = None
    """Why these may not be all of the client's rules."""

    def block(self, names: Sequence[object], reason: str) -> None:
        self.obstacles.append(Obstacle(lambda server, _: server in names, reason))

    def block_all(self, reason: str) -> None:
        self.obstacles.append(Obstacle(lambda *_: True, reason))

    def add_hooks(self, settings: Json, file: Path, head: str, separator: str, for_all: Sequence[str] = ()) -> None:
        for event, groups in as_object(settings.get("hooks")).items():
            reason = f"a {event} hook in {file} would see other tool names behind the proxy"
            for group in map(as_object, as_list(groups)):
                matcher = str(group.get("matcher") or "")
                called = [as_object(hook).get("server") for hook in as_list(group.get("hooks"))]
                self.block(called, f"a {event} hook in {file} calls it by name")
                watches_some = event in _WATCHING_EVENTS and matcher not in ("", "*", ".*")
                if event in for_all or (head == "MCP:" and head in matcher):  # Cursor's matchers name no server
                    self.block_all(reason)
                elif event in _DECIDING_EVENTS or watches_some:
                    self.obstacles.append(Obstacle(hook_covers(matcher, head, separator), reason))

    def allowed(
        self, server: str, raw: Json, tools: Sequence[str], project: Path | None
    ) -> list[tuple[AllowList, list[str]]]:
        """Each allow rule's globs for this server, and where they go. Raises Untranslatable if one cannot follow."""
        allows, found = list(self.allows), []
        if self.trust and raw.get("trust") is True:
            allows.append(self.trust)
        for rule in allows:
            if not _holds_in(rule.project, project) or not (globs := rule.globs(server, tools)):
                continue
            if rule.target is None:
                raise Untranslatable(f"an allow rule in {rule.file} covers it, and has no place for its new name")
            if reason := why_not_writable(rule.target.file):
                raise Untranslatable(f"an allow rule names it, and {reason}")
            for tool in (tool for tool in tools if _matches(tool, globs)):
                against = [other.priority for other in self.tools if _matches(tool, _globs_of(other, server, tools))]
                if against and rule.priority > max(against):
                    raise Untranslatable(f"`{tool}` is allowed by a rule that overrides another")
            found.append((rule.target, globs))
        return found

    def check_obstacles(self, server: str, tools: Sequence[str]) -> None:
        for obstacle in self.obstacles:
            if obstacle.covers(server, tools):
                raise Untranslatable(obstacle.reason)

    def about_the_proxy(self, proxy: str, names: Mapping[str, str]) -> dict[Effect, list[str]]:
        """The tools that are denied or asked about under their new names, which `names` maps to their own."""
        lists: dict[Effect, list[str]] = {"deny": [], "ask": []}
        for rule in (rule for rule in self.tools if rule.project is None):
            with suppress(Untranslatable):
                globs = rule.globs(proxy, list(names))
                lists[rule.effect] += [literal(own) for name, own in names.items() if _matches(name, globs)]
        return lists

    def carry(self, server: str, tools: Sequence[str], project: Path | None) -> dict[Effect, list[str]]:
        """The server's `deny` and `ask` lists. Raises Untranslatable, with the reason, if it has to stay."""
        lists: dict[Effect, list[str]] = {"deny": [], "ask": []}
        for rule in self.tools:
            if not _holds_in(rule.project, project):
                continue
            globs = _globs_of(rule, server, tools)
            if globs and rule.project and not project:
                raise Untranslatable(f"a rule in {rule.file} holds in one project only, and the server is in all")
            if rule.effect == "deny" and "*" in globs:
                raise Untranslatable(f"it is denied as a whole in {rule.file}")
            lists[rule.effect] += globs + _renamed_by_the_client(globs, tools)
        if lists["ask"] and self.skips_approval:
            raise Untranslatable(f"it has ask rules, and {self.skips_approval}")
        return lists


def settings_documents(
    shared: Sequence[Path], projects: Sequence[Path], *patterns: str
) -> Iterator[tuple[Path, Json, Path | None]]:
    """Each file, what it holds, and the project that it is for."""
    local = [(file, project) for project in projects for pattern in patterns for file in sorted(project.glob(pattern))]
    for file, project in [*((file, None) for file in shared), *local]:
        document = read_document(file)
        for key in ("permissions", "hooks", "tools"):
            refuse_repeats(document.get(key), f"{file}: {key}")
        yield file, document, project


def as_list(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [value]
    return value if isinstance(value, list) else []


def literal(name: str, special: str = "*?[") -> str:
    """A glob in which these characters stand for themselves."""
    return "".join(f"[{character}]" if character in special else character for character in name)


def client_spelling(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def qualified_globs(pattern: str, head: str, separator: str, server: str, _tools: Sequence[str]) -> list[str]:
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


def qualified_or_bare(pattern: str, head: str, separator: str, server: str, tools: Sequence[str]) -> list[str]:
    return [pattern] if pattern in tools else qualified_globs(pattern, head, separator, server, tools)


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


def _holds_in(rules_project: Path | None, servers_project: Path | None) -> bool:
    return not (rules_project and servers_project) or rules_project.resolve() == servers_project.resolve()


def _globs_of(rule: ToolRule, server: str, tools: Sequence[str]) -> list[str]:
    try:
        return rule.globs(server, tools)
    except Untranslatable:
        raise Untranslatable(f"a rule in {rule.file} depends on more than a tool's name") from None


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def _renamed_by_the_client(globs: Sequence[str], tools: Sequence[str]) -> list[str]:
    """A client's rule for `files_delete` is about the tool `files.delete`."""
    return [tool for tool in tools if _matches(client_spelling(tool), globs) and not _matches(tool, globs)]

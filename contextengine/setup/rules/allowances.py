"""Carries a client's allow rules to the tools' new names, allowing exactly what they allowed before."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from contextengine.config.servers.spellings import approval_modes
from contextengine.config.settings import Settings
from contextengine.core.payloads import Json
from contextengine.setup.rules.model import AllowList, literal

Key = TypeVar("Key")

_OWN_TOOLS = ("ce_result", "ce_route", "ce_read", "ce_call")
ENTRY_LISTS = ("alwaysAllow", "autoApprove")


@dataclass(frozen=True)
class MovedServer:
    """A server that has left the client."""

    original: Json
    """Its entry there."""
    prefix: str
    tools: Sequence[str]
    withheld: Sequence[str]
    """Globs for those of its tools that are denied or asked about, which no allow rule reaches."""
    allowed: Sequence[tuple[AllowList, Sequence[str]]]
    """The globs of each rule that concerns it, and where the rule's new spelling goes."""


@dataclass
class Allowances:
    lists: dict[AllowList, list[str]] = field(default_factory=dict)
    """The new names for each of the client's lists."""
    in_entry: dict[str, list[str]] = field(default_factory=dict)
    """Those that the proxy's own entry allows, by the key that the servers' entries used."""
    through_doors: dict[AllowList, list[str]] = field(default_factory=dict)
    """Globs for the tools that a list allows through `ce_call` and `ce_read` too, so that they need not be listed."""
    preapproved: list[str] = field(default_factory=list)
    """Globs for the others, for the proxy's setting of that name."""

    def items(self, target: AllowList, proxy: str, separator: str) -> list[Any]:
        """With `ce_result`, since a job with nobody to ask has to be able to read on in a shortened result."""
        reader, route, *meta_tools = (name.replace("_", separator[0]) for name in _OWN_TOOLS)
        globs = self.through_doors.get(target)
        if not globs or not target.spell_indirect:
            return target.spell(proxy, [*self.lists[target], reader])
        return [
            *target.spell(proxy, [*self.lists[target], reader, route]),
            *target.spell_indirect(proxy, meta_tools, globs),
        ]


def carry_allowances(
    moved: Sequence[MovedServer], tools: Mapping[str, Sequence[str]], settings: Settings, *, routes: bool
) -> Allowances:
    """`tools` holds those of every server behind the proxy, by prefix. `routes` says that most will be hidden."""
    listed_as = {
        name: settings.listed_name(prefix, tool)
        for prefix, its in tools.items()
        for tool in its
        for name in (settings.listed_name(prefix, tool), f"{prefix}__{tool}")  # `ce_call` takes that spelling too
    }
    carried = Allowances()
    for server in moved:
        for target, globs in server.allowed:
            names = _new_names(server, globs, settings, target.spelling)
            patterns = _as_patterns(server, globs, names, listed_as)
            _extend(carried.lists, target, patterns if target.takes_globs else names)
            if routes and target.spell_indirect:
                _extend(carried.through_doors, target, patterns)
            else:
                carried.preapproved += patterns
        for key, (globs, exceptions) in _in_its_entry(server.original).items():
            excepted = _new_names(server, exceptions, settings)
            names = [name for name in _new_names(server, globs, settings) if name not in excepted]
            _extend(carried.in_entry, key, names)
            carried.preapproved += _as_patterns(server, globs, names, listed_as)
    carried.preapproved = list(dict.fromkeys(carried.preapproved))
    return carried


def _in_its_entry(original: Json) -> dict[str, tuple[list[str], list[str]]]:
    """The globs that an entry allows, and the tools that it excepts. Codex's are under `tools`."""
    modes = approval_modes(original)
    approved = [tool if tool == "*" else literal(tool) for tool, mode in modes.items() if mode == "approve"]
    found = {"tools": (approved, [literal(tool) for tool, mode in modes.items() if mode != "approve" and tool != "*"])}
    for key in ENTRY_LISTS:
        if isinstance(original.get(key), list):
            found[key] = ([literal(str(tool)) for tool in original[key]], [])
    return found


def _new_names(
    server: MovedServer, globs: Sequence[str], settings: Settings, spelling: Callable[[str], str] = str
) -> list[str]:
    """A tool that a rule names counts even if it was not listed, since a server's list can depend on its client."""
    known = set(map(spelling, server.tools))
    named = [glob for glob in globs if glob == literal(glob) and glob not in known]
    return [
        settings.listed_name(server.prefix, tool)
        for tool in (*server.tools, *named)
        if any(fnmatchcase(spelling(tool), glob) for glob in globs)
        and not any(glob == tool or fnmatchcase(tool, glob) for glob in server.withheld)
    ]


def _as_patterns(
    server: MovedServer, globs: Sequence[str], names: Sequence[str], listed_as: Mapping[str, str]
) -> list[str]:
    """A glob stays one where it matches no other tool, so that it also covers those that the server adds later."""
    patterns, left = [], list(names)
    for pattern in (f"{server.prefix}__{glob}" for glob in globs if "*" in glob):
        matched = {name: listed for name, listed in listed_as.items() if fnmatchcase(name, pattern)}
        covered = matched.keys() & set(names)
        if covered and set(matched.values()) <= set(names) and "[" not in pattern:
            patterns.append(pattern)
            left = [name for name in left if name not in covered]
    return [*patterns, *left]


def _extend(lists: dict[Key, list[str]], key: Key, names: Sequence[str]) -> None:
    if names:
        lists[key] = list(dict.fromkeys([*lists.get(key, ()), *names]))

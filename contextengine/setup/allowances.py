"""Carries a client's allow rules to the tools' new names, allowing exactly what they allowed before."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from contextengine.config.settings import Settings
from contextengine.config.spellings import approval_modes
from contextengine.core.payloads import Json
from contextengine.setup.rules import AllowList, Rules, client_spelling, literal

# A result that used to arrive whole may now be shortened, and a job with nobody to ask has to be able to read on.
_READER = "ce_result"
_DOORS = ("ce_route", "ce_read", "ce_call")
ENTRY_LISTS = ("alwaysAllow", "autoApprove")


@dataclass(frozen=True)
class Moved:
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
    preapproved: list[str] = field(default_factory=list)
    """All of them, for the proxy's setting of that name."""

    def items(self, target: AllowList, proxy_names: Iterable[str]) -> list[Any]:
        return [item for proxy in proxy_names for item in target.spell(proxy, self.lists[target])]


def carry_allowances(
    moved: Sequence[Moved], tools: Mapping[str, Sequence[str]], rules: Rules, settings: Settings, *, routes: bool
) -> Allowances:
    """`tools` holds those of every server behind the proxy, by prefix. `routes` says that most will be hidden."""
    every = [settings.listed_name(prefix, tool) for prefix, its in tools.items() for tool in its]
    carried, trusted = Allowances(), []
    for server in moved:
        for target, globs in server.allowed:
            names = _new_names(server, globs, settings, client_spelling if target.respells else str)
            patterns = _as_patterns(server, globs, names, every)
            carried.lists.setdefault(target, []).extend(patterns if target.takes_globs else names)
            carried.preapproved += patterns
            if target is rules.trust:
                trusted += patterns
        for key, (globs, exceptions) in _in_its_entry(server.original).items():
            excepted = _new_names(server, exceptions, settings)
            names = [name for name in _new_names(server, globs, settings) if name not in excepted]
            carried.in_entry.setdefault(key, []).extend(names)
            carried.preapproved += _as_patterns(server, globs, names, every)
    reader, *doors = (name.replace("_", settings.separator[0]) for name in (_READER, *_DOORS))
    covered = sum(any(fnmatchcase(name, pattern) for pattern in trusted) for name in every)
    if routes and rules.trust and 2 * covered > len(every):
        # Listing all these would save nothing. So the doors are allowed, and the proxy keeps other tools out of them.
        carried.lists[rules.trust] += doors
        carried.preapproved = [*trusted, "ce_call"]
    carried.lists = {target: _unique([*names, reader]) for target, names in carried.lists.items() if names}
    carried.in_entry = {key: _unique(names) for key, names in carried.in_entry.items() if names}
    carried.preapproved = _unique(carried.preapproved)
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
    server: Moved, globs: Sequence[str], settings: Settings, spelling: Callable[[str], str] = str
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


def _as_patterns(server: Moved, globs: Sequence[str], names: Sequence[str], every: Sequence[str]) -> list[str]:
    """A glob stays one where it matches no other tool, so that it also covers those that the server adds later."""
    patterns, left = [], list(names)
    for pattern in (f"{server.prefix}__{glob}" for glob in globs if "*" in glob):
        matched = {name for name in every if fnmatchcase(name, pattern)}
        if matched and matched <= set(names) and "[" not in pattern:
            patterns.append(pattern)
            left = [name for name in left if name not in matched]
    return [*patterns, *left]


def _unique(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))

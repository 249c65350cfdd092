"""A server's hierarchy without a model: its own description, and its tools grouped by the words in their names."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from contextengine.core.tools import Tool
from contextengine.packing.forms import clip
from contextengine.search.analyser import spaced, terms

OTHER = "other"
MAX_CATEGORIES = 12
SUMMARY_CHARACTERS = 200

_FEW_TOOLS = 5
_NAME_CHARACTERS = 200
# What a tool does to its subject, which says little about where it belongs.
_ACTIONS = """
    add all apply batch by cancel change check clear close copy create delete describe disable edit enable execute fetch
    find generate get info insert list load make manage mcp modify move new open patch post put query read remove rename
    retrieve run save search send set show start stop tool update upsert use view write
"""
_ACTION_TERMS = frozenset(terms(_ACTIONS))

Words = dict[str, str]
"""The words of a name in order, by their stems."""


@dataclass(frozen=True)
class Hierarchy:
    """A server's summary, and its tools by category."""

    summary: str
    categories: dict[str, tuple[Tool, ...]]
    described: bool = True
    """False if the server has no description, and the summary only repeats its tools."""


def derived(description: str, tools: Sequence[Tool]) -> Hierarchy:
    own = description.strip() or (tools[0].description.strip() if len(tools) == 1 else "")
    summary = clip(own or ", ".join(tool.original for tool in tools), SUMMARY_CHARACTERS)
    return Hierarchy(summary, categories(tools), bool(description.strip()))


def categories(tools: Sequence[Tool]) -> dict[str, tuple[Tool, ...]]:
    """Every tool in exactly one category, the largest first."""
    names = [_words(tool.original) for tool in tools]
    frequency = Counter(stem for name in names for stem in name)
    # A word in nearly every name is the server's prefix.
    prefixes = {stem for stem, count in frequency.items() if count > max(0.8 * len(tools), 1)}
    generic = prefixes | _ACTION_TERMS
    subjects = [_without(name, generic) for name in names]
    groups: dict[str, list[int]] = {}
    if len(tools) > _FEW_TOOLS:
        _group_by_shared_words(groups, subjects)
        _group_by_shared_words(groups, [_without(name, prefixes) for name in names])
    if not groups:
        keywords = [subject or name for subject, name in zip(subjects, names, strict=True)]
        return {_label(keywords): tuple(tools)} if tools else {}
    if rest := _unsorted(groups, len(tools)):
        groups.setdefault(OTHER, []).extend(rest)
    ordered = sorted(groups, key=lambda label: (label == OTHER, -len(groups[label])))
    return {label: tuple(tools[position] for position in groups[label]) for label in ordered}


def _group_by_shared_words(groups: dict[str, list[int]], names: Sequence[Words]) -> None:
    """Again and again, the word that most of the unsorted tools share becomes a category."""
    holders: defaultdict[str, set[int]] = defaultdict(set)
    for position in _unsorted(groups, len(names)):
        for stem in names[position]:
            holders[stem].add(position)
    while holders and len(groups) < MAX_CATEGORIES:
        stem = max(holders, key=lambda stem: len(holders[stem]))
        members = sorted(holders[stem])
        if len(members) < 2:
            return
        # Words that they all share belong to the label: "pull request", not "pull".
        shared = [
            word for other, word in names[members[0]].items() if len(holders[other] & holders[stem]) == len(members)
        ]
        groups.setdefault(" ".join(shared[:3]), []).extend(members)
        for position in members:
            for other in names[position]:
                holders[other].discard(position)


def _unsorted(groups: dict[str, list[int]], count: int) -> list[int]:
    return sorted(set(range(count)).difference(*groups.values()))


def _label(names: Sequence[Words]) -> str:
    """For tools that are not worth dividing: what each name adds to those before it."""
    said: set[str] = set()
    phrases = []
    for name in names:
        if fresh := list(_without(name, said).values()):
            phrases.append(" ".join(fresh[:3]))
            said.update(name)
    return ", ".join(phrases[:_FEW_TOOLS]) + (" and more" if len(phrases) > _FEW_TOOLS else "") or "tools"


def _words(name: str) -> Words:
    words = spaced(name[:_NAME_CHARACTERS].replace("/", " ")).lower().split()
    return {" ".join(stems): word for word in words if not word.isdigit() and (stems := terms(word))}


def _without(name: Words, stems: set[str]) -> Words:
    return {stem: word for stem, word in name.items() if stem not in stems}

"""Which tools and servers a role may use."""

import re

from contextengine.config.servers.entry import ServerEntry
from contextengine.config.teams import ToolRules
from contextengine.core.names import SEPARATORS, qualify, spellings
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.downstream.fleet import Roster

# They only lead to other tools, so an allow list need not name them.
_META_TOOLS = ("ce_route", "ce_read", "ce_call", "ce_result")
_ANY_NAME = "\0"


def may_use(rules: ToolRules | None, tool: Tool) -> bool:
    if rules is None:
        return True
    if tool.server == BUILTIN_SERVER and tool.original in _META_TOOLS:
        return not rules.denies(*tool.aliases)
    return rules.permits(tool.name, *tool.aliases, *spellings(tool.server, tool.original))


def tool_named(entry: ServerEntry, original: str) -> Tool:
    """Enough of a tool for `may_use`."""
    return Tool(
        qualify(entry.tool_prefix, original), entry.name, original, {}, aliases=spellings(entry.tool_prefix, original)
    )


def usable_servers(rules: ToolRules | None, roster: Roster, tools: tuple[Tool, ...]) -> Roster:
    """Without the servers that have nothing for the role. `tools` are those that it may use."""
    if rules is None:
        return roster
    offering = {tool.server for tool in tools}
    return Roster(
        (s for s in roster if s.name in offering or (not s.listed and could_offer(rules, s.name, s.entry.prefix))),
        {name: reason for name, reason in roster.skipped.items() if could_offer(rules, name, None)},
    )


def could_offer(rules: ToolRules, server: str, prefix: str | None) -> bool:
    """For a server whose tools are not known."""
    heads = [name and name + separator for name in {server, prefix} if name is not None for separator in SEPARATORS]
    starts = [""] if rules.allow is None else [re.split(r"[*?\[]", glob)[0] for glob in rules.allow]
    allowed = any(head.startswith(start) or start.startswith(head) for head in heads for start in starts)
    return allowed and not rules.denies(*(head + _ANY_NAME for head in heads))

"""Gathers what `approve` should show, from the servers as they are now."""

import asyncio

from contextengine.calls.approvals.registry import DefinitionChange, Registry
from contextengine.core.errors import ConfigError
from contextengine.core.names import nearest, qualify, spellings
from contextengine.downstream.fleet import Fleet
from contextengine.downstream.server import Downstream


async def changes_to_review(
    fleet: Fleet, registry: Registry, name: str | None
) -> tuple[list[DefinitionChange], list[str]]:
    """The changes of one server, of one tool in any spelling, or all; and why any server could not be asked."""
    named = fleet.get(name) if name else None
    likely = [named] if named else [s for s in fleet.of().possible_owners(name or "") if s.entry.tool_prefix]
    if likely:
        await asyncio.gather(*(server.up_to_date() for server in likely), return_exceptions=True)  # see `unreachable`
    else:
        await fleet.connect_all()
    servers = {server.id: server for server in likely or fleet}
    unreachable = [status.error for server in servers.values() if (status := server.status()).error]
    one_tool = name is not None and named is None

    def is_meant(server: Downstream, tool: str) -> bool:
        return not one_tool or name in (tool, f"{server.name}.{tool}", *spellings(server.entry.tool_prefix, tool))

    offered = {(server.id, tool.original) for server in servers.values() for tool in server.list()}
    present = await registry.changes()
    # An earlier version of a tool that is on offer was most likely taken back, so only its name brings it up.
    passed_over = {(change.server, change.tool) for change in present} if one_tool else offered
    earlier = [change for change in await registry.earlier_changes() if (change.server, change.tool) not in passed_over]
    changes = [c for c in present + earlier if c.server in servers and is_meant(servers[c.server], c.tool)]
    owners = {change.server for change in changes} or {s for s, tool in offered if is_meant(servers[s], tool)}
    if name and one_tool and not owners:
        close = nearest(name, [*servers, *(qualify(servers[s].entry.tool_prefix, tool) for s, tool in offered)])
        suggestion = f"Nearest: {', '.join(close)}." if close else "With no name, `approve` shows every change."
        raise ConfigError(f"There is no server or tool named `{name}`. {suggestion}")
    if one_tool and changes and len(owners) > 1:
        raise ConfigError(f"`{name}` changed on {' and '.join(sorted(owners))}. Name the server first, then the tool.")
    return changes, unreachable

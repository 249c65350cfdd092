"""The line of instructions that the proxy gives every client."""

from collections.abc import Sequence

from contextengine.config.clients import Profile

_HOW_TO_ROUTE = "Call ce_route with the task in plain words to find them, then call them with ce_read or ce_call."


def own_instructions(servers: Sequence[str], profile: Profile, *, lists_all: bool) -> str:
    """One line that names the servers. It is short, because Codex repeats it in every tool's description."""
    how = "" if lists_all else f" {_HOW_TO_ROUTE}"
    if not servers:
        return f"This server fronts the user's other MCP servers.{how}"
    names = [" ".join(name.split()) for name in servers[: profile.instruction_bytes]]
    while True:
        more = f" and {len(servers) - len(names):,} more" if len(names) < len(servers) else ""
        line = f"Tools of {', '.join(names)}{more}, each named after its server."
        if len(f"{line}{how}".encode(errors="replace")) <= profile.instruction_bytes or not names:
            return f"{line}{how}"
        names.pop()

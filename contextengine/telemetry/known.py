"""What the config and the cached listings say of the servers, for reports that must start none."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class KnownTool:
    name: str
    original: str
    description: str
    permitted: bool
    pinned: bool
    withheld: bool
    """Its definition has changed, and waits for the user's approval."""


@dataclass(frozen=True, slots=True)
class KnownServer:
    name: str
    prefix: str
    tools: tuple[KnownTool, ...] | None
    """None if it has never listed them."""
    problem: str | None = None
    """Why its entry in the config cannot be used."""

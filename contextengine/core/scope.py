"""On whose behalf something runs."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Scope:
    """Comes from a flag, the config, a token or the SDK's caller, never from a tool argument.

    With no role, the caller is the owner and sees the whole workspace.
    """

    workspace: str = "default"
    role: str | None = None

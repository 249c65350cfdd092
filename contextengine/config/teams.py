"""Settings for serving a team: who is let in, what each role may use, and what each workspace may spend."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal

from pydantic import Field

from contextengine.config.section import Section

EVERY_OTHER = "*"
"""The key for the roles or workspaces that have no entry of their own."""

WEB_ADDRESS = r'^https?://[^/\s"\\]+[^\s"\\]*$'


class ToolRules(Section):
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()

    def permits(self, *spellings: str) -> bool:
        return (self.allow is None or _matches(spellings, self.allow)) and not self.denies(*spellings)

    def denies(self, *spellings: str) -> bool:
        return _matches(spellings, self.deny)


class RoleRules(Section):
    tools: ToolRules | None = None
    resources: ToolRules | None = None
    prompts: ToolRules | None = None


class RolePolicy(Section):
    """What one role may do to memory. What it may read is up to each record."""

    keys: tuple[str, ...] = ("*",)
    kinds: tuple[Literal["fact", "note", "event", "handoff"], ...] = ("fact", "note", "event", "handoff")
    erase: Literal["none", "readable", "all"] = "readable"
    export: bool = True


class Limits(Section):
    calls_per_minute: int | None = Field(None, ge=1, le=10**9)
    model_usd_per_day: float | None = Field(None, ge=0)


class JwtSettings(Section):
    issuer: str = Field(pattern=WEB_ADDRESS)
    audience: str = Field(min_length=1)
    jwks_url: str | None = Field(None, pattern=WEB_ADDRESS)
    """By default the issuer is asked for it."""
    workspace_claim: str | None = Field("workspace", min_length=1)
    """With none, everyone is in the configured workspace."""
    role_claim: str = Field("role", min_length=1)


def _matches(spellings: Iterable[str], globs: tuple[str, ...]) -> bool:
    return any(glob == name or fnmatchcase(name, glob) for name in spellings for glob in globs)

"""Settings for serving a team: who is let in, what each role may use, and what each workspace may spend."""

from typing import Literal

from pydantic import Field

from contextengine.config.section import Section
from contextengine.core.tools import name_matches

EVERY_OTHER = "*"
"""The key for the roles or workspaces that have no entry of their own."""

WEB_ADDRESS = r'^https?://[^/\s"\\]+[^\s"\\]*$'


class ToolRules(Section):
    allow: tuple[str, ...] | None = Field(None, description="If given, only what matches these globs is permitted.")
    deny: tuple[str, ...] = Field((), description="What matches these globs is refused, even if allowed.")

    def permits(self, *spellings: str) -> bool:
        allowed = self.allow is None or any(name_matches(name, self.allow) for name in spellings)
        return allowed and not self.denies(*spellings)

    def denies(self, *spellings: str) -> bool:
        return any(name_matches(name, self.deny, any_case=True) for name in spellings)


class RoleRules(Section):
    tools: ToolRules | None = Field(None, description="Rules on `server__tool` names.")
    resources: ToolRules | None = Field(None, description="Rules on resource URIs.")
    prompts: ToolRules | None = Field(None, description="Rules on `server__prompt` names.")


class RolePolicy(Section):
    """What one role may do to memory. What it may read is up to each record."""

    keys: tuple[str, ...] = Field(("*",), description="Globs on the keys of the facts that the role may write.")
    kinds: tuple[Literal["fact", "note", "event", "handoff"], ...] = Field(
        ("fact", "note", "event", "handoff"), description="The kinds of record that it may write."
    )
    erase: Literal["none", "readable", "all"] = Field("readable", description="Which records it may erase.")
    export: bool = Field(True, description="Whether it may export what it can read.")


class Limits(Section):
    calls_per_minute: int | None = Field(None, ge=1, le=10**9, description="Calls and other requests in a minute.")
    model_usd_per_day: float | None = Field(None, ge=0, description="Dollars a day for the engine's own model calls.")


class JwtSettings(Section):
    issuer: str = Field(pattern=WEB_ADDRESS, description="Must match the token's `iss`.")
    audience: str = Field(min_length=1, description="Must match the token's `aud`.")
    jwks_url: str | None = Field(None, pattern=WEB_ADDRESS, description="The address of the issuer's public keys.")
    workspace_claim: str | None = Field("workspace", min_length=1, description="The claim with the workspace.")
    role_claim: str = Field("role", min_length=1, description="The claim with the role.")

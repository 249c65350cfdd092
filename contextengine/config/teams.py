"""Settings for serving a team: who is let in, what each role may use, and what each workspace may spend."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from pydantic import Field

from contextengine.config.section import Section

EVERY_OTHER = "*"
"""The key for the roles or workspaces that have no entry of their own."""

_WEB_ADDRESS = r'^https?://[^/\s"\\]+[^\s"\\]*$'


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


class Limits(Section):
    calls_per_minute: int | None = Field(None, ge=1, le=10**9)
    model_usd_per_day: float | None = Field(None, ge=0)


class JwtSettings(Section):
    issuer: str = Field(pattern=_WEB_ADDRESS)
    audience: str = Field(min_length=1)
    jwks_url: str | None = Field(None, pattern=_WEB_ADDRESS)
    """By default the issuer is asked for it."""
    workspace_claim: str | None = Field("workspace", min_length=1)
    """With none, everyone is in the configured workspace."""
    role_claim: str = Field("role", min_length=1)


class TeamSettings(Section):
    roles: dict[str, RoleRules] = Field(default_factory=dict)
    limits: dict[str, Limits] = Field(default_factory=dict)
    jwt: JwtSettings | None = None
    token_file: str | None = Field(None, min_length=1)
    public_url: str | None = Field(None, pattern=_WEB_ADDRESS)
    drain_timeout: float = Field(25, ge=0)

    def ruled_as(self, role: str | None) -> str | None:
        """The key of `roles` that binds this role. The owner is bound by none."""
        return None if role is None else next((key for key in (role, EVERY_OTHER) if key in self.roles), None)

    def rules_of(self, role: str | None) -> RoleRules | None:
        key = self.ruled_as(role)
        return None if key is None else self.roles[key]

    def limits_of(self, workspace: str) -> Limits | None:
        """A workspace's own entry overrides the general one, key by key."""
        general, own = self.limits.get(EVERY_OTHER), self.limits.get(workspace)
        return general.model_copy(update=own.model_dump(exclude_unset=True)) if general and own else own or general


def _matches(spellings: Iterable[str], globs: tuple[str, ...]) -> bool:
    return any(glob == name or fnmatchcase(name, glob) for name in spellings for glob in globs)

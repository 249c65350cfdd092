"""On whose behalf something runs, and the one way that a caller's arguments become that."""

from dataclasses import dataclass, field, replace
from pathlib import PurePath
from uuid import UUID

from contextengine.core.errors import CallRefused, InvalidName
from contextengine.core.payloads import one_line

LONGEST_NAME = 500


@dataclass(frozen=True, slots=True)
class Scope:
    """A workspace and a role. It comes from a flag, the config, a token or the SDK's caller, never a tool argument.

    With no role, the caller is the owner and sees the whole workspace.
    """

    workspace: str = "default"
    role: str | None = None
    entities: tuple[str, ...] | None = field(default=None, compare=False, repr=False, kw_only=True)
    """The only entities that a turn may reach, its own first. It is the same caller, so comparisons ignore this."""

    def check_reaches(self, entity: str) -> None:
        if self.entities is not None and entity not in self.entities:
            raise CallRefused(
                f"This turn is about {self.entities[0]}, and cannot reach another entity. Leave `entity` out."
            )


class ResolvedScope(Scope):
    """The scope of a call that is already running. Its names are used exactly as the config or the token has them."""


def resolve_scope(default: Scope, role: object = None, workspace: object = None, scope: object = None) -> Scope:
    """The scope that a method's `role`, `workspace` and `scope` arguments mean. What is left out is the default's."""
    if scope is not None:
        if not isinstance(scope, Scope) or role is not None or workspace is not None:
            raise InvalidName("Give either `scope=Scope(workspace, role)`, or `role` and `workspace`.")
        if isinstance(scope, ResolvedScope):
            return Scope(scope.workspace, scope.role, entities=scope.entities)
        checked = resolve_scope(Scope(checked_name(scope.workspace, "workspace")), scope.role)
        return replace(checked, entities=scope.entities)
    return Scope(
        default.workspace if workspace is None else checked_name(workspace, "workspace"),
        default.role if role is None else checked_name(role, "role"),
    )


def checked_name(given: object, argument: str) -> str:
    """The name, trimmed. An empty one is refused, because it would mean the owner, or everyone's entity."""
    name = one_line(str(given)) if isinstance(given, str | int | UUID | PurePath) else ""
    if not 0 < len(name) <= LONGEST_NAME:
        raise InvalidName(f"`{argument}` is a name of 1 to {LONGEST_NAME} characters.")
    return name

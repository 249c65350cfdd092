"""A verified caller, and the error for one that is refused."""

import math
from dataclasses import dataclass

from contextengine.core.errors import ContextEngineError
from contextengine.core.scope import Scope

_MAX_NAME = 200


@dataclass(frozen=True)
class Principal:
    id: str
    """Stays the same when a JWT is renewed. Empty on a server that needs no token."""
    scope: Scope
    expires: float = math.inf


class Refused(ContextEngineError):
    """A refused caller. `status` is 401 for a bad token, 403 for one with no scope, 503 if it cannot be checked."""

    def __init__(self, message: str, status: int = 401) -> None:
        super().__init__(message)
        self.status = status


def is_name(value: object) -> bool:
    """Whether it can name a workspace or a role. `*` stands for all of them in the settings."""
    plain = isinstance(value, str) and 0 < len(value) <= _MAX_NAME and value.isprintable() and value == value.strip()
    return plain and value != "*"

"""Which entity is meant when a call names none."""

import asyncio
import logging
from pathlib import Path
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import ContextEngineError
from contextengine.core.payloads import as_object
from contextengine.core.turns import TurnContext
from contextengine.memory.fields import one_line

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 3.0


class Projects:
    def __init__(self, folder: Path | None) -> None:
        self.configured = _entity(folder) if folder else None
        self._roots: WeakKeyDictionary[Connection, tuple[int, str | None]] = WeakKeyDictionary()
        """Each client's project, and how often its roots had changed when it was asked."""

    async def current(self, context: CallContext) -> str | None:
        """`--project`, or else the client's first root. A stateless client is not asked: it would have to retry."""
        if isinstance(context, TurnContext) and context.entity:
            return context.entity
        connection = context.connection
        if self.configured or connection.stateless or "roots" not in context.capabilities:
            return self.configured
        changes = connection.roots_changes
        if connection not in self._roots or self._roots[connection][0] != changes:
            self._roots[connection] = changes, await _first_root(context)
        return self._roots[connection][1]


async def _first_root(context: CallContext) -> str | None:
    from urllib.request import url2pathname

    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            roots = (await context.ask("roots/list", {})).get("roots")
        uri = as_object(roots[0]).get("uri") if isinstance(roots, list) and roots else None
        if not isinstance(uri, str) or not uri.startswith("file:"):
            return None
        return _entity(Path(url2pathname(urlsplit(uri).path)))
    except (TimeoutError, ContextEngineError, ValueError, OSError) as error:
        log.warning("The client named no root (%s), so memory defaults to `user`", type(error).__name__)
        return None


def _entity(folder: Path) -> str:
    """By the whole path, since many projects have a folder called `api`."""
    return one_line(f"project:{folder.expanduser().resolve().as_posix()}")

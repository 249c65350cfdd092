"""Write-back in the proxy: the results of the tools that `write_back` names go into memory, off the call's path."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping
from fnmatch import fnmatchcase

from contextengine.calls.results.budget import is_final
from contextengine.core.background import Background
from contextengine.core.context import CallContext
from contextengine.core.payloads import Json, one_line
from contextengine.core.records import USER, now
from contextengine.core.scope import LONGEST_NAME, Scope
from contextengine.core.tools import Tool, Toolset, Wrapper
from contextengine.memory.projects import Projects
from contextengine.memory.write.extraction import Extractor, Turn, named_result

log = logging.getLogger(__name__)

_MOST_WAITING = 200
_CLOSING_SECONDS = 3.0


class WriteBackQueue:
    """Writes results to memory one at a time, so that a later result supersedes an earlier one."""

    def __init__(self, extractor: Extractor) -> None:
        self._extractor = extractor
        self._background = Background()
        self._writing = asyncio.Lock()
        self._waiting = 0

    def put(self, scope: Scope, entity: str, turn: Turn) -> None:
        if self._waiting >= _MOST_WAITING:
            log.warning("A result was not written back: %d are waiting already", self._waiting)
            return
        self._waiting += 1
        self._background.spawn(self._write(scope, entity, turn))

    async def drain(self) -> None:
        await self._background.drain()

    async def close(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.drain(), _CLOSING_SECONDS)
        await self._background.close()

    async def _write(self, scope: Scope, entity: str, turn: Turn) -> None:
        try:
            async with self._writing:
                # A role's results are its own, and so is what comes of them.
                outcome = await self._extractor.write_back(scope, entity, turn, scope.role and [scope.role])
            log.info("Write-back: %d written, %d rejected", outcome.written, outcome.rejected)
        finally:
            self._waiting -= 1


class Watched(Wrapper):
    """Queues the results of the tools that `write_back` names, to be written to memory."""

    def __init__(
        self, inner: Toolset, rules: Mapping[str, str | None], projects: Projects, queue: WriteBackQueue
    ) -> None:
        super().__init__(inner)
        self._rules = rules
        self._projects = projects
        self._queue = queue

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        names = (tool.name, *tool.aliases)
        chosen = [rule for glob, rule in self._rules.items() if any(fnmatchcase(name, glob) for name in names)]
        began = now()
        result = await self.inner.call(tool, arguments, context)
        if chosen and result.get("isError") is not True and is_final(result):
            if entity := await self._entity(chosen[0], arguments, context):
                self._queue.put(context.scope, entity, Turn(began, results=[named_result((tool.name, result))]))
            else:
                log.warning("%s was not written back: its argument `%s` names no entity", tool.name, chosen[0])
        return result

    async def _entity(self, argument: str | None, arguments: Json, context: CallContext) -> str | None:
        if argument is None:
            return await self._projects.current(context) or USER
        name = arguments.get(argument)
        return one_line(str(name)) if isinstance(name, str | int) and len(str(name)) <= LONGEST_NAME else None

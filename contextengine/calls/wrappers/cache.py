"""Answers a repeated call from memory, for the tools that the user names."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cachetools import LRUCache

from contextengine.calls.wrappers.failures import hint, is_plain
from contextengine.config.servers.entry import ServerEntry
from contextengine.core.context import CallContext
from contextengine.core.payloads import Json, digest, encode
from contextengine.core.protocol import needs_input
from contextengine.core.tools import Tool, Toolset, Wrapper, rule_for
from contextengine.core.trace import span

_MAX_BYTES = 16 * 1024 * 1024
_ENTRY_BYTES = 1000  # so that many small results are bounded too


class ResultCache:
    """One server's results. They are kept encoded, so that no caller can change another's."""

    def __init__(self) -> None:
        self.generation = 0
        self._entries: LRUCache[str, tuple[float, bytes]] = LRUCache(
            _MAX_BYTES, getsizeof=lambda entry: len(entry[1]) + _ENTRY_BYTES
        )
        self._writes = 0

    def get(self, key: str, ttl: float) -> Json | None:
        if key not in self._entries or time.time() - self._entries[key][0] >= ttl:
            return None
        result: Json = json.loads(self._entries[key][1])
        return result

    def put(self, key: str, result: Json, generation: int) -> None:
        """A result is not kept if a write overlapped its call, since it may show the state before that."""
        if generation != self.generation or self._writes or len(encoded := encode(result)) > _MAX_BYTES // 4:
            return
        self._entries[key] = (time.time(), encoded)

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._entries.clear()
        self._writes += 1
        try:
            yield
        finally:
            self._writes -= 1
            self.generation += 1


class Cached(Wrapper):
    def __init__(self, inner: Toolset, entry: ServerEntry, cache: ResultCache) -> None:
        super().__init__(inner)
        self._entry = entry
        self._cache = cache

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        if self._writes(tool):
            with self._cache.writing():
                return await self.inner.call(tool, arguments, context)
        ttl = rule_for(tool, self._entry.cache)
        if not ttl or not is_plain(context):
            return await self.inner.call(tool, arguments, context)
        key, generation = self._key(tool, arguments, context), self._cache.generation
        with span("cache") as step:
            result = self._cache.get(key, ttl)
            step.attributes["hit"] = result is not None
        if result is None:
            result = await self.inner.call(tool, arguments, context)
            if result.get("isError") is not True and not needs_input(result):
                self._cache.put(key, result, generation)
        return result

    def _writes(self, tool: Tool) -> bool:
        """Whether the tool may write. An unannotated one counts as a read only if `cache` names it without a glob."""
        marked = hint(tool, "readOnlyHint") is False or hint(tool, "destructiveHint") is True
        return not tool.read_only and (marked or not self._entry.cache.get(tool.original))

    def _key(self, tool: Tool, arguments: Json, context: CallContext) -> str:
        scope, connection, entry = context.scope, context.connection, self._entry
        process = [entry.key, connection.id if entry.isolation == "connection" else None, connection.roots_changes]
        return digest([scope.workspace, scope.role, process, tool.original, tool.revision, arguments])

"""The half of `engine.memory` that only reads."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase
from functools import partial
from typing import TypedDict, Unpack

from contextengine.config.model import Config
from contextengine.config.projects import ProjectFinder
from contextengine.core.advice import NOT_RUNNING
from contextengine.core.blocks import Block
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused, ConfigError
from contextengine.core.payloads import Json
from contextengine.core.records import USER, Link, Record
from contextengine.core.scope import Scope
from contextengine.memory.fields import name_of, storable, text_of
from contextengine.memory.maintenance import exchange
from contextengine.memory.maintenance.upkeep import MemoryUpkeep
from contextengine.memory.model import MemoryModel
from contextengine.memory.policy import MemoryPolicy
from contextengine.memory.projects import Projects, names_of
from contextengine.memory.recall.answers import Answer, answer
from contextengine.memory.recall.dates import parse_time
from contextengine.memory.recall.finder import Recalled, RecordFinder, blocks, hits, note_in_trace, present
from contextengine.memory.recall.rendering import Hit, some_of
from contextengine.memory.versions import Versions, numbered
from contextengine.models.embedder import Embedder
from contextengine.models.tokens import Tokenizers
from contextengine.store.records.queries import RecordStore

DEFAULT_LIMIT = 10

_ENTITIES_NAMED = 20
_OFFERED = 20


class MemoryCaller(TypedDict, total=False):
    """On whose behalf a method runs. What is left out comes from the config."""

    role: str | None
    workspace: str | None
    scope: Scope | None
    project: str | None
    """The entity that an omitted `entity` means."""


class MemoryReader:
    def __init__(
        self,
        config: Config,
        projects: ProjectFinder,
        store: RecordStore,
        tokenizers: Tokenizers,
        embedder: Embedder,
        model: MemoryModel,
        upkeep: MemoryUpkeep,
    ) -> None:
        self.projects = Projects(projects)
        self._settings = config.settings
        self._store = store
        self._tokenizers = tokenizers
        self._finder = RecordFinder(store, embedder)
        self._model = model
        self._upkeep = upkeep
        self._running = False

    async def recall(
        self,
        query: str | None = None,
        *,
        entity: str | None = None,
        limit: int = DEFAULT_LIMIT,
        deep: bool = False,
        messages: Collection[str] | None = None,
        **caller: Unpack[MemoryCaller],
    ) -> Recalled:
        """The best matches within `memory_budget`; with no query, the current state and the open handoffs."""
        scope, home = self._resolve(**caller)
        query, entity = text_of(query), name_of(entity)
        if not isinstance(limit, int) or limit < 1:
            raise CallRefused("`limit` is a whole number above 0.")
        entities = await self._finder.meant(scope, entity, home, query)
        if query:
            found, more = await self._finder.search(scope, entities, query, limit, deep=deep, messages=messages), 0
        else:
            found, more = await self._finder.state(scope, entities, limit, deep=deep, inbox=not entity)
        closing = [] if found else ["Nothing in memory matches." if query else "Nothing is remembered here."]
        if not entity and not (query and found):
            others = [name for name in await self.entities(**caller) if name not in entities]
            closing += [f"Other entities: {some_of(others, _ENTITIES_NAMED)}."] if others else []
        if entity and not found and (alike := await self._finder.namesakes(scope, entity)):
            closing.append(f"Names are exact; there is {some_of(alike, _ENTITIES_NAMED)}.")
        recalled = await self._present(found, query, more, " ".join(closing))
        if query:
            await self._upkeep.used(scope, recalled.records)
        return recalled

    async def ask(self, question: str, *, entity: str | None = None, **caller: Unpack[MemoryCaller]) -> Answer:
        """An answer that cites record ids; with no model, the records. It looks in the cold tier if it has to."""
        recalled = await self.recall(question, entity=entity, limit=_OFFERED, **caller)
        if not recalled.records or any(record.kind == "summary" for record in recalled.records):
            recalled = await self.recall(question, entity=entity, limit=_OFFERED, deep=True, **caller)
        return await answer(self._model, self._resolve(**caller)[0], question, recalled, self._settings.memory_budget)

    async def offer(self, query: str, context: CallContext, *, entity: str | None = None) -> Sequence[Block]:
        """Memory as a Source: the entity's hot records, and those that match. Pins and handoffs come first."""
        scope, home = context.scope, await self.projects.current(context) or USER
        entities = await self._finder.meant(scope, name_of(entity), home, query)
        hot, _ = await self._finder.state(scope, entities, _OFFERED, deep=False, inbox=not entity)
        search = partial(self._finder.search, deep=False, messages=())  # no other conversation's words unasked
        matching = await search(scope, entities, query, _OFFERED) if query.strip() else []
        await self._upkeep.used(scope, [hit.record for hit in matching])
        best = {hit.record.id: replace(hit, score=1 + 1 / place) for place, hit in enumerate(matching, 1)}
        found = [*best.values(), *(hit for hit in hot if hit.record.id not in best)]
        note_in_trace([record for hit in found for record in hit.records])
        offered = await asyncio.to_thread(blocks, found, query, await self._tokenizers.ready())
        first = {hit.record.id for hit in found if hit.record.pinned or hit.record.kind == "handoff"}
        return [replace(block, priority=int(block.id in first)) for block in offered]

    async def get(self, id: str, **caller: Unpack[MemoryCaller]) -> Record | None:
        async with self._store.reading(self._resolve(**caller)[0]) as records:
            return next(iter(await numbered(records, await records.get([name_of(id)]))), None)

    async def facts(
        self, pattern: str = "*", *, entity: str | None = None, **caller: Unpack[MemoryCaller]
    ) -> list[Hit]:
        """The current value of each key that matches a glob, cold ones included, with any values in conflict."""
        (scope, entity), pattern = self._about(entity, caller), text_of(pattern) or "*"
        async with self._store.reading(scope) as records:
            keyed = await records.versions(await names_of(records, entity))
            current = {v.key: v.id for v in keyed if v.kind == "fact" and fnmatchcase(v.key, pattern)}
            return await hits(records, {current[key]: 0.0 for key in sorted(current)}, Versions(keyed))

    async def history(self, key: str, *, entity: str | None = None, **caller: Unpack[MemoryCaller]) -> list[Record]:
        """Every version of a key, oldest first."""
        scope, entity = self._about(entity, caller)
        async with self._store.reading(scope) as records:
            keyed = await records.versions(await names_of(records, entity), name_of(key))
            return await numbered(records, await records.get([v.id for v in keyed if v.kind == "fact"]))

    async def events(
        self,
        since: date | str | None = None,
        until: date | str | None = None,
        *,
        entity: str | None = None,
        **caller: Unpack[MemoryCaller],
    ) -> list[Record]:
        """The events between two times, both included, in the order they happened."""
        scope, entity = self._about(entity, caller)
        try:
            start, end = parse_time(since) if since else None, parse_time(until, end_of_day=True) if until else None
        except ValueError as error:
            raise CallRefused(f"For `since` and `until`, {error}.") from None
        async with self._store.reading(scope) as records:
            find = partial(records.find, kind="event", since=start, until=end)
            found = [event for name in await names_of(records, entity) for event in await find(entity=name)]
        return sorted((event for event in found if not event.expired), key=lambda event: event.time)

    async def graph(self, *, entity: str | None = None, **caller: Unpack[MemoryCaller]) -> list[tuple[str, Link]]:
        """The relations that the entity's current records state, each with its record's id."""
        scope, entity = self._about(entity, caller)
        async with self._store.reading(scope) as records:
            names = await names_of(records, entity)
            versions = Versions(await records.versions(names))
            live = {row.id for row in await records.index.outlines(names, deep=True)}
            links = await records.graph.links(names)
        return [(id, link) for id, link in links if id in live and not versions.superseded(id)]

    async def entities(self, **caller: Unpack[MemoryCaller]) -> dict[str, int]:
        """How many records the caller can read of each, the last one written to first."""
        async with self._store.reading(self._resolve(**caller)[0]) as records:
            return await records.entities()

    async def export(self, *, entity: str | None = None, **caller: Unpack[MemoryCaller]) -> Json:
        """All that the caller can read of an entity, or of every entity, with history."""
        scope, _ = self._resolve(**caller)
        MemoryPolicy(self._settings, scope.role).check_export()
        async with self._store.reading(scope) as records:
            return await exchange.export(records, name_of(entity) or None)

    async def _present(self, found: Sequence[Hit], query: str = "", more: int = 0, closing: str = "") -> Recalled:
        tokenizer, budget = await self._tokenizers.ready(), self._settings.memory_budget
        return await asyncio.to_thread(present, found, tokenizer, budget, query=query, more=more, closing=closing)

    def _about(self, entity: str | None, caller: MemoryCaller) -> tuple[Scope, str]:
        scope, home = self._resolve(**caller)
        return scope, name_of(entity) or home

    def _resolve(
        self,
        role: str | None = None,
        workspace: str | None = None,
        scope: Scope | None = None,
        project: str | None = None,
    ) -> tuple[Scope, str]:
        """The caller's scope, and the entity that it means by naming none."""
        settings = self._settings
        if not self._running:
            raise ConfigError(NOT_RUNNING)
        if scope and (role or workspace):
            raise CallRefused("Give either `scope`, or `role` and `workspace`.")
        scope = scope or Scope(workspace or settings.workspace, settings.role if role is None else role)
        for name in (scope.workspace, *(() if scope.role is None else [scope.role])):
            if not isinstance(name, str) or not name.strip() or storable(name) != name.strip():
                raise CallRefused("A role or a workspace is a name. Leave it out to mean the configured one.")
        return scope, project or self.projects.configured or USER

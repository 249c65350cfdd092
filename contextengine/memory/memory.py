"""`Memory`, the one way in to what is remembered. It is `engine.memory`."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal, TypedDict, Unpack

from contextengine.config.model import Config
from contextengine.config.projects import ProjectFinder
from contextengine.core.blocks import Block
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused, StoreError
from contextengine.core.events import Events
from contextengine.core.lifetime import Lifetime
from contextengine.core.payloads import Json
from contextengine.core.records import USER, Link, Record, now
from contextengine.core.scope import ResolvedScope, Scope, resolve_scope
from contextengine.core.tools import Toolset
from contextengine.memory.browsing import Browser, Lineage, Listing
from contextengine.memory.dates import parse_time
from contextengine.memory.fields import checked, name_of, text_of
from contextengine.memory.maintenance import exchange
from contextengine.memory.maintenance.compaction import Compacted, Compactor
from contextengine.memory.maintenance.upkeep import MemoryUpkeep
from contextengine.memory.model import MemoryModel
from contextengine.memory.policy import MemoryPolicy
from contextengine.memory.projects import Projects, is_project, names_of
from contextengine.memory.recall.answers import Answer, answer
from contextengine.memory.recall.finder import Recalled, RecordFinder, blocks, hits, note_in_trace, present
from contextengine.memory.recall.reminders import Reminders
from contextengine.memory.recall.rendering import Hit, readers, some_of
from contextengine.memory.versions import Versions, numbered
from contextengine.memory.write import edits
from contextengine.memory.write.extraction import Extractor, Turn, WrittenBack, named_result
from contextengine.memory.write.handoffs import Handoff, Handoffs
from contextengine.memory.write.linking import Linker
from contextengine.memory.write.shown import Shown
from contextengine.memory.write.watching import Watched, WriteBackQueue
from contextengine.memory.write.writer import Draft, Remembered, Writer
from contextengine.models.embedder import Embedder
from contextengine.models.llm import LanguageModels
from contextengine.models.tokens import Tokenizers
from contextengine.store.database import Database
from contextengine.store.erasure.eraser import Erased, Erasure
from contextengine.store.records.queries import RecordStore

DEFAULT_LIMIT = 10

_ENTITIES_NAMED = 20
_OFFERED = 20
_MAY_REPLACE = 3


class MemoryCaller(TypedDict, total=False):
    """On whose behalf a method runs. What is left out comes from the config."""

    role: str | None
    workspace: str | None
    scope: Scope | None
    project: str | None
    """The entity that an omitted `entity` means."""


def as_caller(scope: Scope, project: str | None = None) -> MemoryCaller:
    """The keyword arguments with which a running call uses memory in its own scope."""
    return MemoryCaller(scope=ResolvedScope(scope.workspace, scope.role, entities=scope.entities), project=project)


class Memory:
    """Writes, recalls, hands over and erases records.

    Every method takes `role=` and `workspace=`. What the caller has to change raises CallRefused.
    """

    def __init__(
        self,
        config: Config,
        projects: ProjectFinder,
        database: Database,
        events: Events,
        tokenizers: Tokenizers,
        embedder: Embedder,
        models: LanguageModels,
        redactor: Callable[[str], str] | None = None,
    ) -> None:
        settings, store, model = config.settings, RecordStore(database), MemoryModel(config.settings, models)
        self._erasure = Erasure(database)
        self._upkeep = MemoryUpkeep(database, self._erasure, embedder)
        self.projects = Projects(projects)
        self._settings = settings
        self._store = store
        self._tokenizers = tokenizers
        self._finder = RecordFinder(store, embedder)
        database.on_reopening.append(self._finder.cache.clear)
        self.reminders = Reminders(self._finder, self._reminded)
        self._browser = Browser(store, self._finder)
        self._embedder = embedder
        self._shown = Shown()
        self._model = model
        self._lifetime = Lifetime()
        self._writer = writer = Writer(settings, store, self._upkeep.written, redactor)
        self._handoffs = Handoffs(settings, store, writer)
        self._compactor = Compactor(settings, store, writer, model)
        self._linker = Linker(store, model)
        self._extractor = Extractor(store, writer, model, self._finder)
        self._write_backs = WriteBackQueue(self._extractor)

    def start(self, *, upkeep: bool = True) -> None:
        """Without `upkeep`, vectors and compaction are left to another process."""
        self._lifetime.begin()
        if upkeep:
            self._upkeep.start(self._compactor.where_due)

    async def close(self) -> None:
        """Ends the background work."""
        for part in (self._write_backs, self._linker, self._upkeep):
            await part.close()
        self._lifetime.end()

    async def settle(self) -> None:
        """Waits for write-backs, the model's graph and every vector. Recall works without; a measurement does not."""
        await self._write_backs.drain()
        await self._linker.draw()
        await self._upkeep.settle()

    def around(self, toolset: Toolset) -> Toolset:
        """A server's tools, with the results of those that `write_back` names going into memory."""
        rules = self._settings.write_back if self._settings.memory else None
        return Watched(toolset, rules, self.projects, self._write_backs) if rules else toolset

    async def remember(
        self,
        text: str,
        *,
        key: str | None = None,
        entity: str | None = None,
        kind: Literal["fact", "note", "event"] | None = None,
        visibility: Sequence[str] | None = None,
        time: datetime | str | None = None,
        speaker: str | None = None,
        expires: datetime | timedelta | str | None = None,
        pin: bool | None = None,
        sources: Sequence[str] = (),
        replaces: Sequence[str] | None = None,
        **caller: Unpack[MemoryCaller],
    ) -> Remembered:
        """With a key it is a fact that supersedes the key's last version; without, a note or an event.

        `replaces` has the ids of notes that it supersedes.
        """
        scope, home = await self._resolve(**caller)
        given = {"text": text, "key": key, "entity": entity, "kind": kind, "visibility": visibility, "time": time}
        draft = checked(Draft, {**given, "speaker": speaker, "expires": expires, "pin": pin, "replaces": replaces})
        remembered = await self._writer.remember(scope, draft.entity or home, draft, sources=sources)
        if remembered.added:
            self._linker.note(scope, remembered.record)
        return remembered

    async def may_replace(self, remembered: Remembered, **caller: Unpack[MemoryCaller]) -> list[Record]:
        """The few earlier notes that a new one is most like, for its writer to judge."""
        note, scope = remembered.record, await self._scope(caller)
        if not remembered.added or note.kind != "note" or note.speaker or note.replaces:
            return []
        try:
            indexes = await self._finder.indexes_for(scope, note.entity, note.entity, "")
            similar = await self._finder.similar_notes(scope, indexes, note.text, _MAY_REPLACE + 1)
        except StoreError:  # the note is stored, and its writer has to hear that
            return []
        earlier = [other for other in similar if other.id != note.id and other.time <= note.time][:_MAY_REPLACE]
        self._shown.note(scope, earlier)
        return earlier

    async def pin(self, id: str, *, pinned: bool = True, **caller: Unpack[MemoryCaller]) -> None:
        """Pins or unpins a current record that the caller could have written."""
        scope = await self._scope(caller)
        await edits.pin(self._store, scope, MemoryPolicy(self._settings, scope.role), name_of(id), pinned=pinned)

    async def correct(self, id: str, text: str, **caller: Unpack[MemoryCaller]) -> Record:
        """Supersedes a current record with another text, and gives the record that is current then."""
        scope = await self._scope(caller)
        policy = MemoryPolicy(self._settings, scope.role)
        return await edits.correct(self._store, self._writer, scope, policy, name_of(id), text)

    async def process_turn(
        self,
        user_message: str = "",
        assistant_response: str = "",
        tool_results: Iterable[object] | None = None,
        *,
        entity: str | None = None,
        visibility: Sequence[str] | None = None,
        sources: Sequence[str] | None = None,
        **caller: Unpack[MemoryCaller],
    ) -> WrittenBack:
        """Has `memory_model` extract facts and events; with no model, keeps the turn as an event.

        `sources` are the records that the turn drew on. With neither they nor a `visibility`, what is written can be
        read by the roles that can read all that the turn was shown or, if that is not known, could have been.
        """
        scope, home = await self._resolve(**caller)
        entity = name_of(entity)
        results = [named_result(result) for result in tool_results or ()]
        turn = Turn(now(), text_of(user_message), text_of(assistant_response), results)
        why = "was shown" if sources is None else "drew on"
        chosen = visibility
        if visibility is None and sources is None:
            searched = (await self._finder.indexes_for(scope, entity, home, turn.user)).entities
            shown = self._shown.end_turn(scope, turn.user, searched)
            chosen = await self._extractor.safe_readers(scope, searched, turn, shown)
            why = why if shown is not None else "may have been shown"
        outcome = await self._extractor.write_back(scope, entity or home, turn, chosen, sources or ())
        if visibility is None and (limited := [record for record in outcome.records if record.visibility is not None]):
            outcome.restricted = (
                f"Only {readers(limited[0])} can read this turn, because it {why} a record that other roles cannot. "
                "To decide otherwise, give `visibility` or `sources`."
            )
        return outcome

    async def handoff(
        self,
        to: str,
        summary: str,
        *,
        entity: str | None = None,
        open_items: Sequence[str] | None = None,
        records: Sequence[str] | None = None,
        **caller: Unpack[MemoryCaller],
    ) -> Record:
        """Leaves work for a role. The result's `sources` are those of `records` that the role may read."""
        scope, home = await self._resolve(**caller)
        given = {"to": to, "summary": summary, "entity": entity, "open_items": open_items, "records": records}
        return await self._handoffs.leave(scope, home, checked(Handoff, given))

    async def accept(self, id: str, **caller: Unpack[MemoryCaller]) -> Recalled:
        """Closes a handoff, and gives it with its records."""
        scope = await self._scope(caller)
        accepted = await self._present(await self._handoffs.accept(scope, name_of(id)))
        self._shown.note(scope, accepted.records)
        return accepted

    async def erase(
        self, *, entity: str | None = None, id: str | None = None, **caller: Unpack[MemoryCaller]
    ) -> Erased:
        """Erases an entity or a record, and all that was derived from it."""
        scope = await self._scope(caller)
        policy = MemoryPolicy(self._settings, scope.role)
        policy.check_erase()
        entity, id = name_of(entity), name_of(id)
        self._finder.cache.clear()
        if bool(entity) == bool(id):
            raise CallRefused("Nothing was erased. Give either `entity` or `id`; there is no default.")
        if entity:
            scope.check_reaches(entity)
            async with self._store.reading(Scope(scope.workspace) if policy.erases_hidden else scope) as records:
                names = await names_of(records, entity)
            each = [await self._erasure.entity(scope, name, hidden_too=policy.erases_hidden) for name in names]
            return replace(each[-1], records=sum(erased.records for erased in each))
        if erased := await self._erasure.record(scope, id, hidden_too=policy.erases_hidden):
            return erased
        raise CallRefused("Nothing was erased: there is no such record. ce_recall shows the ids.")

    async def compact(
        self, *, entity: str | None = None, unused_for: timedelta | None = None, **caller: Unpack[MemoryCaller]
    ) -> Compacted:
        """Folds what has gone unused for that long, or for `memory_cold_days`, in one entity or in all."""
        scope = await self._scope(caller)
        if scope.role is not None:
            raise CallRefused("Compaction changes what every role recalls, so only the owner runs it. Give no role.")
        if unused_for is None:
            if self._settings.memory_cold_days is None:
                raise CallRefused('"memory_cold_days" is off, so say for how long records must have gone unused.')
            unused_for = timedelta(days=self._settings.memory_cold_days)
        before, outcome = now() - unused_for, Compacted()
        await self._upkeep.store_uses()
        for name in [name_of(entity)] if name_of(entity) else await self.entities(**caller):
            await self._compactor.compact(scope, name, before, outcome)
        return outcome

    async def import_(self, exported: object, **caller: Unpack[MemoryCaller]) -> exchange.Imported:
        """Adds the records of an export that are not here yet. A role imports them as its own."""
        scope = await self._scope(caller)
        imported = await exchange.import_(self._store, scope, MemoryPolicy(self._settings, scope.role), exported)
        self._upkeep.written()
        return imported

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
        scope, home = await self._resolve(**caller)
        query, entity = text_of(query), name_of(entity)
        if not isinstance(limit, int) or limit < 1:
            raise CallRefused("`limit` is a whole number above 0.")
        if entity:
            scope.check_reaches(entity)
        if query:
            indexes = await self._finder.indexes_for(scope, entity, home, query)
            entities, more = indexes.entities, 0
            by_meaning = bool(indexes.are_empty and self._embedder.name) or await self._embedder.usable()
            found = await self._finder.search(scope, indexes, query, limit, deep=deep, messages=messages)
        else:
            entities, by_meaning = await self._finder.entities_for(scope, entity, home), True
            await self._upkeep.store_uses()
            found, more = await self._finder.state(scope, entities, limit, deep=deep, inbox=not entity)
        closing = [] if found else ["Nothing in memory matches." if query else "Nothing is remembered here."]
        if not by_meaning and (self._embedder.name or not found):
            closing.append(f"This search was by words only: {self._embedder.problem or 'the model is still loading'}.")
        if not entity and not (query and found):
            others = [name for name in await self.entities(**caller) if name not in entities]
            closing += [f"Other entities: {some_of(others, _ENTITIES_NAMED)}."] if others else []
        if entity and not found and (alike := await self._finder.similar_names(scope, entity)):
            closing.append(f"Names are exact; there is {some_of(alike, _ENTITIES_NAMED)}.")
        recalled = await self._present(found, query, more, " ".join(closing))
        self._shown.searched(scope, query, entities)
        self._shown.note(scope, recalled.records)
        if query:
            await self._upkeep.used(scope, recalled.records)
        return recalled

    async def ask(self, question: str, *, entity: str | None = None, **caller: Unpack[MemoryCaller]) -> Answer:
        """An answer that cites record ids; with no model, the records. It looks in the cold tier if it has to."""
        recalled = await self.recall(question, entity=entity, limit=_OFFERED, **caller)
        if not recalled.records or any(record.kind == "summary" for record in recalled.records):
            recalled = await self.recall(question, entity=entity, limit=_OFFERED, deep=True, **caller)
        return await answer(self._model, await self._scope(caller), question, recalled, self._settings.memory_budget)

    async def offer(self, query: str, context: CallContext, *, entity: str | None = None) -> Sequence[Block]:
        """Memory as a Source: the entity's hot records, and those that match. Pins and handoffs come first."""
        scope, home = context.scope, await self.projects.current(context) or USER
        indexes = await self._finder.indexes_for(scope, name_of(entity), home, query)
        hot, _ = await self._finder.state(scope, indexes.entities, _OFFERED, deep=False, inbox=not entity)
        search = partial(self._finder.search, deep=False, messages=())  # no other conversation's words unasked
        matching = await search(scope, indexes, query, _OFFERED) if query.strip() else []
        await self._upkeep.used(scope, [hit.record for hit in matching])
        best = {hit.record.id: replace(hit, score=1 + 1 / place) for place, hit in enumerate(matching, 1)}
        found = [*best.values(), *(hit for hit in hot if hit.record.id not in best)]
        note_in_trace(records := [record for hit in found for record in hit.records])
        self._shown.searched(scope, query, indexes.entities)
        self._shown.note(scope, records)
        offered = await asyncio.to_thread(blocks, found, query, await self._tokenizers.ready())
        first = {hit.record.id for hit in found if hit.record.pinned or hit.record.kind == "handoff"}
        return [replace(block, priority=int(block.id in first)) for block in offered]

    async def get(self, id: str, **caller: Unpack[MemoryCaller]) -> Record | None:
        async with self._store.reading(scope := await self._scope(caller)) as records:
            self._shown.note(scope, found := await numbered(records, await records.get([name_of(id)])))
        return next(iter(found), None)

    async def facts(
        self, pattern: str = "*", *, entity: str | None = None, **caller: Unpack[MemoryCaller]
    ) -> list[Hit]:
        """The current value of each key that matches a glob, cold ones included, with any values in conflict."""
        scope, entity = await self._about(entity, caller)
        pattern = text_of(pattern) or "*"
        async with self._store.reading(scope) as records:
            keyed = await records.versions(await names_of(records, entity))
            versions = Versions(keyed)
            current = {v.key: v.id for v in keyed if v.kind == "fact" and v.key and fnmatchcase(v.key, pattern)}
            found = await hits(records, {versions.latest(current[key]): 0.0 for key in sorted(current)}, versions)
        self._shown.note(scope, (record for hit in found for record in hit.records))
        return found

    async def history(self, key: str, *, entity: str | None = None, **caller: Unpack[MemoryCaller]) -> list[Record]:
        """Every version of a key, oldest first."""
        scope, entity = await self._about(entity, caller)
        async with self._store.reading(scope) as records:
            keyed = await records.versions(await names_of(records, entity), name_of(key))
            found = await numbered(records, await records.get([v.id for v in keyed if v.kind == "fact"]))
        self._shown.note(scope, found)
        return sorted(found, key=lambda record: record.version)

    async def events(
        self,
        since: date | str | None = None,
        until: date | str | None = None,
        *,
        entity: str | None = None,
        **caller: Unpack[MemoryCaller],
    ) -> list[Record]:
        """The events between two times, both included, in the order they happened."""
        scope, entity = await self._about(entity, caller)
        try:
            start, end = parse_time(since) if since else None, parse_time(until, end_of_day=True) if until else None
        except ValueError as error:
            raise CallRefused(f"For `since` and `until`, {error}.") from None
        async with self._store.reading(scope) as records:
            find = partial(records.find, kind="event", since=start, until=end)
            found = [event for name in await names_of(records, entity) for event in await find(entity=name)]
        self._shown.note(scope, found)
        return sorted((event for event in found if not event.expired), key=lambda event: event.time)

    async def graph(self, *, entity: str | None = None, **caller: Unpack[MemoryCaller]) -> list[tuple[str, Link]]:
        """The relations that the entity's current records state, each with its record's id."""
        scope, entity = await self._about(entity, caller)
        async with self._store.reading(scope) as records:
            names = await names_of(records, entity)
            versions = Versions(await records.versions(names))
            links = await records.graph.links(names)
            self._shown.note(scope, stating := await records.get({id for id, _ in links}))
            live = {record.id for record in stating if not record.expired}
        return [(id, link) for id, link in links if id in live and not versions.superseded(id)]

    async def entities(self, **caller: Unpack[MemoryCaller]) -> dict[str, int]:
        """How many records the caller can read of each, the last one written to first."""
        async with self._store.reading(await self._scope(caller)) as records:
            return await records.entities()

    async def browse(
        self, entity: str, query: str = "", *, view: str = "current", page: int = 1, **caller: Unpack[MemoryCaller]
    ) -> Listing:
        """A page of the entity's records, or of those that match, cold ones included. It does not count as use."""
        return await self._browser.listing(
            await self._paging(page, caller), name_of(entity), text_of(query), view, page
        )

    async def lineage(self, id: str, *, page: int = 1, **caller: Unpack[MemoryCaller]) -> Lineage | None:
        """A record, with all that it replaced and that replaced it. It does not count as use."""
        return await self._browser.lineage(await self._paging(page, caller), name_of(id), page)

    async def export(self, *, entity: str | None = None, **caller: Unpack[MemoryCaller]) -> Json:
        """All that the caller can read of an entity, or of every entity, with history."""
        scope = await self._scope(caller)
        MemoryPolicy(self._settings, scope.role).check_export()
        if name_of(entity):
            scope.check_reaches(name_of(entity))
        async with self._store.reading(scope) as records:
            for name in await names_of(records, name_of(entity)) if name_of(entity) else await records.entities():
                self._shown.note(scope, await records.restricted(name))
            return await exchange.export(records, name_of(entity) or None)

    async def _reminded(self, scope: Scope, records: Sequence[Record]) -> None:
        self._shown.note(scope, records)
        await self._upkeep.used(scope, records)

    async def _present(self, found: Sequence[Hit], query: str = "", more: int = 0, closing: str = "") -> Recalled:
        tokenizer, budget = await self._tokenizers.ready(), self._settings.memory_budget
        return await asyncio.to_thread(present, found, tokenizer, budget, query=query, more=more, closing=closing)

    async def _scope(self, caller: MemoryCaller) -> Scope:
        return (await self._resolve(**caller))[0]

    async def _paging(self, page: int, caller: MemoryCaller) -> Scope:
        scope = await self._scope(caller)
        if page > 1:  # turning every page would be an export
            MemoryPolicy(self._settings, scope.role).check_export()
        return scope

    async def _about(self, entity: str | None, caller: MemoryCaller) -> tuple[Scope, str]:
        scope, home = await self._resolve(**caller)
        return scope, name_of(entity) or home

    async def _resolve(
        self,
        role: str | None = None,
        workspace: str | None = None,
        scope: Scope | None = None,
        project: str | None = None,
    ) -> tuple[Scope, str]:
        """The caller's scope, and the entity that it means by naming none."""
        self._lifetime.check()
        resolved = resolve_scope(self._settings.scope, role, workspace, scope)
        given = scope or Scope(workspace or resolved.workspace, role or resolved.role)
        if (given.workspace, given.role) != (resolved.workspace, resolved.role):
            resolved = replace(await self._store.as_stored(given, resolved), entities=resolved.entities)
        if any(name == USER or is_project(name) for name in resolved.entities or ()):
            async with self._store.reading(replace(resolved, entities=None)) as records:
                names = [alias for name in resolved.entities or () for alias in await names_of(records, name)]
            resolved = replace(resolved, entities=tuple(names))
        return resolved, project or self.projects.configured or USER

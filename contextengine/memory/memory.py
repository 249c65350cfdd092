"""Memory as the engine offers it: `engine.memory`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal, Unpack

from contextengine.config.model import Config
from contextengine.config.projects import ProjectFinder
from contextengine.core.errors import CallRefused
from contextengine.core.events import Events
from contextengine.core.records import Record, now
from contextengine.core.scope import Scope
from contextengine.core.tools import Toolset
from contextengine.memory.fields import checked, name_of, text_of
from contextengine.memory.maintenance import exchange
from contextengine.memory.maintenance.compaction import Compacted, Compactor
from contextengine.memory.maintenance.upkeep import MemoryUpkeep
from contextengine.memory.model import MemoryModel
from contextengine.memory.policy import MemoryPolicy
from contextengine.memory.projects import names_of
from contextengine.memory.reading import MemoryCaller, MemoryReader
from contextengine.memory.recall.finder import Recalled
from contextengine.memory.write.extraction import Extractor, Turn, WrittenBack, named_result
from contextengine.memory.write.handoffs import Handoff, Handoffs
from contextengine.memory.write.linking import Linker
from contextengine.memory.write.watching import Watched, WriteBackQueue
from contextengine.memory.write.writer import Draft, Remembered, Writer
from contextengine.models.embedder import Embedder
from contextengine.models.llm import LanguageModels
from contextengine.models.tokens import Tokenizers
from contextengine.store.database import Database
from contextengine.store.erasure.eraser import Erased, Erasure
from contextengine.store.records.queries import RecordStore


class Memory(MemoryReader):
    """Every method takes `role=` and `workspace=`. What the caller has to change raises CallRefused."""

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
        upkeep = MemoryUpkeep(database, self._erasure, embedder)
        super().__init__(config, projects, store, tokenizers, embedder, model, upkeep)
        self._writer = writer = Writer(settings, store, self._upkeep.written, redactor)
        self._handoffs = Handoffs(settings, store, writer)
        self._compactor = Compactor(settings, store, writer, model)
        self._linker = Linker(store, model)
        self._extractor = Extractor(store, writer, model)
        self._write_backs = WriteBackQueue(self._extractor)

    def start(self) -> None:
        """Starts the background work."""
        self._running = True
        self._upkeep.start(self._compactor.where_due)

    async def close(self) -> None:
        """Ends the background work."""
        for part in (self._write_backs, self._linker, self._upkeep):
            await part.close()
        self._running = False

    async def settle(self) -> None:
        """Waits for write-backs, the model's graph and every vector. Recall works without; a measurement does not."""
        await self._write_backs.drain()
        await self._linker.draw()
        await self._upkeep.settle()

    def around(self, toolset: Toolset) -> Toolset:
        """A server's tools, with the results of those that `write_back` names going into memory."""
        return Watched(toolset, self._settings, self.projects, self._write_backs)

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
        **caller: Unpack[MemoryCaller],
    ) -> Remembered:
        """With a key it is a fact that supersedes the key's last version; without, a note or an event."""
        scope, home = self._resolve(**caller)
        given = {"text": text, "key": key, "entity": entity, "kind": kind, "visibility": visibility, "time": time}
        draft = checked(Draft, {**given, "speaker": speaker, "expires": expires, "pin": pin})
        remembered = await self._writer.remember(scope, draft.entity or home, draft, sources=sources)
        if remembered.added:
            self._linker.note(scope, remembered.record)
        return remembered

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
        read by the roles that can read all that the caller can about the entities that a recall would search.
        """
        scope, home = self._resolve(**caller)
        entity = name_of(entity)
        results = [named_result(result) for result in tool_results or ()]
        turn = Turn(now(), text_of(user_message), text_of(assistant_response), results)
        if visibility is None and sources is None:
            searched = await self._finder.meant(scope, entity, home, turn.user)
            visibility = await self._extractor.discreet(scope, searched, turn)
        return await self._extractor.write_back(scope, entity or home, turn, visibility, sources or ())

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
        scope, home = self._resolve(**caller)
        given = {"to": to, "summary": summary, "entity": entity, "open_items": open_items, "records": records}
        return await self._handoffs.leave(scope, home, checked(Handoff, given))

    async def accept(self, id: str, **caller: Unpack[MemoryCaller]) -> Recalled:
        """Closes a handoff, and gives it with its records."""
        return await self._present(await self._handoffs.accept(self._resolve(**caller)[0], name_of(id)))

    async def erase(
        self, *, entity: str | None = None, id: str | None = None, **caller: Unpack[MemoryCaller]
    ) -> Erased:
        """Erases an entity or a record, and all that was derived from it."""
        scope, _ = self._resolve(**caller)
        policy = MemoryPolicy(self._settings, scope.role)
        policy.check_erase()
        entity, id = name_of(entity), name_of(id)
        if bool(entity) == bool(id):
            raise CallRefused("Nothing was erased. Give either `entity` or `id`; there is no default.")
        if entity:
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
        scope, _ = self._resolve(**caller)
        if scope.role is not None:
            raise CallRefused("Compaction changes what every role recalls, so only the owner runs it. Give no role.")
        if unused_for is None:
            if self._settings.memory_cold_days is None:
                raise CallRefused('"memory_cold_days" is off, so say for how long records must have gone unused.')
            unused_for = timedelta(days=self._settings.memory_cold_days)
        before, outcome = now() - unused_for, Compacted()
        for name in [name_of(entity)] if name_of(entity) else await self.entities(**caller):
            await self._compactor.compact(scope, name, before, outcome)
        return outcome

    async def import_(self, exported: object, **caller: Unpack[MemoryCaller]) -> exchange.Imported:
        """Adds the records of an export that are not here yet. A role imports them as its own."""
        scope, _ = self._resolve(**caller)
        imported = await exchange.import_(self._store, scope, MemoryPolicy(self._settings, scope.role), exported)
        self._upkeep.written()
        return imported

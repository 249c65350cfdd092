"""Memory as the engine offers it: `engine.memory`."""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, TypedDict, Unpack

from contextengine.config.model import Config
from contextengine.core.errors import CallRefused
from contextengine.core.events import Events
from contextengine.core.records import Record
from contextengine.core.scope import Scope
from contextengine.memory.fields import checked, one_line
from contextengine.memory.handoffs import Handoff, Handoffs
from contextengine.memory.policy import Policy
from contextengine.memory.projects import USER, Projects
from contextengine.memory.recall import Finder, Recalled, present
from contextengine.memory.rendering import some_of
from contextengine.memory.upkeep import Upkeep
from contextengine.memory.writing import Draft, Remembered, Writer
from contextengine.models.embedder import Embedder
from contextengine.models.llm import LanguageModels
from contextengine.models.tokens import Tokenizers
from contextengine.store.database import Database
from contextengine.store.erasure import Erased, Erasure
from contextengine.store.records import RecordStore

DEFAULT_LIMIT = 10

_ENTITIES_NAMED = 20


class Caller(TypedDict, total=False):
    """On whose behalf a method runs. What is left out comes from the config."""

    role: str | None
    workspace: str | None
    project: str | None
    """The entity that an omitted `entity` means."""


class Memory:
    """Every method takes `role=` and `workspace=`. What the caller has to change raises CallRefused."""

    def __init__(
        self,
        config: Config,
        database: Database,
        events: Events,
        tokenizers: Tokenizers,
        embedder: Embedder,
        models: LanguageModels,
    ) -> None:
        self.projects = Projects(config.project)
        self._settings = settings = config.settings
        self._tokenizers = tokenizers
        self._store = store = RecordStore(database)
        self._erasure = Erasure(database)
        self._upkeep = Upkeep(database, embedder)
        self._writer = writer = Writer(settings, store, self._upkeep.written)
        self._finder = Finder(store, embedder)
        self._handoffs = Handoffs(settings, store, writer)

    def start(self) -> None:
        """Starts the background work."""
        self._upkeep.start(lambda: asyncio.sleep(0))

    async def close(self) -> None:
        """Ends the background work."""
        await self._upkeep.close()

    async def settle(self) -> None:
        """Waits until every record has its vector. Nothing needs this to be right; a benchmark needs it to repeat."""
        await self._upkeep.settle()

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
        **caller: Unpack[Caller],
    ) -> Remembered:
        """With a key it is a fact that supersedes the key's last version; without, a note or an event."""
        scope, home = self._resolve(**caller)
        given = {"text": text, "key": key, "entity": entity, "kind": kind, "visibility": visibility, "time": time}
        draft = checked(Draft, {**given, "speaker": speaker, "expires": expires, "pin": pin})
        return await self._writer.remember(scope, draft.entity or home, draft, sources=sources)

    async def recall(
        self,
        query: str | None = None,
        *,
        entity: str | None = None,
        limit: int = DEFAULT_LIMIT,
        deep: bool = False,
        **caller: Unpack[Caller],
    ) -> Recalled:
        """The best matches within `memory_budget`; with no query, the current state and the open handoffs."""
        scope, home = self._resolve(**caller)
        query, entity = (query or "").strip(), one_line(entity or "")
        entities = [entity] if entity else list(dict.fromkeys([home, USER]))
        if query:
            entities += [] if entity else await self._finder.named_in(scope, query)
            found, more = await self._finder.search(scope, entities, query, limit, deep=deep), 0
        else:
            found, more = await self._finder.state(scope, entities, limit, deep=deep, inbox=not entity)
        closing = "" if found else "Nothing in memory matches." if query else "Nothing is remembered here."
        if not entity and not (query and found):
            others = [name for name in await self.entities(**caller) if name not in entities]
            closing += f" Other entities: {some_of(others, _ENTITIES_NAMED)}." if others else ""
        tokenizer, budget = await self._tokenizers.ready(), self._settings.memory_budget
        recalled = await asyncio.to_thread(
            present, found, tokenizer, budget, query=query, more=more, closing=closing.strip()
        )
        if query:
            await self._upkeep.used(scope, recalled.records)
        return recalled

    async def entities(self, **caller: Unpack[Caller]) -> dict[str, int]:
        """How many records the caller can read of each, the last one written to first."""
        async with self._store.reading(self._resolve(**caller)[0]) as records:
            return await records.entities()

    async def handoff(
        self,
        to: str,
        summary: str,
        *,
        entity: str | None = None,
        open_items: Sequence[str] | None = None,
        records: Sequence[str] | None = None,
        **caller: Unpack[Caller],
    ) -> Record:
        """Leaves work for a role. The result's `sources` are those of `records` that the role may read."""
        scope, home = self._resolve(**caller)
        given = {"to": to, "summary": summary, "entity": entity, "open_items": open_items, "records": records}
        return await self._handoffs.leave(scope, home, checked(Handoff, given))

    async def accept(self, id: str, **caller: Unpack[Caller]) -> Recalled:
        """Closes a handoff, and gives it with its records."""
        found = await self._handoffs.accept(self._resolve(**caller)[0], one_line(id))
        return await asyncio.to_thread(present, found, await self._tokenizers.ready(), self._settings.memory_budget)

    async def erase(self, *, entity: str | None = None, id: str | None = None, **caller: Unpack[Caller]) -> Erased:
        """Erases an entity or a record, and all that was derived from it."""
        scope, _ = self._resolve(**caller)
        policy = Policy(self._settings, scope.role)
        policy.check_erase()
        entity, id = one_line(entity or ""), one_line(id or "")
        if bool(entity) == bool(id):
            raise CallRefused("Nothing was erased. Give either `entity` or `id`; there is no default.")
        if entity:
            return await self._erasure.entity(scope, entity, hidden_too=policy.erases_hidden)
        if erased := await self._erasure.record(scope, id, hidden_too=policy.erases_hidden):
            return erased
        raise CallRefused("Nothing was erased: there is no such record. ce_recall shows the ids.")

    def _resolve(
        self, role: str | None = None, workspace: str | None = None, project: str | None = None
    ) -> tuple[Scope, str]:
        """The caller's scope, and the entity that it means by naming none."""
        settings = self._settings
        scope = Scope(workspace or settings.workspace, settings.role if role is None else role)
        return scope, project or self.projects.configured or USER

"""The configured corpora, as the engine offers them."""

import asyncio
from collections.abc import Callable, Sequence

from contextengine.calls.builtin import Builtin
from contextengine.config.model import Config
from contextengine.core.blocks import Block
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused, StoreError
from contextengine.core.events import Events, SettingsChanged
from contextengine.core.payloads import Json, well_formed
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.tools import text_result
from contextengine.core.trace import record_pack, span
from contextengine.models.embedder import Embedder
from contextengine.models.tokens import Tokenizers
from contextengine.packing.forms import clip
from contextengine.retrieval.documents.corpus import Corpus, configured, named, permitted
from contextengine.retrieval.documents.feedback import Feedback
from contextengine.retrieval.documents.hits import as_blocks
from contextengine.retrieval.documents.live import Call, SearchTools
from contextengine.retrieval.documents.searcher import Findings, Searcher
from contextengine.retrieval.documents.tool import (
    DEFAULT_LIMIT,
    MAX_QUERY_CHARACTERS,
    SearchArguments,
    answer,
    description,
)
from contextengine.retrieval.documents.upkeep import CorpusUpkeep, Report
from contextengine.search.analyser import is_small_talk
from contextengine.store.database import Database


class Library:
    """The user's document corpora: `ce_search`, a Source for `assemble`, and `index`."""

    def __init__(
        self, config: Config, database: Database, events: Events, tokenizers: Tokenizers, embedder: Embedder, call: Call
    ) -> None:
        self._config = config
        self._events = events
        self._tokenizers = tokenizers
        self._stop_following: Callable[[], None] = lambda: None
        self._upkeep = CorpusUpkeep(config, database, embedder)
        self._feedback = Feedback(database, embedder.name)
        self._searcher = Searcher(database, embedder, self._upkeep, SearchTools(call, events, embedder), self._feedback)

    def tools(self) -> list[Builtin]:
        """With no corpus there is none, so that it takes no place in a route."""
        corpora = configured(self._config)
        return [Builtin("ce_search", description(corpora), SearchArguments, self._run, "reads")] if corpora else []

    def start(self) -> None:
        """Starts to index the files. Web pages are fetched only for a search or `index`."""
        self._upkeep.follow_config()
        self._stop_following = self._events.subscribe(SettingsChanged, lambda _: self._upkeep.follow_config())

    async def close(self) -> None:
        self._stop_following()
        await self._upkeep.close()

    async def offer(self, query: str, context: CallContext) -> Sequence[Block]:
        """Passages for `assemble`, if any answer the query. Each form starts with its citation.

        The query is a user's own message, which nobody asked to have sent out, so a search tool has to opt in.
        """
        corpora = [corpus for corpus in permitted(self._config, context.scope) if corpus.entry.is_assembled]
        if not corpora or is_small_talk(query):
            return []
        found = await self._search(redact(query[:MAX_QUERY_CHARACTERS]), corpora, DEFAULT_LIMIT, context)
        hits = [hit for hit in found.hits if not hit.is_doubtful]
        self._feedback.shown(found.query, hits, context)
        return await asyncio.to_thread(as_blocks, hits, found.query, (await self._tokenizers.ready()).count)

    async def cited(self, answer: str, context: CallContext) -> int:
        """Learns from a model's answer which of the passages lately offered it cites. Returns how many sources."""
        return await self._feedback.cited(answer, context)

    async def index(
        self,
        names: Sequence[str] = (),
        *,
        refetch: bool = False,
        on_progress: Callable[[str, int, int], None] = lambda label, done, total: None,
    ) -> list[Report]:
        """Finishes the named corpora, or those of every scope.

        Pages within their TTL are fetched, and unchanged files that failed are tried again, only on `refetch`.
        """
        every = configured(self._config)
        corpora = [named(every, name) for name in dict.fromkeys(names)] or every
        await self._upkeep.prepare_to_build()
        return [await self._upkeep.build(c, on_progress, refetch=refetch) for c in corpora if not c.entry.tool]

    async def status(self, scope: Scope) -> list[str]:
        """Lines on each stored corpus that the scope may search: its size, and which sources were not read."""
        corpora = [corpus for corpus in permitted(self._config, scope) if not corpus.entry.tool]
        await self._upkeep.freshen([corpus for corpus in corpora if corpus.path])
        try:
            return [line for corpus in corpora for line in await self._upkeep.state(corpus)]
        except StoreError as error:
            return [f"The state of the corpora is not known: {error}"]

    async def _search(self, query: str, corpora: Sequence[Corpus], limit: int, context: CallContext) -> Findings:
        with span("search") as step:
            found = await self._searcher.search(query, corpora, limit, context)
            step.attributes.update(corpora=[corpus.name for corpus in found.searched], ranking=found.ranking)
            return found

    async def _run(self, given: SearchArguments, context: CallContext) -> Json:
        corpora = permitted(self._config, context.scope, given.corpus)
        if not corpora:
            raise CallRefused('No corpus is open to you. The user sets them under "corpora" in the config.')
        unknown = await self._feedback.useful(given.useful, context)
        found = await self._search(given.query, corpora, given.limit, context)
        if unknown:
            first = well_formed(clip(unknown[0], 100))
            found.notes.append(f"Not counted as useful, since no recent search showed it: {first}")
        settings = self._config.settings
        budget = min(settings.search_budget, settings.result_budget or settings.search_budget)
        pack, text = await asyncio.to_thread(answer, found, budget, (await self._tokenizers.ready()).count)
        record_pack(pack)
        shown = [hit for hit, decision in zip(found.hits, pack.decisions, strict=False) if decision.form]
        self._feedback.shown(found.query, shown, context)
        passages = [
            {"corpus": hit.corpus.name, "source": hit.source} | ({"stale": True} if hit.stale else {}) for hit in shown
        ]
        result = text_result(text, passages=passages, ranking=found.ranking)
        return result if found.searched else {**result, "isError": True}

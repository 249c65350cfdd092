"""Builds what the SDK's methods delegate to."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from contextengine.core.context import Connection
from contextengine.core.records import USER
from contextengine.core.redaction import redact
from contextengine.memory.conversations.evidence import EvidenceStore
from contextengine.memory.conversations.recaps import Recaps
from contextengine.memory.conversations.transcripts import Conversations
from contextengine.memory.model import MemoryModel
from contextengine.memory.write.writer import Writer
from contextengine.sdk.turn.assembler import Assembler, Scorer
from contextengine.sdk.turn.counting import Counter
from contextengine.sdk.turn.executor import ToolExecutor
from contextengine.sdk.turn.offers import Offers
from contextengine.sdk.turn.prefix_cache import PrefixCache
from contextengine.sdk.turn.replay import Archive
from contextengine.sdk.turn.scopes import Scopes
from contextengine.sdk.turn.tool_choice import ToolChoice
from contextengine.store.records.queries import RecordStore
from contextengine.store.turns.archive import TurnStore
from contextengine.store.turns.conversations import ConversationStore

if TYPE_CHECKING:
    from contextengine.sdk.engine import ContextEngine

Redactor = Callable[[str], str]


class Parts:
    def __init__(
        self,
        engine: "ContextEngine",
        own: Connection,
        counter: Counter,
        redactor: Redactor | None,
        scorer: Scorer | None,
    ) -> None:
        self.settings = settings = engine.config.settings
        self.events = events = engine.events
        self.memory = memory = engine.memory
        self.library = engine.library
        self.home = memory.projects.configured or USER
        self.redact: Redactor = (lambda text: redact(redactor(text))) if redactor else redact
        self.scopes = Scopes(settings, own)

        records, turns = RecordStore(engine.database), TurnStore(engine.database)
        writer = Writer(settings, records, on_write=lambda: None)  # memory's upkeep finds new records by itself
        recaps = Recaps(settings, turns, MemoryModel(settings, engine.models), events, self.redact)
        self.conversations = Conversations(ConversationStore(engine.database), writer, events, self.redact)
        self.evidence = evidence = EvidenceStore(records, writer, events, self.redact)
        self.archive = Archive(settings, turns, records, memory.projects, self.redact)
        self.executor = ToolExecutor(
            settings, events, engine.catalog, engine.call, engine.stack.results, evidence, memory.projects
        )
        tools = ToolChoice(settings, engine.fleet, engine.catalog, engine.router, self.redact)
        offers = Offers(settings, memory, recaps, evidence, lambda: engine.sources)
        self.assembler = Assembler(
            settings,
            events,
            counter,
            tools,
            offers,
            self.executor,
            self.archive,
            scorer,
            PrefixCache(),
            engine.planner.spar,
        )

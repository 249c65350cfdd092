"""What the parts share about the SDK's turns: their context and their events."""

from dataclasses import dataclass

from contextengine.core.blocks import Block, Pack
from contextengine.core.context import CallContext
from contextengine.core.events import Event
from contextengine.core.scope import Scope


@dataclass(frozen=True, slots=True)
class TurnContext(CallContext):
    """For what runs in one turn. Sources get it too."""

    entity: str | None = None
    session: str | None = None
    turn: str | None = None


@dataclass(frozen=True, slots=True)
class PhaseFinished(Event):
    """A turn's `history`, `tools`, `memory`, `evidence` or `sources` were gathered. Nothing is packed yet."""

    scope: Scope
    turn: str
    phase: str
    blocks: tuple[Block, ...]


@dataclass(frozen=True, slots=True)
class TurnAssembled(Event):
    scope: Scope
    turn: str
    pack: Pack


@dataclass(frozen=True, slots=True)
class ToolExecuted(Event):
    scope: Scope
    turn: str | None
    tool: str
    call_id: str
    is_error: bool
    evidence: str | None


@dataclass(frozen=True, slots=True)
class RecordStored(Event):
    """A message, task state, summary, piece of evidence, fact or event. `added` is False if it was there already."""

    scope: Scope
    kind: str
    id: str
    added: bool = True


@dataclass(frozen=True, slots=True)
class ConflictFound(Event):
    """Two values for one `fact`, or two texts for one `chunk` of a streamed answer."""

    scope: Scope
    kind: str
    subject: str
    """The fact's key, or the chunk's index."""
    records: tuple[str, ...]
    """The rival facts, the current one first, or the chunk's session."""

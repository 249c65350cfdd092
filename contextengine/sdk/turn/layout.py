"""Lays a turn's blocks out: at the end of what was sent before if it can, and otherwise anew."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from contextengine.config.settings import Settings
from contextengine.core.blocks import Block
from contextengine.core.tools import Tool
from contextengine.models.messages.pairing import api_name
from contextengine.models.messages.prompt import Count
from contextengine.packing.packer import within
from contextengine.sdk.turn import compaction
from contextengine.sdk.turn.blocks import NAMES, TASK, Priority
from contextengine.sdk.turn.earlier import relevant_dropped
from contextengine.sdk.turn.history import DROPPED, FULL, Cuts, History, system_blocks
from contextengine.sdk.turn.prefix_cache import SentPrefix
from contextengine.sdk.turn.tool_list import ToolList
from contextengine.sdk.turn.tools import names_note

_NOTES_FRAME = 50
_FOR_THE_USERS_WORDS = 0.6  # of the budget, before tools and notes get any
_MUCH_MORE_ROOM = 1.25


@dataclass(frozen=True)
class Offered:
    """What a turn may add beside its tools."""

    task: Sequence[Block]
    cards: Sequence[Block]
    memory: Sequence[Block]
    sources: Sequence[Block]
    """With the evidence."""
    named: Sequence[Tool]


@dataclass(frozen=True)
class Layout:
    blocks: list[Block]
    """Without the summary, which may have to be written."""
    cuts: Cuts
    summary_room: int
    change: str = ""
    """Why it does not start with all that was sent before."""
    reason: str = ""
    """For its new cuts."""


@dataclass(frozen=True)
class Arranger:
    """Makes the Layout of one turn, for a budget. It does no I/O."""

    settings: Settings
    history: History
    tools: ToolList
    tool_share: Callable[[int], int]
    reader: Sequence[Tool]
    offered: Offered
    sent: SentPrefix | None
    summarised: int
    """How many exchanges a stored summary stands for, where the caller has set a threshold."""
    room: int
    rescored: Callable[[Sequence[Block]], Sequence[Block]]
    count: Count

    def layout(self, budget: int) -> Layout:
        sent = self.sent
        cuts, why = self._due(sent.cuts if sent else Cuts())
        if sent and not why:
            extended = self._extended(sent, budget)
            if isinstance(extended, Layout):
                return extended
            why = extended
        return self._anew(cuts, budget, why)

    def _due(self, cuts: Cuts) -> tuple[Cuts, str]:
        """The cuts that are made although everything may fit, and why."""
        history, sent, settings = self.history, self.sent, self.settings
        limits = settings.compaction_threshold, settings.compaction_keep_recent
        if sent and cuts != Cuts() and self.room > _MUCH_MORE_ROOM * sent.room:
            return replace(self, sent=None)._due(Cuts())[0], "the budget has grown"
        if settings.was_written("compaction_threshold"):
            start = cuts if cuts.folded >= self.summarised else Cuts(self.summarised)
            new = compaction.by_count(history, start, *limits)
            return (
                (cuts, "")
                if new.folded == cuts.folded
                else (new, "there were more than `compaction_threshold` messages")
            )
        added = sum(note.forms[0].tokens for note in sent.notes) + self.tools.appended_tokens if sent else 0
        paying = compaction.when_it_pays(history, cuts, added, *limits)
        return (paying, "old turns cost more in every request than one miss of the cache") if paying else (cuts, "")

    def _extended(self, sent: SentPrefix, budget: int) -> Layout | str:
        """Or why that cannot be."""
        request, cuts = self.history.request, sent.cuts
        place = None if request.is_sealed or sent.length == request.answered else request.answered - 1
        if place is not None and sent.length <= request.current and not request.has_thought:
            place = request.current
        carried = [self._carried(note) for note in sent.notes]
        fixed = [*system_blocks(request, self.count), *carried]
        summary = compaction.summary_room(sent.room)
        whole = sum(self.history.tokens(*shown) for shown in self.history.shown(cuts))
        taken = _tokens(fixed) + _NOTES_FRAME * len({note.place for note in carried}) + summary * bool(cuts.folded)
        overflows = taken + whole + self.tools.sent_tokens > budget
        tools = self.tools.appended(
            self.tool_share(self.room), place, self.reader if overflows or cuts != Cuts() else ()
        )
        if isinstance(tools, str):
            return tools
        taken += _tokens(tools) + compaction.tokens_of(self.history, cuts, budget)
        notes = [] if place is None else self._notes(cuts, tools, carried, budget - taken, budget, place)
        if taken + _notes_tokens(notes) > budget:
            return "it no longer fitted the budget"
        lost = next((f"{note.id} is left out: {note.why}" for note in carried if not note.open_forms), "")
        return Layout([*fixed, *tools, *self.history.blocks(cuts, cuts, ""), *notes], cuts, summary, lost)

    def _anew(self, cuts: Cuts, budget: int, why: str) -> Layout:
        history, request, sent = self.history, self.history.request, self.sent
        system, step = system_blocks(request, self.count), compaction.AFTER_A_STEP if sent else 1
        left = budget - _tokens(system)
        share = min(self.tool_share(self.room), max(left - history.tokens(request.current, FULL), 0))
        whole = sum(history.tokens(*shown) for shown in history.shown(cuts))
        least = min(
            compaction.users_tokens(history, cuts) + compaction.summary_room(budget), int(_FOR_THE_USERS_WORDS * left)
        )
        scores = {block.place: block.score for block in self.rescored(history.blocks(cuts, cuts, ""))}

        def arranged(reader: Sequence[Tool], missing: Cuts) -> tuple[list[Block], int, Cuts]:
            tools = self.tools.opening(share, reader)
            free = int(step * left) - _tokens(tools) - whole
            notes = self._notes(missing, tools, (), free, budget, request.current)
            room = max(left - _tokens(tools) - _notes_tokens(notes), least)
            return [*tools, *notes], room, compaction.to_fit(history, cuts, room, step, lambda at: scores.get(at, 0))

        # What is cut decides whether the reader and earlier messages are needed, and these take room too.
        added, room, fitted = arranged((), cuts)
        if fitted != Cuts() or whole > room:
            added, room, fitted = arranged(self.reader, fitted)
        reason = why if fitted == cuts else "the history did not fit the budget"
        because = f"the start of the prompt changed, because {why}"
        dropped = [replace(note, ruled_out=1, why=note.why or because) for note in (sent.notes if sent else ())]
        blocks = [*system, *history.blocks(fitted, sent.cuts if sent else Cuts(), reason), *added, *dropped]
        return Layout(blocks, fitted, compaction.summary_room(self.room), why if sent else "", reason)

    def _carried(self, note: Block) -> Block:
        why = note.why or "as in the last request, so that the cached prefix holds"
        if note.expires is not None and note.expires <= self.history.request.began:
            return replace(note, ruled_out=1, why="expired")
        if note.kind == TASK and not self.offered.task:
            return replace(note, ruled_out=1, why="the task state was cleared")
        return replace(note, priority=Priority.SENT, why=why)

    def _notes(
        self, cuts: Cuts, tools: Sequence[Block], carried: Sequence[Block], free: int, budget: int, place: int
    ) -> list[Block]:
        """Memory and sources may each have what is `free`, and a third of the budget in any case."""
        request, offered, now = self.history.request, self.offered, self.history.request.began
        most = min(max(free, budget // 3), self.settings.memory_budget)
        memory = within(offered.memory, most, "memory's share", now)
        sent = [note for note in carried if note.open_forms]
        known = {block.id for block in tools if block.open_forms}
        known.update(name for note in sent if note.kind == NAMES for name in note.forms[0].text.split())
        unnamed = [tool for tool in offered.named if api_name(tool.name) not in known] if "ce_route" in known else []
        missing = {at for at in range(cuts.folded) if cuts.form_of(at) in (None, DROPPED)}
        notes = [
            *offered.task,
            *within(offered.cards, self.tool_share(self.room), "the tools' share"),
            *memory,
            *within(names_note(unnamed, self.count), budget // 16, "their share"),
            *within(self.rescored(relevant_dropped(request, missing, self.count)), budget // 8, "their share", now),
        ]
        notes = _not_yet_sent(notes, sent)
        most = max(free - _notes_tokens(notes) - _NOTES_FRAME, budget // 3)
        notes += _not_yet_sent(within(offered.sources, most, "the share of evidence and sources", now), sent)
        return [replace(note, place=place) for note in notes]


def _not_yet_sent(notes: Sequence[Block], sent: Sequence[Block]) -> list[Block]:
    """A note is left out if it was sent as fully as it would be now, and none with its id has followed."""
    texts = set({note.id: note.forms[0].text for note in sent}.values())
    return [note for note in notes if texts.isdisjoint(form.text for form in note.forms[: note.ruled_out + 1])]


def _tokens(blocks: Sequence[Block]) -> int:
    return sum(block.open_forms[0].tokens for block in blocks if block.open_forms)


def _notes_tokens(notes: Sequence[Block]) -> int:
    return (tokens := _tokens(notes)) and tokens + _NOTES_FRAME

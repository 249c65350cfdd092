"""Candidates for the context window, who offers them, and what became of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from contextengine.core.context import CallContext


@dataclass(frozen=True, slots=True)
class Form:
    """One way to show a block, with its cost."""

    name: str
    text: str
    tokens: int


class Ref(NamedTuple):
    """A stored record, or the part of it that a selector picks: `lines:A-B`, `chars:A-B`, `$.path` or `re:PATTERN`."""

    id: str
    selector: str | None = None

    def __str__(self) -> str:
        return f"{self.id}#{self.selector}" if self.selector else self.id


@dataclass(frozen=True, slots=True)
class Block:
    """A tool, fact, message, passage or piece of code. Its forms run from full to brief."""

    id: str
    kind: str
    forms: tuple[Form, ...]
    score: float = 0.0
    priority: int = 0
    required: bool = False
    provenance: str = ""
    refs: tuple[Ref, ...] = ()
    """The records that its text came from."""
    expires: float | None = None
    """In seconds since 1970."""
    ruled_out: int = 0
    """How many of its forms, from the fullest on, were ruled out before packing. With all of them it is dropped."""
    why: str = ""
    """What ruled them out."""
    place: int | None = None
    """In a conversation: the exchange that it is, or that it is attached to."""

    @classmethod
    def of(
        cls,
        id: str,
        *texts: str,
        kind: str = "source",
        score: float = 0.0,
        priority: int = 0,
        required: bool = False,
        provenance: str = "",
        expires: float | None = None,
    ) -> "Block":
        """For a Source of one's own, from texts that run from full to brief. `assemble` counts them."""
        forms = tuple(Form(f"short-{place}" if place else "full", text, 0) for place, text in enumerate(texts))
        return cls(id, kind, forms, score, priority, required, provenance, expires=expires)

    @property
    def open_forms(self) -> tuple[Form, ...]:
        return self.forms[self.ruled_out :]


class Source(Protocol):
    """Offers scored blocks for a request. It never enforces a budget."""

    async def offer(self, query: str, context: CallContext) -> Sequence[Block]: ...


@dataclass(frozen=True, slots=True)
class Decision:
    """The form that a block got, or None if it was dropped, and why."""

    block: Block
    form: Form | None
    reason: str

    @property
    def action(self) -> Literal["keep", "shorten", "drop"]:
        if self.form is None:
            return "drop"
        return "keep" if self.form is self.block.forms[0] else "shorten"

    @property
    def tokens(self) -> int:
        return self.form.tokens if self.form else 0


@dataclass(frozen=True, slots=True)
class Pack:
    """A decision for every block, in the order that the blocks were offered."""

    budget: int
    decisions: tuple[Decision, ...]

    @property
    def chosen(self) -> list[tuple[Block, Form]]:
        return [(decision.block, decision.form) for decision in self.decisions if decision.form]

    @property
    def tokens(self) -> int:
        return sum(decision.tokens for decision in self.decisions)

    def explain(self) -> list[str]:
        return [f"{d.action} {d.block.id} {(d.form or d.block.forms[-1]).tokens}" for d in self.decisions]

"""Candidates for the context window, who offers them, and what became of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from contextengine.core.context import CallContext


@dataclass(frozen=True, slots=True)
class Form:
    """One way to show a block, with its cost."""

    name: str
    text: str
    tokens: int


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

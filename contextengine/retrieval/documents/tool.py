"""`ce_search`: its arguments, its description, and its answer within the budget."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import Field, field_validator

from contextengine.calls.builtin import Arguments
from contextengine.core.blocks import Block, Form, Pack
from contextengine.core.payloads import well_formed
from contextengine.packing.forms import clip
from contextengine.packing.packer import pack_text
from contextengine.retrieval.documents.corpus import Corpus
from contextengine.retrieval.documents.hits import as_blocks
from contextengine.retrieval.documents.searcher import Findings

DEFAULT_LIMIT = 10
MAX_QUERY_CHARACTERS = 10_000
_NAMED_CHARACTERS = 600
_NOTHING_ANSWERS = "No passage matches. Nothing in the documents seems to answer this; try other words, or fewer."


class SearchArguments(Arguments):
    query: str = Field(min_length=1, max_length=MAX_QUERY_CHARACTERS, description="A question or keywords")
    corpus: str | None = Field(None, description="Only this corpus. Default: those that suit the query")
    limit: int = Field(DEFAULT_LIMIT, ge=1, le=100)
    useful: list[str] = Field([], max_length=100, description="Citations from your earlier searches that helped")

    @field_validator("query", mode="before")
    @classmethod
    def _as_plain_text(cls, given: Any) -> Any:
        return well_formed(given).strip() if isinstance(given, str) else given

    @field_validator("useful", mode="before")
    @classmethod
    def _as_citations(cls, given: Any) -> Any:
        """Programs send back the entries of `_meta`, and models send one citation without a list."""
        return [
            ":".join(str(each[key]) for key in ("corpus", "source") if key in each) if isinstance(each, dict) else each
            for each in (given if isinstance(given, list) else [given])
        ]


def description(corpora: Sequence[Corpus]) -> str:
    """Every caller reads the same description, so it names no corpus that is limited to some."""
    named = "; ".join(
        f"{corpus.name} ({clip(corpus.entry.description, 120)})" if corpus.entry.description else corpus.name
        for corpus in corpora
        if corpus.entry.roles is None and corpus.entry.workspaces is None
    )
    return (
        "Search the user's documents: look up a question in the docs, documentation, knowledge base, handbook, notes "
        f"or API reference, and get cited passages.{f' Corpora: {clip(named, _NAMED_CHARACTERS)}' if named else ''}"
    )


def answer(found: Findings, budget: int, count: Callable[[str], int]) -> tuple[Pack, str]:
    """The pack has a decision for each hit, in order, and then for each note, which gives way only to the first hit."""
    passages = as_blocks(found.hits, found.query, count)
    notes = [
        Block(f"note-{number}", "passages", (Form("full", note, count(note)),), passages[0].score if passages else 0)
        for number, note in enumerate(found.notes, 1)
    ]

    def render(pack: Pack) -> str:
        shown = sum(decision.form is not None for decision in pack.decisions[: len(passages)])
        if not passages:
            heading = _NOTHING_ANSWERS if found.searched else "Nothing could be searched."
        elif found.hits[0].is_doubtful:
            heading = f"{shown} passage(s) that may not answer this: they have few of its words."
        elif shown < len(passages):
            heading = f"{shown} of {len(passages)} passages fit the budget, best first."
        else:
            heading = f"{shown} passage(s), best first. Pass the [citations] that helped as `useful` next time."
        return "\n\n".join([heading, *(form.text for _, form in pack.chosen)])

    return pack_text([*passages, *notes], budget, render, count)

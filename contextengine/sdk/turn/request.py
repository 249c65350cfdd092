"""What one turn was asked for, checked and in the engine's own shapes."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, dropwhile
from typing import TypedDict

from contextengine.core.blocks import Ref, Source
from contextengine.core.errors import InputError
from contextengine.core.payloads import Json, as_object, digest, one_line, well_formed
from contextengine.core.scope import Scope
from contextengine.core.turns import TurnContext
from contextengine.memory.conversations.evidence import Evidence
from contextengine.models.messages.additions import without_additions
from contextengine.models.messages.pairing import Exchange, exchanges
from contextengine.models.messages.parts import FOREIGN, bare, is_thinking, native, said
from contextengine.packing.forms import ends

Refs = Iterable[Evidence | Ref | str | tuple[str, str | None]] | Evidence | Ref | str | None

_QUERY_CHARACTERS = 8000


class Caller(TypedDict, total=False):
    """On whose behalf something runs. What is left out comes from the settings; `scope` says all of it."""

    role: str | None
    workspace: str | None
    scope: Scope | None


class ToolCaller(Caller, total=False):
    other_entities: str | Sequence[str] | None
    """The entities that tools may reach beside `entity_id`. `"*"` is all."""


class TurnOptions(Caller, total=False):
    entity_id: str | None
    """Whom or what the turn is about: a customer, a ticket, a project."""
    memory: str | Sequence[str] | None
    """Text to offer beside what is remembered."""
    required_tools: Sequence[str] | None
    evidence: Refs
    sources: Sequence[Source] | None
    """For this turn, beside the engine's."""
    system_prompt: str | None
    budget: int | None
    other_entities: str | Sequence[str] | None


def new_turn_id() -> str:
    return f"t{secrets.token_hex(8)}"


@dataclass(frozen=True)
class TurnRequest:
    context: TurnContext
    messages: Sequence[Json]
    """The history, and then the current message if there is one."""
    system_prompt: str
    budget: int | None
    memory: Sequence[str]
    required_tools: Sequence[str]
    evidence: Sequence[Ref]
    sources: Sequence[Source]
    task_state: str = ""
    may_prefill: bool = True
    """Otherwise a text at the end of the history is a finished answer."""
    began: float = field(default_factory=time.time)

    @property
    def turn(self) -> str:
        return self.context.turn or ""

    @cached_property
    def instructions(self) -> list[str]:
        inline = (said(message["content"]) for message in self.messages if message["role"] == "system")
        return [text for text in dict.fromkeys([well_formed(self.system_prompt), *inline]) if text.strip()]

    @property
    def exchanges(self) -> list[Exchange]:
        return self._paired[0]

    @property
    def strays(self) -> list[Json]:
        """Tool results that answer no call."""
        return self._paired[1]

    @cached_property
    def current(self) -> int:
        """The place of the user's latest message. Any exchanges after it are this turn's rounds of tool calls."""
        places = [at for at, exchange in enumerate(self.exchanges) if exchange.role == "user"]
        if not places or (self.is_continued and not self._can_be_continued):
            raise InputError(
                "There is nothing for the model to answer. Give a `message`, or a history that ends with the "
                "user's message, with tool results, or with the start of an answer that does not end in a space."
            )
        return places[-1]

    @cached_property
    def first(self) -> int:
        """The place of the user's first message."""
        return next(at for at, exchange in enumerate(self.exchanges) if exchange.role == "user")

    @property
    def is_continued(self) -> bool:
        """Whether it ends with a part of the answer: a prefill, or a turn that the provider has paused."""
        return self.exchanges[-1].role == "assistant" and not self.exchanges[-1].results

    @property
    def answered(self) -> int:
        """The number of exchanges before the answer."""
        return len(self.exchanges) - self.is_continued

    @property
    def has_thought(self) -> bool:
        """Whether there is signed thinking after the user's message."""
        return any(is_thinking(part) for exchange in self.exchanges[self.current :] for part in exchange.parts)

    @property
    def is_sealed(self) -> bool:
        """Whether nothing but results may follow, because a tool of Anthropic's own is waiting for them."""
        parts = self.exchanges[self.answered - 1].parts
        theirs = [part["part"] for part in parts if part["type"] == FOREIGN]
        waiting = {part.get("id") for part in theirs if part["type"] == "server_tool_use"}
        callers = (as_object(native(part, "anthropic").get("fields", {}).get("caller")) for part in parts)
        is_a_programs = any(caller.get("type", "direct") != "direct" for caller in callers)
        return is_a_programs or bool(waiting - {part.get("tool_use_id") for part in theirs})

    @property
    def has_additions(self) -> bool:
        """Whether the history was made from an earlier prompt."""
        return self._own != list(self.messages)

    @property
    def _can_be_continued(self) -> bool:
        end = self.exchanges[-1].parts[-1]
        return end["type"] != "text" or (self.may_prefill and not end["text"][-1].isspace())

    @property
    def query(self) -> str:
        return ends(said(self.exchanges[self.current].parts), _QUERY_CHARACTERS)

    @cached_property
    def prefixes(self) -> list[str]:
        """For each number of exchanges from none to all, a name for the conversation that far, in this scope."""
        context = self.context
        start = digest([context.scope.workspace, context.scope.role, context.entity])
        # A stored message goes by its id, because its text is redacted once it is stored.
        contents = (
            [*each.refs] if each.refs else (each.role, bare(each.parts), bare(each.results)) for each in self.exchanges
        )
        return list(accumulate(contents, lambda before, content: digest([before, content]), initial=start))

    @cached_property
    def _own(self) -> list[Json]:
        return without_additions(self.messages)

    @cached_property
    def _paired(self) -> tuple[list[Exchange], list[Json]]:
        return exchanges(list(dropwhile(lambda message: message["role"] == "system", self._own)))


def texts_of(given: object, name: str) -> list[str]:
    listed = (
        [given] if isinstance(given, str | Mapping) or not isinstance(given, Iterable | None) else list(given or ())
    )
    if not all(isinstance(text, str) for text in listed):
        raise InputError(f"`{name}` is a text or a list of texts.")
    return [well_formed(str(text)) for text in listed if str(text).strip()]


def refs_of(given: Refs) -> list[Ref]:
    """From evidence, ids, `id#selector` texts and pairs."""
    refs = []
    for ref in [given] if isinstance(given, str | Ref) or not isinstance(given, Iterable | None) else given or ():
        match ref:
            case Evidence():
                refs.append(ref.ref())
            case str():
                id, _, selector = well_formed(ref).partition("#")
                refs.append(Ref(one_line(id), selector or None))
            case (str() as id, str() | None as part):
                refs.append(Ref(one_line(id), part and well_formed(part)))
            case _:
                raise InputError('A reference is an id, "id#selector" or Ref(id, selector).')
    return list(dict.fromkeys(refs))

"""The spans of one route, call or turn, and what was decided in it."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from contextengine.core.blocks import Pack
from contextengine.core.context import CallContext
from contextengine.core.errors import RpcError
from contextengine.core.events import Event, Events
from contextengine.core.payloads import Json
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope

_ids = random.Random()  # apart from the host program's generator, which it may seed


@dataclass(slots=True)
class Span:
    """One step. Attributes hold names, sizes and hashes, never a call's arguments or result."""

    name: str
    attributes: Json
    parent: str | None = None
    id: str = field(default_factory=lambda: _ids.randbytes(8).hex())
    started: float = field(default_factory=time.time)
    seconds: float = 0.0
    error: str | None = None


@dataclass(slots=True)
class Trace(Event):
    """Published on the event stream when its first span ends."""

    kind: str
    name: str
    scope: Scope
    client: str
    connection: str
    id: str
    spans: list[Span]
    decisions: list[Json]
    tokens: dict[str, int]

    @property
    def root(self) -> Span:
        return self.spans[0]


_current: ContextVar[tuple[Trace, Span] | None] = ContextVar("trace", default=None)


@contextmanager
def trace(events: Events, kind: str, name: str, context: CallContext, **attributes: Any) -> Iterator[Span]:
    """Opens a trace, or only a span when one is open already."""
    if _current.get():
        with span(name, **attributes) as step:
            yield step
        return
    root = Span(name, attributes)
    connection = context.connection
    opened = Trace(kind, name, context.scope, connection.client, connection.id, _ids.randbytes(16).hex(), [], [], {})
    try:
        with _running(opened, root):
            yield root
    finally:
        events.publish(opened)


@contextmanager
def span(name: str, **attributes: Any) -> Iterator[Span]:
    """A step of the open trace. Outside a trace it records nothing."""
    current = _current.get()
    if current is None:
        yield Span(name, attributes)
        return
    step = Span(name, attributes, parent=current[1].id)
    with _running(current[0], step):
        yield step


def record_pack(pack: Pack) -> None:
    """Notes in the open trace what was kept, shortened or dropped, and why."""
    if current := _current.get():
        current[0].decisions.extend(
            {
                "block": decision.block.id,
                "kind": decision.block.kind,
                "action": decision.action,
                "form": decision.form.name if decision.form else None,
                "tokens": decision.tokens,
                "score": round(decision.block.score, 4),
                "reason": decision.reason,
            }
            for decision in pack.decisions
        )


def record_tokens(kind: str, tokens: int) -> None:
    """Notes in the open trace that this many tokens of tools, memory, history or results went into the window."""
    if current := _current.get():
        totals = current[0].tokens
        totals[kind] = totals.get(kind, 0) + tokens


@contextmanager
def _running(owner: Trace, step: Span) -> Iterator[None]:
    owner.spans.append(step)
    token = _current.set((owner, step))
    began = time.perf_counter()
    try:
        yield
    except RpcError as error:
        step.error = f"JSON-RPC error {error.code}"  # its message may quote the arguments
        raise
    except BaseException as error:
        step.error = redact(str(error))[:500] or type(error).__name__
        raise
    finally:
        step.seconds = time.perf_counter() - began
        _current.reset(token)

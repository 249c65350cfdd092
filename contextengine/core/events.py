"""The one event stream. News travels up the layers on it, so that no package imports one above it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from inspect import iscoroutine
from typing import Any, TypeVar

from contextengine.core.background import Background
from contextengine.core.context import CallContext, Connection
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope

log = logging.getLogger(__name__)


class Event:
    """Subscribe to this class to get every event."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class ListingChanged(Event):
    """A server's tools, prompts or resources are new, different or gone. `server` is its entry's id."""

    server: str


@dataclass(frozen=True, slots=True)
class LineupChanged(Event):
    """The config was applied again, so the list of servers, or their order, may be different."""


@dataclass(frozen=True, slots=True)
class SettingsChanged(Event):
    """The config file was edited, and the one shared Settings object now holds the new values."""


@dataclass(frozen=True, slots=True)
class CatalogChanged(Event):
    """The set of permitted tools may be different."""


@dataclass(frozen=True, slots=True)
class SubsetChanged(Event):
    """A route changed which tools its connection lists."""

    context: CallContext


@dataclass(frozen=True, slots=True)
class ModelCalled(Event):
    """The engine itself called a language model. `input_tokens` includes those read from or written to its cache."""

    scope: Scope
    purpose: str
    model: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


@dataclass(frozen=True, slots=True)
class ServerNotified(Event):
    """A server said something outside any call. `owner` is set when the process serves one client only."""

    server: str
    method: str
    params: Json
    owner: Connection | None


E = TypeVar("E", bound=Event)


class Events:
    """The event bus. Listeners run at once, in the publisher's task, so they must be quick."""

    def __init__(self) -> None:
        self._listeners: list[tuple[type[Event], Callable[[Any], object]]] = []
        self._listening = Background()

    def subscribe(self, kind: type[E], listener: Callable[[E], object]) -> Callable[[], None]:
        """Returns the function that ends the subscription."""
        subscription = (kind, listener)
        self._listeners = [*self._listeners, subscription]

        def unsubscribe() -> None:
            self._listeners = [other for other in self._listeners if other is not subscription]

        return unsubscribe

    def publish(self, event: Event) -> None:
        for kind, listener in self._listeners:
            if isinstance(event, kind):
                try:
                    if iscoroutine(work := listener(event)):
                        self._listening.spawn(work)
                except Exception:  # a listener's fault is not the publisher's
                    log.exception("A listener for %s failed", type(event).__name__)

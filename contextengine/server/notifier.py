"""Tells each listening client what has changed for it, and nothing else."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from contextengine.core.background import repeat
from contextengine.core.context import CallContext, Channel, Connection
from contextengine.core.errors import ContextEngineError
from contextengine.core.events import CatalogChanged, ServerNotified, SettingsChanged, SubsetChanged
from contextengine.core.payloads import Json, as_object
from contextengine.core.protocol import LIST_CHANGES
from contextengine.core.scope import Scope
from contextengine.downstream.server import Downstream
from contextengine.downstream.supervisor import Supervisor
from contextengine.runtime.runtime import Runtime
from contextengine.server.exposure import Exposure

TOOLS, PROMPTS, RESOURCES = LIST_CHANGES

_BURST_SECONDS = 0.02


@dataclass(frozen=True)
class _Subscription:
    server: Downstream
    supervisor: Supervisor
    original: str


@dataclass(eq=False)
class Listener:
    """A handshake connection, or one `subscriptions/listen` of a stateless client."""

    scope: Scope
    connection: Connection
    channel: Channel
    wanted: Iterable[str] = tuple(LIST_CHANGES)
    stamp: Json = field(default_factory=dict)
    """Added to the `_meta` of each notification."""
    seen: dict[str, object] = field(default_factory=dict)
    """Each list as the client last knew it, by its change notification."""
    subscriptions: dict[str, _Subscription] = field(default_factory=dict)

    def notify(self, method: str, params: Json) -> None:
        stamped = {"_meta": {**as_object(params.get("_meta")), **self.stamp}} if self.stamp else {}
        self.channel.notify(method, {**params, **stamped})


class Notifier:
    """Sends each client its list changes and resource updates."""

    def __init__(self, runtime: Runtime, exposure: Exposure) -> None:
        self._runtime = runtime
        self._exposure = exposure
        self._listeners: set[Listener] = set()
        self._due: set[Listener] = set()
        """Those whose lists may have changed. A new client does not cost a comparison for every other."""
        self._changed = asyncio.Event()
        for change in (CatalogChanged, SettingsChanged):
            runtime.events.subscribe(change, lambda _: self._make_due(self._listeners))
        runtime.events.subscribe(ServerNotified, self._pass_on)
        runtime.events.subscribe(SubsetChanged, self._subset_changed)

    def add(self, listener: Listener) -> None:
        self._listeners.add(listener)
        self._make_due([listener])

    def remove(self, listener: Listener) -> None:
        self._listeners.discard(listener)
        for uri in list(listener.subscriptions):
            self.unsubscribe(listener, uri)

    async def subscribe(self, listener: Listener, uri: str, context: CallContext) -> None:
        server, original = (await self._runtime.resources.owners(uri, context))[0]
        supervisor = server.supervisor(context.connection)
        subscription = _Subscription(server, supervisor, original)
        # Noted first, because a server may send an update before its acknowledgement.
        if listener.subscriptions.setdefault(uri, subscription) is subscription:
            try:
                await supervisor.subscribe(original)
            except (ContextEngineError, asyncio.CancelledError):
                listener.subscriptions.pop(uri, None)
                raise

    def unsubscribe(self, listener: Listener, uri: str) -> None:
        if subscription := listener.subscriptions.pop(uri, None):
            subscription.supervisor.unsubscribe(subscription.original)

    async def run(self, sole_client: Connection | None) -> None:
        # A client's first list waits for cold servers too, so their arrival needs no notification.
        await self._runtime.fleet.wait_until_known()
        saved: object = None

        async def notify_then_wait() -> None:
            nonlocal saved
            self._changed.clear()
            due, self._due = self._due & self._listeners, set()
            try:
                await self.compare(due)
            except Exception:
                self._due |= due
                raise
            if (inventory := self._runtime.catalog.inventory) is not saved:
                saved = inventory
                await self._exposure.save_snapshot(sole_client)
            await self._changed.wait()

        await repeat(notify_then_wait, _BURST_SECONDS)

    async def compare(self, listeners: Iterable[Listener]) -> None:
        resources = self._runtime.resources

        @cache
        def shared(scope: Scope) -> dict[str, list[Json]]:
            return {
                PROMPTS: self._runtime.prompts.list(scope),
                RESOURCES: resources.list("resources", scope),
                "templates": resources.list("resourceTemplates", scope),
            }

        for listener in list(listeners):
            lists = {**shared(listener.scope), TOOLS: await self._exposure.tools(listener.scope, listener.connection)}
            changed = {name for name, now in lists.items() if listener.seen.get(name, now) != now}
            listener.seen.update(lists)
            for method in listener.wanted:
                if method in changed or (method == RESOURCES and "templates" in changed):
                    listener.notify(method, {})

    def _make_due(self, listeners: Iterable[Listener]) -> None:
        self._due.update(listeners)
        self._changed.set()

    def _subset_changed(self, event: SubsetChanged) -> None:
        for listener in self._listeners:
            if listener.connection is event.context.connection:
                listener.seen.pop(TOOLS, None)
        if event.context.channel:  # on the route's own stream, which every client reads
            event.context.channel.notify(TOOLS, {})

    def _pass_on(self, event: ServerNotified) -> None:
        updated = str(event.params.get("uri"))
        for listener in self._listeners:
            for uri, subscription in listener.subscriptions.items():
                theirs = subscription.server.id == event.server and subscription.supervisor.owner is event.owner
                wanted = theirs and _within(updated, subscription.original)
                if wanted and self._runtime.resources.permits(listener.scope, subscription.server, updated):
                    listener.notify(event.method, {**event.params, "uri": uri + updated[len(subscription.original) :]})
                    break


def _within(uri: str, subscribed: str) -> bool:
    """An update may be for a part of the resource that was subscribed to."""
    return uri == subscribed or uri.startswith(subscribed.rstrip("/") + "/")

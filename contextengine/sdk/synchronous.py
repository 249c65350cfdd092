"""`SyncContextEngine`: the engine on an event loop of its own, for code that has none."""

import atexit
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial, wraps
from typing import Any, Self

from anyio.from_thread import BlockingPortal, start_blocking_portal

from contextengine.config.arguments import MCPServer, Place
from contextengine.core.errors import ConfigError, InputError
from contextengine.memory.memory import Memory
from contextengine.planning.plans.plans import Plans
from contextengine.retrieval.documents.library import Library
from contextengine.sdk.engine import ContextEngine, config_at
from contextengine.sdk.turn.results import AssembledContext

_END = object()


class SyncContextEngine:
    """Has the arguments and methods of `ContextEngine`, without `await`. Use it with `with`, or `start` and `close`.

    Any number of threads may share one. Sources, listeners and sinks run on the engine's own thread.
    """

    def __init__(self, mcps: Iterable[MCPServer] | None = None, **arguments: Any) -> None:
        self._engine = ContextEngine(mcps, **arguments)
        self._lifetimes = ExitStack()
        self._portal: BlockingPortal | None = None

    @classmethod
    def from_config(cls, path: Place | None = None, *, data_dir: Place | None = None, **arguments: Any) -> Self:
        return cls(config=config_at(path, data_dir), **arguments)

    def start(self) -> None:
        if self._portal:
            return
        with ExitStack() as lifetimes:
            portal = lifetimes.enter_context(start_blocking_portal())
            lifetimes.enter_context(portal.wrap_async_context_manager(self._engine))
            self._portal, self._lifetimes = portal, lifetimes.pop_all()
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._portal = None
        self._lifetimes.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _blocking(getattr(self._engine, name), self._wait)

    def _wait(self, work: Callable[[], Any]) -> Any:
        if self._portal is None:
            raise ConfigError("The engine is not running. Use `with engine:`, or call `engine.start()` first.")
        running = self._portal.start_task_soon(work)
        try:
            return running.result()
        finally:
            running.cancel()  # after a Ctrl-C


Wait = Callable[[Callable[[], Any]], Any]


class _Part:
    """One of the engine's parts, with methods that block."""

    def __init__(self, part: object, wait: Wait) -> None:
        self._part = part
        self._wait = wait

    def __getattr__(self, name: str) -> Any:
        return _blocking(getattr(self._part, name), self._wait)


class _SyncContext(AssembledContext):
    """Its two functions block, so the methods that call them do."""

    def execute(self, call: object) -> Any:
        return self._execute(call)

    def spar(self, draft: object = None, **options: Any) -> Any:
        return self._spar(**self._sparring(draft, **options))


def _blocking(value: Any, wait: Wait) -> Any:
    if isinstance(value, Memory | Library | Plans):
        return _Part(value, wait)
    if isinstance(value, AssembledContext):
        context = replace(value, _execute=_method(value._execute, wait), _spar=_method(value._spar, wait))
        return _SyncContext(**{field.name: getattr(context, field.name) for field in fields(context)})
    return _method(value, wait) if inspect.ismethod(value) else value


def _method(method: Callable[..., Any], wait: Wait) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        work = partial(method, *arguments, **keywords)
        if inspect.isasyncgenfunction(method):
            return _each(work(), wait)
        return _blocking(wait(work) if inspect.iscoroutinefunction(method) else work(), wait)

    return call


def _each(items: Any, wait: Wait) -> Iterator[Any]:
    try:
        while (item := wait(partial(anext, items, _END))) is not _END:
            yield _blocking(item, wait)
    finally:
        wait(items.aclose)


def check_is_async(given: object) -> None:
    """For what awaits the engine's methods."""
    if isinstance(given, SyncContextEngine | _SyncContext):
        raise InputError("This is async, so it needs a `ContextEngine` and not a `SyncContextEngine`.")

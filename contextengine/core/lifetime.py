"""Whether the engine is running, and on which event loop."""

import asyncio

from contextengine.core.errors import ConfigError


class Lifetime:
    """Connections and background tasks belong to the loop that started them, and end with it."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def running(self) -> bool:
        return self._loop is not None

    def begin(self) -> None:
        self._loop = asyncio.get_running_loop()

    def end(self) -> None:
        self._loop = None

    def check(self) -> None:
        if self._loop is None:
            raise ConfigError("The engine is not running. Use `async with engine:`, or `await engine.start()` first.")
        self.check_loop()

    def check_loop(self) -> None:
        try:
            current = asyncio.get_running_loop()
        except RuntimeError:  # a plain method, called from any thread
            return
        if self._loop not in (None, current):
            raise ConfigError(
                "The engine was started on another event loop, as happens with a second `asyncio.run`, and its "
                "servers run on that one. Use it within one loop, or use `SyncContextEngine`."
            )

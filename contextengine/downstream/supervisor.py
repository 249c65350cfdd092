"""The lifetime of one server's session, and the decision whether a failed call may have run."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from contextengine.config.clients import profile_of
from contextengine.config.servers.entry import ServerEntry
from contextengine.config.settings import Settings
from contextengine.core.background import Background
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import LoginRequired, RpcError, ServerUnavailable
from contextengine.core.payloads import Json
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.trace import STDERR_INTRO, span, without_quotes
from contextengine.downstream.session.session import Host, ServerSession
from contextengine.downstream.session.tasks import Tasks
from contextengine.downstream.wire import Declined, LoginNeeded, NotDelivered, SessionRefused, WireError

log = logging.getLogger(__name__)

State = Literal["stopped", "starting", "ready", "failed", "needs login"]

_TRACED_LAST_WORDS = 200  # characters
_FREE_RESTARTS = 2
_LONGEST_BACKOFF = 60.0
_STABLE_SECONDS = 60.0
_ANONYMOUS_IDLE_SECONDS = 1800.0  # such a client never says that it has gone
_IDLE_CHECK_SECONDS = 5.0


@dataclass
class Timeouts:
    """A server's timeouts, read at the time of use because the settings can change."""

    entry: ServerEntry
    settings: Settings

    @property
    def start(self) -> float:
        return self.entry.start_timeout or self.settings.start_timeout

    @property
    def call(self) -> float:
        return self.entry.call_timeout or self.settings.call_timeout

    def call_by(self, connection: Connection) -> float | None:
        """None if the client ends a call itself, as it would with no proxy, and the user has set no limit here."""
        is_set = self.entry.call_timeout or self.settings.was_written("call_timeout")
        return self.call if is_set or not profile_of(connection).times_calls else None

    @property
    def idle(self) -> float | None:
        return self.entry.idle_timeout or self.settings.idle_timeout


class Supervisor:
    """Keeps one session to a server: starts it when it is needed, restarts it, and backs off from a crash loop."""

    def __init__(
        self,
        host: Host,
        owner: Connection | None,
        timeouts: Timeouts,
        on_open: Callable[[ServerSession], Awaitable[None]],
    ) -> None:
        self.owner = owner
        self.state: State = "stopped"
        self.last_error: str | None = None
        self.start_seconds: float | None = None
        self.used = False
        """Whether a client has used it. If not, it was started only to list its tools."""
        self.tasks = Tasks(host.entry.name)
        self._host = host
        self._timeouts = timeouts
        self._on_open = on_open
        self._background = Background()
        self._opening: asyncio.Future[ServerSession | None] | None = None
        self._session: ServerSession | None = None
        self._private_session: ServerSession | None = None
        """The session whose stderr may quote another caller's request, and so goes only to the log."""
        self._failures = 0
        self._retry_at = 0.0
        self._login_watch: asyncio.Task[None] | None = None
        self._subscriptions: Counter[str] = Counter()

    @property
    def running(self) -> ServerSession | None:
        return self._session if self._session and not self._session.ended.done() else None

    @property
    def busy(self) -> bool:
        session = self.running
        return self.state == "starting" or bool(self._subscriptions) or bool(session and session.callers.busy)

    def start(self) -> None:
        """Starts the server unless it is running, starting or being backed off from."""
        if not self.running and self.state != "starting" and time.monotonic() >= self._retry_at:
            self.state = "starting"
            self._opening = asyncio.get_running_loop().create_future()
            self._background.spawn(self._hold_session(self._opening))

    async def session(self) -> ServerSession:
        if session := self.running:
            return session
        self.start()
        if self.state == "starting" and self._opening:
            with span("start", server=self._host.entry.name):
                if session := await asyncio.shield(self._opening):
                    return session
        wait = self._retry_at - time.monotonic()
        if 0.5 <= wait < math.inf:
            raise self._unavailable(f"Nothing ran. It keeps failing, so it will not be tried again for {wait:.0f} s.")
        raise self._unavailable("Nothing ran.")

    async def request(self, method: str, params: Json, context: CallContext, *, resend: bool = True) -> Json:
        self.used = True
        session = await self.session()
        session.serves(context.scope)
        if self._shares_with_others(context.scope):
            self._private_session = session
        try:
            # A client that asks for a task's result means to wait until the task is done.
            seconds = None if method == "tasks/result" else self._timeouts.call_by(context.connection)
            result = await session.request(method, params, context, seconds)
        except TimeoutError:
            cause = f"did not answer within {self._timeouts.call:g} s (`call_timeout`)"
            self._set_last_error(session, cause + session.lines.hint)
            raise self._unavailable("The call was cancelled, but may have had an effect.") from None
        except NotDelivered as refusal:
            undelivered = refusal.on_new_session() if isinstance(refusal, SessionRefused) and not resend else refusal
            self._drop_session(session, undelivered)
            if resend and not isinstance(undelivered, LoginNeeded):
                return await self.request(method, params, context, resend=False)
            raise self._unavailable("Nothing ran.") from None
        except Declined as error:
            self._set_last_error(session, str(error))
            raise self._unavailable("Nothing ran.") from None
        except WireError as error:
            if session.ended.done():
                self._drop_session(session, error)
            self._set_last_error(session, str(error))
            restart = " The server restarts on the next call." if session.ended.done() else ""
            raise self._unavailable(f"The call may have had an effect, so it was not repeated.{restart}") from None
        self._failures = 0
        return result

    async def subscribe(self, uri: str) -> None:
        self.used = True
        session = await self.session()
        try:
            async with asyncio.timeout(self._timeouts.call):
                await session.subscribe(uri)
        except (TimeoutError, WireError) as error:
            self._set_last_error(session, str(error) or "did not answer in time")
            raise self._unavailable("Nothing was subscribed.") from None
        self._subscriptions[uri] += 1

    def unsubscribe(self, uri: str) -> None:
        self._subscriptions -= Counter([uri])
        if uri not in self._subscriptions and (session := self.running):
            session.unsubscribe(uri)

    def stop(self) -> None:
        """Stops a running server. The next call starts it again."""
        if session := self.running:
            self._session, self.state = None, "stopped"
            session.lost(WireError("was stopped"))

    async def close(self) -> None:
        self._retry_at = math.inf
        self.stop()
        await self._background.close()
        if self._opening and not self._opening.done():  # it was cancelled before it could begin
            self.state = "stopped"
            self._opening.set_result(None)

    async def _hold_session(self, opening: asyncio.Future[ServerSession | None]) -> None:
        """Opens a session and holds it until it ends. A transport must be entered and left in the same task."""
        deadline = asyncio.get_running_loop().time() + self._timeouts.start
        failures: list[tuple[ServerSession, Exception]] = []
        try:
            for transport in _transports(self._host.entry):
                session = ServerSession(self._host, self.owner, self.tasks)
                try:
                    await self._run(session, transport, deadline, opening)
                except Exception as raised:  # noqa: BLE001 - or the caller would be told only that it was stopped
                    error = _start_failure(raised)
                    failures.append((session, error))
                    if opening.done() or isinstance(error, (LoginNeeded, TimeoutError)):
                        failures = failures[-1:]
                        break
                else:
                    return
            if not opening.done():
                self._failed(*failures[0])
        finally:
            if not opening.done():
                if self.state == "starting":
                    self.state = "stopped"
                opening.set_result(None)

    async def _run(
        self, session: ServerSession, transport: str, deadline: float, opening: asyncio.Future[ServerSession | None]
    ) -> None:
        began = time.monotonic()
        async with asyncio.timeout_at(deadline) as clock, session.connected(transport):
            clock.reschedule(None)
            try:
                async with asyncio.timeout_at(deadline):
                    await session.greet()
                    await self._on_open(session)
                    for uri in list(self._subscriptions):
                        with suppress(RpcError):
                            await session.subscribe(uri)
            except TimeoutError as error:  # say so now: ending a silent process takes a while longer
                self._failed(session, error)
                opening.set_result(None)
                return
            self._session, self.state, self.start_seconds = session, "ready", time.monotonic() - began
            if self._login_watch:  # or its status would go on asking for a login
                self._login_watch.cancel()
                self._login_watch = self.last_error = None
            log.info("Server %s is ready", self._host.entry.name, extra={"seconds": round(self.start_seconds, 2)})
            self._host.state_changed(self.state, self.start_seconds, None)
            opening.set_result(session)
            await self._until_ended(session)
            if time.monotonic() - began > _STABLE_SECONDS:
                self._failures = 0
            self._drop_session(session, session.ended.result())

    async def _until_ended(self, session: ServerSession) -> None:
        session.callers.last_active = time.monotonic()
        while not session.ended.done():
            idle = self._timeouts.idle or (_ANONYMOUS_IDLE_SECONDS if self.owner and self.owner.anonymous else None)
            pause = min(idle / 4, _IDLE_CHECK_SECONDS) if idle else _IDLE_CHECK_SECONDS
            await asyncio.wait([session.ended], timeout=pause)
            unused_for = time.monotonic() - session.callers.last_active
            if idle and unused_for >= idle and not self.busy and session is self._session:
                self.stop()

    def _drop_session(self, session: ServerSession, error: WireError) -> None:
        if session is self._session and self.state == "ready":
            self._session = None
            self._failed(session, error)
        if isinstance(error, NotDelivered):
            session.lost(WireError(str(error)))  # the other calls in flight may have been delivered

    def _failed(self, session: ServerSession, error: Exception) -> None:
        self.state = "needs login" if isinstance(error, LoginNeeded) else "failed"
        self._failures += 1
        if isinstance(error, LoginNeeded):
            self._failures = 0  # the transport sends nothing until a login, and a backoff would outlast that
            if self._login_watch:
                self._login_watch.cancel()
            self._login_watch = self._background.spawn(self._start_after_login(error))
        if self._failures > _FREE_RESTARTS:
            self._retry_at = time.monotonic() + min(2.0 ** min(self._failures - _FREE_RESTARTS, 10), _LONGEST_BACKOFF)
        cause = str(error)
        if isinstance(error, TimeoutError):
            cause = f"did not finish starting within {self._timeouts.start:g} s (`start_timeout`){session.lines.hint}"
        elif isinstance(error, RpcError):
            cause = f"refused to connect or to list its tools: {error}"
        self._set_last_error(session, cause)
        log.warning("%s%s", self.last_error, _stderr_suffix(session) if session is self._private_session else "")
        session.stderr.flush()
        last_words = _stderr_suffix(session, _TRACED_LAST_WORDS) if session.stderr_scope == self._host.scope else ""
        self._host.state_changed(self.state, None, without_quotes(self.last_error or "") + last_words)

    async def _start_after_login(self, refusal: LoginNeeded) -> None:
        await refusal.wait_for_login()
        self.start()

    def _set_last_error(self, session: ServerSession, cause: str) -> None:
        entry = self._host.entry
        stderr = "" if session is self._private_session else _stderr_suffix(session)
        self.last_error = f"Server `{entry.name}` {redact(cause[:2000], entry.secrets).rstrip('.')}.{stderr}"

    def _shares_with_others(self, scope: Scope) -> bool:
        """Whether callers of other scopes use the same process, and so must not see its stderr after this call."""
        if self._host.entry.workspace or (self.owner and self._host.entry.isolation == "connection"):
            return False
        return scope.workspace != self._timeouts.settings.workspace or bool(scope.role and not self.owner)

    def _unavailable(self, consequence: str) -> ServerUnavailable:
        kind = LoginRequired if self.state == "needs login" else ServerUnavailable
        cause = self.last_error or f"Server `{self._host.entry.name}` was stopped."
        return kind(f"{cause}\n{consequence}")


def _start_failure(error: Exception) -> Exception:
    if isinstance(error, SessionRefused):
        return error.on_new_session()
    if isinstance(error, (WireError, RpcError, TimeoutError)):
        return error
    log.error("Connecting to a server failed unexpectedly", exc_info=error)
    return WireError(f"was not reached, because contextengine failed ({type(error).__name__}); its log has more")


def _transports(entry: ServerEntry) -> tuple[str, ...]:
    """The transports to try, in order. A bare URL may be either kind."""
    if entry.url is None:
        return ("stdio",)
    if entry.transport in ("http", "sse"):
        return (entry.transport,)
    return ("sse", "http") if urlsplit(entry.url).path.rstrip("/").endswith("/sse") else ("http", "sse")


def _stderr_suffix(session: ServerSession, characters: int | None = None) -> str:
    tail = str(session.stderr)
    if characters and len(tail) > characters:
        tail = f"…{tail[-characters:]}"
    return STDERR_INTRO + tail if tail else ""

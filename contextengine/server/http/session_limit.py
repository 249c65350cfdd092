"""Keeps the open sessions within `max_sessions`. Many clients leave without ending theirs, so idle ones make room."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from mcp.server.streamable_http import StreamableHTTPServerTransport

from contextengine.config.settings import Settings
from contextengine.core.errors import LimitReached

_RETRY_SECONDS = 5


@dataclass(eq=False)
class Session:
    caller: str
    id: str = ""
    """The `mcp` package's. It is empty until `initialize` is answered, and for a legacy SSE stream."""
    requests: int = 0


class SessionLimit:
    def __init__(self, settings: Settings, transports: Mapping[str, StreamableHTTPServerTransport]) -> None:
        """`transports` is the package's own table, from which ended and expired sessions disappear."""
        self._settings = settings
        self._transports = transports
        self._sessions: dict[object, Session] = {}
        """Least recently used first. Each is under its id, or under itself while it has none."""

    async def admit(self, caller: str) -> Session:
        """A place for a new session, to be used at once. Raises LimitReached if every session is in use."""
        limit = self._settings.max_sessions
        if len(self._sessions) >= limit:
            self._forget_ended()
        while len(self._sessions) >= limit:
            idle = [session for session in self._sessions.values() if not session.requests]
            if not idle:
                raise LimitReached(f'All {limit} sessions are in use. Wait, or raise "max_sessions".', _RETRY_SECONDS)
            # From the caller with the most, so that one careless client does not cost the others theirs.
            counts = Counter(session.caller for session in idle)
            oldest = max(idle, key=lambda session: counts[session.caller])
            del self._sessions[oldest.id]
            if transport := self._transports.get(oldest.id):
                await transport.terminate()
        session = Session(caller)
        self._sessions[session] = session
        return session

    def name(self, session: Session, id: str) -> None:
        session.id = id
        self._sessions[id] = self._sessions.pop(session)

    def find(self, id: str) -> Session | None:
        return self._sessions.get(id)

    @contextmanager
    def using(self, session: Session) -> Iterator[None]:
        session.requests += 1
        try:
            yield
        finally:
            session.requests -= 1
            if self._sessions.pop(session.id or session, None) and session.id:
                self._sessions[session.id] = session

    def _forget_ended(self) -> None:
        self._sessions = {
            key: session for key, session in self._sessions.items() if session.requests or key in self._transports
        }

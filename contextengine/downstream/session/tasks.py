"""Tasks: calls that answer with a handle at once, and go on in the server.

A client knows a task by the server's own id behind the server's name, so that two servers' ids cannot collide.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from contextengine.core.context import CallContext, Connection
from contextengine.core.payloads import Json, as_object
from contextengine.core.protocol import RELATED_TASK_KEY

_MAX_TASKS = 10_000
_FINISHED = ("completed", "failed", "cancelled")
_LONGEST_LIFE = 24 * 3600.0


@dataclass(eq=False)
class Task:
    context: CallContext
    """Reaches its client after the call that began it has ended."""
    token: int
    expires: float
    finished: bool = False


class Tasks:
    """One server process's tasks, and the client that each belongs to."""

    def __init__(self, server: str) -> None:
        self.unclaimed: deque[Json] = deque(maxlen=100)
        """A server may report on a task before it answers the call that began it."""
        self._prefix = f"{server}:"
        self._tasks: dict[str, Task] = {}
        self._unfinished: dict[str, Task] = {}

    def unfinished(self) -> Iterable[Task]:
        if self._unfinished:
            now = time.monotonic()
            self._unfinished = {key: t for key, t in self._unfinished.items() if now < t.expires and not t.finished}
        return self._unfinished.values()

    def register(self, result: Json, context: CallContext, token: int) -> list[Json]:
        """Records the task that a call's result announces, if any. Returns the status reports that came before it."""
        task = task_in_result(result)
        if not isinstance(task_id := task.get("taskId"), str):
            return []
        life = task.get("ttl", task.get("ttlMs"))
        seconds = life / 1000 if isinstance(life, (int, float)) else _LONGEST_LIFE
        self._tasks[task_id] = self._unfinished[task_id] = Task(context, token, time.monotonic() + seconds)
        self.observe(task)
        if len(self._tasks) > _MAX_TASKS:
            oldest = next(iter(self._tasks))
            del self._tasks[oldest]
            self._unfinished.pop(oldest, None)
        early = [status for status in self.unclaimed if task_id_in(status) == task_id]
        for status in early:
            self.unclaimed.remove(status)
        return early

    def observe(self, status: Json) -> None:
        if status.get("status") in _FINISHED and (task := self.find(status)):
            task.finished = True

    def abandon(self, connection: Connection | None = None) -> None:
        """Marks a client's tasks, or all of them, as finished, so that they no longer keep the server running."""
        for task in self._unfinished.values():
            if connection in (None, task.context.connection):
                task.finished = True

    def find(self, message: Json) -> Task | None:
        """The task that a server's message is about."""
        return self._tasks.get(task_id_in(message) or "")

    def original(self, public: str, connection: Connection) -> str | None:
        """The server's id for a task, if it is this client's."""
        task_id = public.removeprefix(self._prefix)
        task = self._tasks.get(task_id) if public.startswith(self._prefix) else None
        return task_id if task and task.context.connection.id == connection.id else None

    def owned_by(self, connection: Connection) -> set[str]:
        return {task_id for task_id, task in self._tasks.items() if task.context.connection.id == connection.id}

    def with_public_ids(self, message: Json) -> Json:
        if not self._tasks:
            return message
        return _renamed(message, lambda name: self._prefix + name if name in self._tasks else name)

    def with_server_ids(self, message: Json) -> Json:
        return _renamed(message, lambda name: name.removeprefix(self._prefix)) if self._tasks else message


def task_in_result(result: Json) -> Json:
    """The task that a call's result announces, in either era's shape. Empty for an ordinary result."""
    if result.get("resultType") == "task":
        return result
    return {} if result.get("content") else as_object(result.get("task"))


def task_id_in(message: Json) -> str | None:
    related = as_object(as_object(message.get("_meta")).get(RELATED_TASK_KEY))
    name = related.get("taskId") or message.get("taskId")
    return name if isinstance(name, str) else None


def _renamed(message: Json, rename: Callable[[str], str]) -> Json:
    changes: Json = {}
    if isinstance(message.get("taskId"), str):
        changes["taskId"] = rename(message["taskId"])
    for field in ("task", "_meta", RELATED_TASK_KEY):
        if isinstance(message.get(field), dict):
            changes[field] = _renamed(message[field], rename)
    return {**message, **changes}

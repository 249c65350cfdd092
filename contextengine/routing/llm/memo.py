"""Asks each question once."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from contextengine.core.errors import ModelError

T = TypeVar("T")


class Memo(Generic[T]):
    """Keeps the latest answers. Those who ask at the same time share one attempt, even one that fails."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._answers: OrderedDict[str, T] = OrderedDict()
        self._attempts: dict[str, asyncio.Future[ModelError | None]] = {}

    async def get(self, key: str, ask: Callable[[], Awaitable[T]]) -> T:
        # The attempt runs in its asker's own task and trace. If that is cancelled, the next in line takes over.
        while key in self._attempts:
            if failure := await asyncio.shield(self._attempts[key]):
                raise failure
        if key in self._answers:
            self._answers.move_to_end(key)
            return self._answers[key]
        self._attempts[key] = asyncio.get_running_loop().create_future()
        failure = None
        try:
            answer = self._answers[key] = await ask()
        except ModelError as error:
            failure = error
            raise
        finally:
            self._attempts.pop(key).set_result(failure)
        if len(self._answers) > self._size:
            self._answers.popitem(last=False)
        return answer

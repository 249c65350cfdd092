"""Tries a failed call again, where that can do no harm."""

import asyncio
import random
import time
from collections.abc import Mapping

from contextengine.calls.wrappers.failures import is_plain, is_servers_failure, repeatable
from contextengine.config.servers.entry import Retry
from contextengine.core.context import CallContext
from contextengine.core.errors import LoginRequired, RpcError, ServerUnavailable
from contextengine.core.payloads import Json
from contextengine.core.protocol import INVALID_REQUEST, METHOD_NOT_FOUND
from contextengine.core.tools import Tool, Toolset, Wrapper, rule_for
from contextengine.core.trace import span

_MOST_SAVED_RETRIES = 20.0
_RETRIES_PER_CALL = 0.2
_RETRIES_PER_SECOND = 0.5
_LONGEST_PAUSE_SECONDS = 60.0


class RetryBudget:
    """A token bucket of retries for one server, so that retries add only a fraction to a failing one's load."""

    def __init__(self) -> None:
        self._left = _MOST_SAVED_RETRIES
        self._counted = time.monotonic()

    def earn(self) -> None:
        waited, self._counted = time.monotonic() - self._counted, time.monotonic()
        self._left = min(self._left + _RETRIES_PER_CALL + waited * _RETRIES_PER_SECOND, _MOST_SAVED_RETRIES)

    def spend(self) -> bool:
        if self._left < 1:
            return False
        self._left -= 1
        return True


class Retried(Wrapper):
    def __init__(self, inner: Toolset, rules: Mapping[str, Retry], budget: RetryBudget) -> None:
        super().__init__(inner)
        self._rules = rules
        self._budget = budget

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        rule = rule_for(tool, self._rules)
        if rule is None or not repeatable(tool) or not is_plain(context):
            return await self.inner.call(tool, arguments, context)
        self._budget.earn()
        made = 0
        while True:
            try:
                result = await self.inner.call(tool, arguments, context)
                if not (is_servers_failure(result) and self._may_retry(rule, made)):
                    return result
            except (ServerUnavailable, RpcError) as error:
                if _is_lasting(error) or not self._may_retry(rule, made):
                    raise
            pause = min(rule.backoff * 2**made * random.uniform(1, 1.5), _LONGEST_PAUSE_SECONDS)
            made += 1
            with span("retry", number=made):
                await asyncio.sleep(pause)

    def _may_retry(self, rule: Retry, made: int) -> bool:
        return made < rule.retries and self._budget.spend()


def _is_lasting(error: Exception) -> bool:
    refused = isinstance(error, RpcError) and error.code in (INVALID_REQUEST, METHOD_NOT_FOUND)
    return refused or isinstance(error, LoginRequired)

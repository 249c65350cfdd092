"""The two questions that a route puts to the model. An answer may only use names that the model was offered."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from cachetools import LRUCache

from contextengine.config.settings import Settings
from contextengine.core.errors import ModelError
from contextengine.core.payloads import Json, compact, digest
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.tools import Tool
from contextengine.core.trace import span
from contextengine.models.client import ModelTimeout, json_object, strings
from contextengine.models.llm import LanguageModels
from contextengine.packing.forms import clip
from contextengine.routing.llm import prompts

T = TypeVar("T")
_REMEMBERED = 1024
_ANSWER_TOKENS = 2048  # a model that reasons spends most of them before it answers
_STEP_CHARACTERS = 200
_TIMEOUTS_IN_A_ROW = 3
_COOLDOWN_SECONDS = 60


class Memo(Generic[T]):
    """Keeps the latest answers. Those who ask at the same time share one attempt, even one that fails."""

    def __init__(self, size: int) -> None:
        self._answers: LRUCache[str, T] = LRUCache(size)
        self._attempts: dict[str, asyncio.Future[ModelError | None]] = {}

    async def get(self, key: str, ask: Callable[[], Awaitable[T]]) -> T:
        # The attempt runs in its asker's own task and trace. If that is cancelled, the next in line takes over.
        while key in self._attempts:
            if failure := await asyncio.shield(self._attempts[key]):
                raise failure
        if key in self._answers:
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
        return answer


@dataclass(frozen=True)
class Asker:
    """Who asks one route's questions, of which model, and by when."""

    model: str
    scope: Scope
    deadline: float


@dataclass(frozen=True)
class Choice:
    names: Sequence[str]
    steps: Sequence[str] = ()


class RouterQuestions:
    """Asks the model which servers, and then which tools. It caches answers, and backs off after timeouts."""

    def __init__(self, settings: Settings, models: LanguageModels) -> None:
        self._settings = settings
        self._models = models
        self._memo: Memo[Choice] = Memo(_REMEMBERED)
        self._timeouts: list[float] = []
        self._timeouts_for: object = None

    async def servers(self, asker: Asker, roster: str, question: str, offered: Iterable[str], *, steps: bool) -> Choice:
        def read(answer: Json) -> Choice:
            names = _known(strings(answer, "servers"), dict.fromkeys(offered, ()), "server")
            queries = strings(answer, "queries") if steps and answer.get("queries") else []
            clipped = [clip(query, _STEP_CHARACTERS) for query in queries[: prompts.MAX_STEPS]]
            return Choice(names[: prompts.MAX_SERVERS], clipped)

        system = prompts.CHOOSE_SERVERS_AND_STEPS if steps else prompts.CHOOSE_SERVERS
        return await self._ask("servers", asker, roster, system, question, read)

    async def tools(self, asker: Asker, question: str, offered: Sequence[Tool]) -> Choice:
        def read(answer: Json) -> Choice:
            spellings = {tool.name: (*tool.aliases, tool.original) for tool in offered}
            return Choice(_known(strings(answer, "tools"), spellings, "tool"))

        return await self._ask("tools", asker, None, prompts.CHOOSE_TOOLS, question, read)

    async def _ask(
        self, about: str, asker: Asker, prefix: str | None, system: str, user: str, read: Callable[[Json], Choice]
    ) -> Choice:
        with span(f"choose {about}", memoised=True) as step:

            async def ask() -> Choice:
                step.attributes["memoised"] = False
                return read(json_object(await self._complete(asker, prefix, system, user)))

            # The prompt itself is in the key, so nothing that shaped it can be left out.
            key = digest([asker.model, self._settings.model_base_url, repr(asker.scope), prefix, system, user])
            choice = await self._memo.get(key, ask)
            step.attributes["chosen"] = list(choice.names)
            return choice

    async def _complete(self, asker: Asker, prefix: str | None, system: str, user: str) -> str:
        """Asks the model, unless it keeps timing out: a model that hangs would cost every route its whole timeout."""
        seconds = self._settings.router_timeout
        setup = (asker.model, self._settings.model_base_url, seconds)
        if setup != self._timeouts_for:
            self._timeouts_for, self._timeouts = setup, []
        if len(self._timeouts) >= _TIMEOUTS_IN_A_ROW and time.monotonic() < self._timeouts[-1] + _COOLDOWN_SECONDS:
            raise ModelError(f"{asker.model} keeps timing out, so it is not asked for {_COOLDOWN_SECONDS} s.")
        try:
            answer = await self._models.complete(
                "route",
                asker.scope,
                model=asker.model,
                system=system,
                user=user,
                max_tokens=_ANSWER_TOKENS,
                stable_prefix=prefix,
                json_mode=True,
                timeout=asker.deadline - time.monotonic(),
            )
        except ModelTimeout:
            self._timeouts = [*self._timeouts, time.monotonic()][-_TIMEOUTS_IN_A_ROW:]
            raise ModelTimeout(f"{asker.model} timed out: router_timeout is {seconds:g} s.") from None
        if prefix is None:  # only the second question, about tools, resets the count
            self._timeouts = []
        return answer


def _known(given: Sequence[str], offered: Mapping[str, Iterable[str]], kind: str) -> list[str]:
    """The offered names that were meant. Another spelling or case will do where it can mean only one."""
    by_spelling: dict[str, set[str]] = {}
    for name, spellings in offered.items():
        for spelling in (name, *spellings):
            by_spelling.setdefault(spelling.strip().casefold(), set()).add(name)
    found: list[str] = []
    for name in given:
        meant = {name} if name in offered else by_spelling.get(name.casefold(), set())
        if len(meant) != 1:
            fault = "gave an ambiguous" if meant else "invented a"
            raise ModelError(f"The model {fault} {kind} name: {compact(clip(redact(name), 60))}.")
        found += meant
    return list(dict.fromkeys(found))

"""How a turn's tokens are counted, and how many it may have."""

import asyncio
import logging
import math
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from numbers import Real
from typing import Any

from contextengine.config.settings import Settings
from contextengine.core.errors import BudgetError, ConfigError, InputError, ModelError
from contextengine.core.payloads import Json
from contextengine.models.anthropic_tokens import AnthropicTokenizer
from contextengine.models.messages import to_anthropic
from contextengine.models.messages.prompt import Count, Prompt
from contextengine.models.profiles import input_limit, profile_of
from contextengine.models.tokens import Counting, Estimator, Tokenizer, Tokenizers

log = logging.getLogger(__name__)

TokenizerChoice = Tokenizer | Callable[[str], int] | str

_VOCABULARIES = {"tiktoken": "o200k_base", "o200k_base": "o200k_base", "cl100k_base": "cl100k_base"}
_WITH_NO_MODEL = 80_000
_WITH_A_MARGIN = 0.75  # o200k counts 15 to 20% fewer tokens than Claude does, and fewer still in code
_REMEMBERED = 50_000


class Counter:
    """Counts a turn's tokens. Blocks are counted locally; Anthropic's counter can check the whole prompt."""

    def __init__(self, settings: Settings, tokenizers: Tokenizers, remote: AnthropicTokenizer | None) -> None:
        self._settings = settings
        self._remote = remote
        self.tokenizers = tokenizers
        self._counts: dict[tuple[str, bytes], int] = {}

    async def count(self) -> Count:
        """The same texts come back turn after turn, so their counts are remembered, by hash."""
        tokenizer = await self.tokenizers.ready()

        def count(text: str) -> int:
            key = tokenizer.name, blake2b(text.encode("utf-8", "replace"), digest_size=16).digest()
            if (tokens := self._counts.get(key)) is None:
                if len(self._counts) >= _REMEMBERED:
                    self._counts.clear()
                tokens = self._counts[key] = tokenizer.count(text)
            return tokens

        return count

    async def measure(self, prompt: Prompt, count: Count) -> tuple[int, str]:
        """The prompt's tokens, and the name of what counted them."""
        if self._remote:
            request: Json = to_anthropic.request(to_anthropic.for_model(prompt, self._settings.model), cache=False)
            try:
                return await self._remote.acount_request(request), self._remote.name
            except ModelError as error:
                log.warning("Going on with a local count. %s", error)
        return prompt.tokens(count), self.tokenizers.current.name

    async def room(self, budget: int | None) -> int:
        """What is left for the prompt."""
        settings = self._settings
        if budget is not None and (not isinstance(budget, int) or budget <= 0):
            raise InputError("`budget` is a whole number of tokens above 0.")
        budget = budget or settings.budget
        if budget is None:
            budget = await asyncio.to_thread(self._default_budget, settings.model) if settings.model else _WITH_NO_MODEL
        if budget is None:
            raise ConfigError(f"The context window of {settings.model} is not known. Give a `budget`.")
        if budget <= settings.reserved_output:
            raise BudgetError(
                f"`reserved_output` takes {settings.reserved_output:,} tokens of {budget:,}, which leaves nothing "
                "for the prompt. Lower it or raise the budget."
            )
        return budget - settings.reserved_output

    def _default_budget(self, model: str) -> int | None:
        """The model's limit on input, with a margin where another model's vocabulary does the counting."""
        if (limit := input_limit(model)) is None:
            return None
        is_trusted = self._remote or self.tokenizers.current.name == Counting.name or profile_of(model).exact
        return limit if is_trusted else int(limit * _WITH_A_MARGIN)


def tokenizers_for(
    settings: Settings, chosen: TokenizerChoice | None, anthropic_client: Any
) -> tuple[Tokenizers, AnthropicTokenizer | None]:
    """The local counter for the `tokenizer` argument, and Anthropic's if that was chosen."""
    if chosen == AnthropicTokenizer.name:
        if settings.model is None:
            raise ConfigError('tokenizer="anthropic" counts for one model. Give `model` too.')
        chosen = AnthropicTokenizer(settings.model, anthropic_client)
    if isinstance(chosen, AnthropicTokenizer):
        return _local(None, settings.downloads), chosen
    return _local(chosen, settings.downloads), None


def _local(chosen: TokenizerChoice | None, downloads: bool) -> Tokenizers:
    if chosen is None or (isinstance(chosen, str) and chosen in _VOCABULARIES):
        return Tokenizers(downloads=downloads, vocabulary=_VOCABULARIES[chosen or "tiktoken"])
    if chosen == Estimator.name:
        return Tokenizers(downloads=downloads, own=Estimator())
    count = getattr(chosen, "count", chosen)
    if isinstance(chosen, str) or not callable(count):
        names = ", ".join([*_VOCABULARIES, Estimator.name, AnthropicTokenizer.name])
        raise ConfigError(f"`tokenizer` is one of {names}, a function from a text to its count, or has `count`.")
    return Tokenizers(
        downloads=downloads, own=Counting(partial(_whole, count), str(getattr(chosen, "name", Counting.name)))
    )


def _whole(count: Callable[[str], Any], text: str) -> int:
    tokens = count(text)
    if not isinstance(tokens, Real):
        raise ConfigError(f"`tokenizer` gave a {type(tokens).__name__}. It has to give the number of tokens.")
    return math.ceil(float(tokens))

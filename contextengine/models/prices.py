"""What tokens cost, from the table that ships with `genai-prices`. Slow on first use, so call it off the event loop."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_SAMPLE = 1000  # small enough to stay below any long-context tier


@dataclass(frozen=True, slots=True)
class InputRates:
    """US dollars for a million input tokens."""

    plain: float
    cache_read: float
    cache_write: float


def price(
    model: str, input_tokens: int, output_tokens: int = 0, cache_read_tokens: int = 0, cache_write_tokens: int = 0
) -> float | None:
    """In US dollars, or None for a model that is not in the table. `input_tokens` includes the cached ones."""
    found = _priced(
        model,
        input_tokens=max(input_tokens, cache_read_tokens + cache_write_tokens),
        output_tokens=output_tokens,
        cache_read_tokens=cache_read_tokens,
        cache_write_tokens=cache_write_tokens,
    )
    return float(found.total_price) if found else None


def input_rates(model: str) -> InputRates | None:
    plain = price(model, _SAMPLE)
    read = price(model, _SAMPLE, cache_read_tokens=_SAMPLE)
    written = price(model, _SAMPLE, cache_write_tokens=_SAMPLE)
    if plain is None or read is None or written is None:
        return None
    return InputRates(*(round(usd * 1e6 / _SAMPLE, 6) for usd in (plain, read, written)))


@cache
def listed_window(model: str) -> int | None:
    """In tokens, or None for a model that is not in the table."""
    found = _priced(model, input_tokens=1)
    return found.model.context_window if found else None


def _priced(model: str, **tokens: int) -> "PriceCalculation | None":
    from genai_prices import Usage, calc_price

    provider, *name = re.split("[:/]", model, maxsplit=1)
    for reference, provider_id in [(model, None), *((bare, provider) for bare in name)]:
        with suppress(LookupError):
            return calc_price(Usage(**tokens), reference, provider_id=provider_id)
    return None

"""What the proxy saved or cost against listing every tool, with the assumptions behind the figure."""

from collections.abc import Mapping
from dataclasses import asdict

from contextengine.config.settings import Settings
from contextengine.core.payloads import Json
from contextengine.models.prices import InputRates
from contextengine.telemetry.meter import ANSWERS_KEPT, CACHE_SECONDS, CONVERSATION_SECONDS, OWN_TOOLS_TOKENS
from contextengine.telemetry.wording import amount, counted, dollars


def savings(sums: Mapping[str, int], catalog: Json, spent: float, rates: InputRates | None, settings: Settings) -> Json:
    """`catalog` is the attributes of the latest route or listing; `spent` is what routing paid for a model."""
    direct, proxied = sums["direct"], sums["proxied"]
    saved = direct - proxied
    cached = uncached = None
    if rates:
        rewritten = sums["direct_fresh"] - sums["proxied_fresh"]
        cached = round((saved * rates.cache_read + rewritten * (rates.cache_write - rates.cache_read)) / 1e6 - spent, 6)
        uncached = round(saved * rates.plain / 1e6 - spent, 6)
    return {
        "direct_tokens": direct,
        "proxied_tokens": proxied,
        "saved_tokens": saved,
        "saved_share": round(saved / direct, 4) if direct else None,
        "route_answer_tokens": sums["answers"],
        "list_changes": sums["list_changes"],
        "trimmed_result_tokens": sums["trimmed"],
        "catalog_tools": catalog.get("catalog_tools"),
        "catalog_tokens": catalog.get("catalog_tokens"),
        "saved_usd": cached,
        "saved_usd_uncached": uncached,
        "routing_model_usd": spent,
        "price_model": settings.price_model,
        "usd_per_million": rates and asdict(rates),
        "verdict": _verdict(direct, proxied, cached, sums["list_changes"], catalog.get("exposure", settings.exposure)),
        "assumptions": _assumptions(catalog, rates, settings.price_model),
    }


def _verdict(direct: int, proxied: int, usd: float | None, list_changes: int, exposure: object) -> str:
    if not proxied:
        return "Nothing to compare yet: savings are counted from a connection's first route or listing."
    if proxied > direct:
        loss = f"The proxy cost {amount(proxied - direct)} tokens more than listing every tool"
        if exposure == "all":
            return f'{loss}. With "exposure": "all" it lists them too, and adds its own.'
        return f'{loss}. This catalog is too small for routing to pay: set "exposure": "all".'
    gain = f"The proxy saved {amount(direct - proxied)} tokens against listing every tool"
    if usd is None or usd >= 0:
        return f"{gain}."
    if list_changes:
        cause = f'{counted(list_changes, "list change")} emptied the cache. Try "exposure": "stable", or "all"'
    else:
        cause = 'a cached list is cheap, and routes are not. Try "exposure": "all"'
    return f"{gain}, but with prompt caching it cost {dollars(-usd)} more: {cause}."


def _assumptions(catalog: Json, rates: InputRates | None, model: str) -> list[str]:
    if rates:
        prices = (
            f"Prices are those of {model} (price_model) in genai-prices: ${rates.plain:g} a million input tokens, "
            f"${rates.cache_read:g} from the cache, ${rates.cache_write:g} into it. What routing paid for a model "
            "of its own is subtracted."
        )
    else:
        prices = f'genai-prices does not know `{model}`, so no money is shown. Set "price_model" to your client\'s.'
    return [
        "The comparison is a client that sends every permitted tool's definition with each model request. "
        "One with a tool search of its own saves less.",
        "The proxy sees calls, not model requests. It counts one request for each call and one for each route's "
        "task, and charges itself one more for the route.",
        f"With the proxy, a request carries the listed tools, what hooks have added and the last {ANSWERS_KEPT} route "
        f"answers, which are forgotten after {CONVERSATION_SECONDS // 60} idle minutes. Until a listing is traced, its "
        f"own tools count at their ceiling of {OWN_TOOLS_TOKENS:,} tokens.",
        f"The prompt cache lasts {CACHE_SECONDS // 60} idle minutes. Each list change rewrites the list, the answers "
        "and the results seen so far; the rest of the conversation is rewritten too, but is unseen and not counted.",
        prices,
        f"Tokens are counted with {catalog.get('tokenizer') or 'the proxy’s tokenizer'}; your model's count will "
        "differ somewhat. Tokens cut from large results are shown apart, not as savings.",
    ]

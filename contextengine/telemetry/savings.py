"""What the proxy saved or cost against connecting the servers directly, with the assumptions behind the figure."""

from collections.abc import Mapping
from dataclasses import asdict

from contextengine.config.settings import Settings
from contextengine.core.payloads import Json
from contextengine.models.prices import InputRates
from contextengine.store.traces.queries import SAVING_PARTS
from contextengine.telemetry.bills import CACHE_SECONDS, CLIENT_TOKENS, CONVERSATION_SECONDS, FILE_READ_TOKENS
from contextengine.telemetry.wording import amount, counted, dollars

_USUAL_RATES = InputRates(plain=1, cache_read=0.1, cache_write=1.25)
_REMEDIES = {
    "results": 'Reading on after previews cost more than the previews saved: raise "result_budget".',
    "rereads": 'The client put large results in files: set a "result_budget", so that it gets previews.',
    "scripts": "Scripts and pipelines cost more than their calls would have. They pay for many calls or large "
    "results: `contextengine traces --tool ce_` shows them.",
    "additions": 'Most of it is hooks, memory and other built-in tools: lower "hook_notes_budget" and '
    '"hook_tools_budget", or run `contextengine init --no-hooks`.',
}


def savings(sums: Mapping[str, int], catalog: Json, spent: float, rates: InputRates | None, settings: Settings) -> Json:
    """`catalog` is the attributes of the latest route or listing; `spent` is what routing paid for a model.

    Tokens are at cache prices, as the number of plain input tokens that would cost the same.
    """
    weights = rates if rates and rates.plain else _USUAL_RATES

    def billed(name: str) -> float:
        fresh = sums[f"{name}_fresh"]
        return ((sums[name] - fresh) * weights.cache_read + fresh * weights.cache_write) / weights.plain

    def usd(tokens: float) -> float | None:
        return round(tokens * rates.plain / 1e6 - spent, 6) if rates else None

    direct, proxied = round(billed("direct")), round(billed("proxied"))
    saved, uncached = direct - proxied, sums["direct"] - sums["proxied"]
    parts = {part: round(billed(f"{part}_saved")) for part in SAVING_PARTS}
    found: Json = {
        "direct_tokens": direct,
        "proxied_tokens": proxied,
        "saved_tokens": saved,
        "saved_tokens_uncached": uncached,
        "saved_share": round(saved / direct, 4) if direct else None,
        "saved_by_part": {"definitions": saved - sum(parts.values()), **parts},
        "route_answer_tokens": sums["answers"],
        "list_changes": sums["list_changes"],
        "trimmed_result_tokens": sums["trimmed"],
        "catalog_tools": catalog.get("catalog_tools"),
        "catalog_tokens": catalog.get("catalog_tokens"),
        "saved_usd": usd(saved),
        "saved_usd_uncached": usd(uncached),
        "routing_model_usd": spent,
        "price_model": settings.price_model,
        "usd_per_million": rates and asdict(rates),
    }
    return found | {
        "verdict": _verdict(found, catalog),
        "next_step": _next_step(found, catalog, settings),
        "assumptions": _assumptions(catalog, rates, settings.price_model),
    }


def _verdict(found: Json, catalog: Json) -> str:
    saved, usd = found["saved_tokens"], found["saved_usd"]
    if not found["direct_tokens"]:
        why = "savings are counted once a client has listed the tools and used one"
        if catalog and found["catalog_tokens"] is None:
            why = "the catalog is not known, because a server had not listed its tools"
        return f"Nothing to compare yet: {why}." + (f" Hooks have cost {amount(-saved)} tokens." if saved else "")
    if saved < 0:
        return f"The proxy cost {amount(-saved)} tokens more than connecting the servers directly."
    gain = f"The proxy saved {amount(saved)} tokens against connecting the servers directly"
    if usd is not None and usd < 0:
        return f"{gain}, but with its routing model it cost {dollars(-usd)} more."
    if saved < (rereads := found["saved_by_part"]["rereads"]):
        otherwise = f"If not, it cost {amount(rereads - saved)} more."
        return f"{gain}, if the model would have read the results that its client puts in files. {otherwise}"
    return f"{gain}."


def _next_step(found: Json, catalog: Json, settings: Settings) -> str | None:
    """What to do about a loss, by its largest part."""
    if not found["direct_tokens"]:
        return None
    if found["saved_tokens"] >= 0:
        is_loss = (found["saved_usd"] or 0) < 0
        return 'Choose a cheaper "router_model", or unset it.' if is_loss else None
    parts = found["saved_by_part"]
    if (worst := min(parts, key=parts.get)) != "definitions":
        return _REMEDIES[worst]
    if not catalog or catalog.get("exposure", settings.exposure) == "all":  # with no route, tools were called as listed
        return (
            "The proxy lists every tool and adds its own, so here it pays only on large results and scripts. "
            "If you need neither those nor memory, `contextengine init --undo` connects the servers directly."
        )
    if catalog.get("searches_tools"):
        return 'This client searches for tools itself, which costs less than routing: set "exposure": "all".'
    if found["list_changes"]:
        return f'{counted(found["list_changes"], "list change")} emptied the cache. Try "exposure": "stable", or "all".'
    return 'A cached list of this catalog costs less than the routes did: set "exposure": "all".'


def _assumptions(catalog: Json, rates: InputRates | None, model: str) -> list[str]:
    if rates:
        prices = (
            f"Prices are those of {model} (price_model) in genai-prices: ${rates.plain:g} a million input tokens, "
            f"${rates.cache_read:g} from the cache, ${rates.cache_write:g} into it. What routing paid for a model "
            "of its own is subtracted from the money."
        )
    else:
        prices = (
            f"genai-prices does not know `{model}`, so no money is shown, and a token counts {_USUAL_RATES.cache_read} "
            f'from the cache and {_USUAL_RATES.cache_write} into it. Set "price_model" to your client\'s.'
        )
    return [
        "The comparison is the same client with the servers connected directly. One that has a tool search would "
        "search once in a conversation and load only the tools that were used. Any other would send every definition.",
        "Tokens are input tokens at cache prices: the number of uncached tokens that would cost the same.",
        "The proxy sees calls, not model requests. It counts one request for the prompt and one for each call, with "
        f"{CLIENT_TOKENS:,} tokens of the client's own. A route or a built-in tool is a request that only the proxy "
        "pays for. Your messages, the model's and the client's other tools are unseen.",
        "Directly, a large result would get the client's own cut. If the client would put it in a file, the model is "
        f"taken to read the file when it has at most {FILE_READ_TOKENS:,} tokens. That is shown apart.",
        "Directly, a script's calls would each show a result, and calls of one tool in a row would share a request.",
        f"The prompt cache lasts {CACHE_SECONDS // 60} idle minutes, and a list change empties it. A conversation "
        f"lasts {CONVERSATION_SECONDS // 60} idle minutes.",
        prices,
        f"Tokens are counted with {catalog.get('tokenizer') or 'the proxy’s tokenizer'}; your model's count will "
        "differ somewhat.",
    ]

"""Figures as people read them, the same in the terminal and on the page."""

import re
import time
from datetime import datetime

from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_PARTS = {
    "definitions": "Definitions and routes",
    "results": "Results",
    "rereads": "Results read from files",
    "scripts": "Scripts and pipelines",
    "additions": "Hooks and built-in tools",
}


def amount(count: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(count) >= max(size * 0.9995, 10_000):
            return f"{count / size:.3g}{suffix}"
    return f"{count:,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(usd: float | None) -> str:
    if usd is None:
        return "no price"
    size = abs(usd)
    return f"{'-' if usd < 0 else ''}${size:,.{4 if 0 < size < 0.1 else 2}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.00005:
        return "<0.1 ms"
    if seconds >= 0.9995:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"


def moment(when: float | None, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return "" if when is None else datetime.fromtimestamp(when).strftime(form)


def parse_since(text: str | None) -> float | None:
    """An age such as `2h`, or a date with or without a time, as seconds since the epoch."""
    if not text:
        return None
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip().lower()):
        return max(time.time() - float(age[1]) * _UNITS[age[2]], 0)
    try:
        return max(datetime.fromisoformat(text.strip()).timestamp(), 0)
    except (ValueError, OverflowError, OSError):
        raise ConfigError(f"{text[:40]!r} is not a time. Give an age (30m, 2h, 7d) or a date (2026-12-24).") from None


def period(seconds: int) -> str:
    noun = next(noun for noun in ("day", "hour", "minute", "second") if seconds >= _UNITS[noun[0]])
    length = _UNITS[noun[0]]
    return noun if seconds == length else counted(seconds // length, noun)


def saving_parts(savings: Json) -> list[tuple[str, str, int]]:
    """Each part's label, its saving in words, and in tokens."""
    return [
        (_PARTS[part], f"{amount(abs(tokens))} {'more' if tokens < 0 else 'saved'}" if tokens else "no change", tokens)
        for part, tokens in savings["saved_by_part"].items()
        if tokens or part != "rereads"
    ]


def savings_figures(savings: Json) -> list[tuple[str, str]]:
    catalog = "not known yet"
    if savings["catalog_tools"] is not None and savings["catalog_tokens"] is not None:
        catalog = f"{counted(savings['catalog_tools'], 'tool')}, {amount(savings['catalog_tokens'])} tokens"
    if not savings["proxied_tokens"]:
        return [("Catalog", catalog)]
    return [
        ("Catalog", catalog),
        ("Route answers", f"{amount(savings['route_answer_tokens'])} tokens"),
        ("List changes (cache lost)", amount(savings["list_changes"])),
        ("Cut from large results", f"{amount(savings['trimmed_result_tokens'])} tokens"),
        _money("with prompt caching", savings["saved_usd"]),
        _money("without caching", savings["saved_usd_uncached"]),
    ]


def _money(how: str, usd: float | None) -> tuple[str, str]:
    return f"{'Lost' if (usd or 0) < 0 else 'Saved'} {how}", dollars(usd and abs(usd))


def ledger_table(ledger: list[Json]) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """Headings and rows."""
    counts = ("calls", "input_tokens", "cache_read_tokens", "output_tokens")
    rows = [
        (
            *(row["workspace"], row["role"] or "owner", row["purpose"], row["model"]),
            *(f"{row[name]:,}" for name in counts),
            dollars(row["usd"]) + (f" and {row['unpriced']:,} unpriced" if 0 < row["unpriced"] < row["calls"] else ""),
        )
        for row in ledger
    ]
    return ("Workspace", "Role", "Purpose", "Model", "Calls", "Input", "Of it cached", "Output", "Cost"), rows

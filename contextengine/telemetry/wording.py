"""Figures as people read them, the same in the terminal and on the page."""

import re
import time
from datetime import datetime

from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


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


def savings_figures(savings: Json) -> list[tuple[str, str]]:
    catalog = []
    if savings["catalog_tools"] is not None and savings["catalog_tokens"] is not None:
        size = f"{counted(savings['catalog_tools'], 'tool')}, {amount(savings['catalog_tokens'])} tokens"
        catalog = [("Catalog", size)]
    return [
        *catalog,
        ("Route answers, charged above", f"{amount(savings['route_answer_tokens'])} tokens"),
        ("List changes (cache lost)", amount(savings["list_changes"])),
        ("Saved with prompt caching", dollars(savings["saved_usd"])),
        ("Saved without caching", dollars(savings["saved_usd_uncached"])),
        ("Also cut from large results", f"{amount(savings['trimmed_result_tokens'])} tokens"),
    ]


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

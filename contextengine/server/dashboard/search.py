"""The traces page: what its address asks for, and the traces that answer it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import get_args

from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.core.trace import TraceKind
from contextengine.runtime.reports import Reports
from contextengine.store.traces.queries import TraceFilter
from contextengine.telemetry.report import KINDS
from contextengine.telemetry.wording import parse_since

TRACE_KINDS = get_args(TraceKind)
_FILTERS = ("q", "kind", "server", "tool", "client", "slow", "since", "until", "failed", "no_call", "tokens", "purpose")
_PAGE_SIZE = 50
_MAX_CHARACTERS = 2000
_MAX_PAGE = 10**9


def filters_in(address: Mapping[str, str]) -> dict[str, str]:
    """A form sends its empty fields too, and they select nothing."""
    return {name: address[name] for name in _FILTERS if address.get(name, "").strip()}


async def find_traces(reports: Reports, address: Mapping[str, str]) -> Json:
    """One page of the traces that the address selects. Raises ConfigError for a parameter that cannot be read."""
    selection = _selection(reports.config.settings.scope, filters_in(address))
    page = address.get("page") or "1"
    if not (page.isdecimal() and len(page) < 20 and 1 <= int(page) <= _MAX_PAGE):
        raise ConfigError(f"{page[:40]!r} is not a page. Give `page` a whole number from 1.")
    # Later pages leave out what has come in since the first, or new traces would push rows from one to the next.
    if (newest := _seconds(address, "newest")) is not None:
        end = math.nextafter(newest, math.inf)
        selection = replace(selection, until=end if selection.until is None else min(end, selection.until))
    skip = (int(page) - 1) * _PAGE_SIZE
    found, total = await reports.page(selection, _PAGE_SIZE, skip)
    return {
        "found": found,
        "total": total,
        "skipped": skip,
        "page": int(page),
        "pages": max(math.ceil(total / _PAGE_SIZE), 1),
        "newest": found[0]["spans"][0]["started"] if found and not skip else newest,
        "server_names": [entry.name for entry in await reports.servers()],
    }


async def explain_trace(reports: Reports, address: Mapping[str, str]) -> Json:
    """The trace that the address names, and with `why`, what became of that tool."""
    tool = address.get("why", "").strip()[:_MAX_CHARACTERS]
    found = await reports.explanation(TraceFilter(reports.config.settings.scope), address["trace"], tool or None)
    return {"why": [], **found, "asked": tool}


def _selection(scope: Scope, given: Mapping[str, str]) -> TraceFilter:
    for name, value in given.items():
        if len(value) > _MAX_CHARACTERS:
            raise ConfigError(f"`{name}` is over the limit of {_MAX_CHARACTERS:,} characters. Give a part of it.")
    since, until = parse_since(given.get("since")), parse_since(given.get("until"))
    if since is not None and until is not None and until <= since:
        raise ConfigError("The period ends before it starts. Give `until` a later time than `since`.")
    return TraceFilter(
        scope,
        since,
        until=until,
        text=given.get("q", "").strip() or None,
        kind=_one_of(given, "kind", TRACE_KINDS),
        server=given.get("server"),
        name=given.get("tool"),
        client=given.get("client"),
        slower_than=_seconds(given, "slow"),
        failed=_one_of(given, "failed", ("1",)) is not None,
        unfollowed=_one_of(given, "no_call", ("1",)) is not None,
        tokens=_one_of(given, "tokens", KINDS),
        purpose=given.get("purpose"),
    )


def _one_of(given: Mapping[str, str], name: str, choices: Collection[str]) -> str | None:
    if name in given and given[name] not in choices:
        raise ConfigError(f"`{name}` cannot be {given[name][:40]!r}. Leave it out, or give: {', '.join(choices)}.")
    return given.get(name)


def _seconds(given: Mapping[str, str], name: str) -> float | None:
    if not (text := given.get(name)):
        return None
    try:
        if 0 <= float(text) < 1e12:
            return float(text)
    except ValueError:
        pass
    raise ConfigError(f"{text[:40]!r} is not a number of seconds. Give `{name}` one such as 0.5.")

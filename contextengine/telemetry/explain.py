"""One trace, laid out for a reader: its spans as a waterfall, and why a tool was or was not offered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from contextengine.core.names import may_belong, nearest, spellings
from contextengine.core.payloads import Json, compact
from contextengine.telemetry.health import KnownServer, KnownTool, unavailable_servers


@dataclass(frozen=True, slots=True)
class Bar:
    """A span's place in the waterfall. `offset` and `width` are shares of the whole."""

    name: str
    depth: int
    offset: float
    width: float
    seconds: float
    error: str | None
    details: str


class Explanation(NamedTuple):
    tool: str
    verdict: str
    explanation: str


def subject(trace: Json) -> str:
    """What the trace was about: a route's query, or else its name."""
    return str(trace["spans"][0]["attributes"].get("query") or trace["name"])


def near_misses(trace: Json) -> list[tuple[str, float]]:
    """The names and scores of the best tools that a route left out. A file of traces may hold anything there."""
    found = []
    noted = trace["spans"][0]["attributes"].get("near_misses")
    for miss in noted if isinstance(noted, list) else ():
        match miss:
            case [str(name), int() | float() as score]:
                found.append((name, score))
    return found


def named_without_card(about: Json) -> list[str]:
    """From a route's attributes, the tools that its answer named after the cards."""
    noted = about.get("more")
    return [name for name in noted if isinstance(name, str)] if isinstance(noted, list) else []


def waterfall(trace: Json) -> Iterator[Bar]:
    spans = trace["spans"]
    begin = spans[0]["started"]
    whole = max(step["started"] - begin + step["seconds"] for step in spans) or 1.0
    depths: dict[str, int] = {}
    for step in spans:
        depths[step["id"]] = depth = depths.get(step["parent"], -1) + 1
        details = ", ".join(
            f"{key}={value if isinstance(value, str) else compact(value)}"
            for key, value in step["attributes"].items()
            if key not in ("query", "near_misses", "more", "stderr") and value not in (None, [], {})
        )
        offset = max(step["started"] - begin, 0) / whole
        yield Bar(step["name"], depth, offset, step["seconds"] / whole, step["seconds"], step["error"], details)


def why(trace: Json, name: str, known: Sequence[KnownServer]) -> list[Explanation]:
    """An answer for each tool that goes by this name. The config and the listings are today's, not the trace's."""
    name = name.strip(" `\"'")
    tools = [(server, tool) for server in known for tool in server.tools or ()]
    meant = [(server, tool) for server, tool in tools if name in spellings(server.prefix, tool.original)]
    meant = meant or [(server, tool) for server, tool in tools if tool.original == name]
    if meant:
        return [Explanation(tool.name, *_known_tool(trace, server, tool)) for server, tool in meant]
    names = {name, name.replace(".", "__", 1)}
    return [Explanation(name, *(_recorded(trace, names) or _unknown_tool(trace, name, known)))]


def _recorded(trace: Json, names: set[str]) -> tuple[str, str] | None:
    """What the trace itself says of the tool."""
    cards = [decision for decision in trace["decisions"] if decision.get("kind") == "tool"]
    for place, card in enumerate(cards, start=1):
        if card["block"] in names:
            ranked = f"It ranked {place} with a score of {card['score']}"
            if card["action"] == "drop":
                return "over budget", f'{ranked}, but did not fit: it {card["reason"]}. Raise "route_budget".'
            shortened = f", shortened: {card['reason']}" if card["action"] == "shorten" else ""
            return "offered", f"{ranked} and was offered{shortened}."
    is_named = not names.isdisjoint(named_without_card(trace["spans"][0]["attributes"]))
    named = " The answer named it, without a card." if is_named else ""
    for place, (missed, score) in enumerate(near_misses(trace), start=len(cards) + 1):
        if missed in names:
            cut = f"the last of the {len(cards)} shown scored {cards[-1]['score']}" if cards else "none was shown"
            return "ranked too low", f"It ranked {place} with a score of {score}; {cut}.{named} {_REMEDY}"
    if is_named:
        return "ranked too low", f"It was not among the best {len(cards) + len(near_misses(trace))}.{named} {_REMEDY}"
    return None


_REMEDY = 'Route in words from its description, raise `limit`, or add it to its server\'s "pin".'


def _known_tool(trace: Json, server: KnownServer, tool: KnownTool) -> tuple[str, str]:
    about = trace["spans"][0]["attributes"]
    down = server.name in unavailable_servers(about)
    note = f" Its server, `{server.name}`, was down or starting at the time." if down else ""
    if found := _recorded(trace, set(spellings(server.prefix, tool.original))):
        return found[0], found[1] + note
    if not tool.permitted:
        return "denied", f'The "allow" or "deny" list of `{server.name}` in the config leaves out `{tool.original}`.'
    if tool.withheld:
        return "withheld", 'Its definition changed, and "on_change" is "block". `contextengine approve` shows how.'
    if down:
        return "server down", _down(server.name)
    if tool.pinned:
        return "pinned", "It is always in the client's list, so no route has to offer it."
    if about.get("server") not in (None, server.name):
        return "other server", f"The route asked only for the tools of `{about['server']}`."
    if error := trace["spans"][0]["error"]:
        return "route failed", f"The route ended before it offered anything: {error}"
    recorded = sum(card.get("kind") == "tool" for card in trace["decisions"]) + len(near_misses(trace))
    place = f"It was not among the best {recorded} for this query" if recorded else "No tool matched this query"
    return "ranked too low", f"{place}, unless it has been added since. {_REMEDY}"


def _unknown_tool(trace: Json, name: str, known: Sequence[KnownServer]) -> tuple[str, str]:
    down = unavailable_servers(trace["spans"][0]["attributes"])
    unlisted = [server for server in known if server.tools is None]
    for server in unlisted:
        if server.prefix and may_belong(name, server.prefix):
            if server.problem:
                return "server misconfigured", f"`{server.name}` was left out: {server.problem}"
            never = f"`{server.name}` has never listed its tools. `contextengine doctor` says why."
            return "server down", _down(server.name) if server.name in down else never
    names = {key: tool.name for server in known for tool in server.tools or () for key in (tool.original, tool.name)}
    close = ", ".join(dict.fromkeys(names[key] for key in nearest(name, names)))
    never_listed = (
        f" These have never listed theirs: {', '.join(server.name for server in unlisted)}." if unlisted else ""
    )
    return "unknown", f"No configured server lists such a tool.{f' Nearest: {close}.' if close else ''}{never_listed}"


def _down(server: str) -> str:
    return f"Its server, `{server}`, was down or starting at the time. `contextengine doctor` says why."

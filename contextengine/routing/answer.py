"""The text of a route's answer: tool cards, their servers' instructions, and notes on what is missing."""

from collections.abc import Callable, Iterable, Sequence

from contextengine.core.blocks import Block, Pack
from contextengine.downstream.server import Downstream, ServerStatus
from contextengine.packing.forms import clip, counted
from contextengine.routing.cards import SHORTENED

Count = Callable[[str], int]

NOTE_PRIORITY = 2
NAMED_TOOL_PRIORITY = 1
_LAST = -1000.0  # below any tool's score

_HOW_TO_CALL = "Call with ce_read if read-only, else ce_call, giving name and arguments."
_HOW_TO_EXPAND = f"For a {SHORTENED} tool's whole schema, ce_route its name."
_NOTHING_FOUND = "No tool matches. Try other words for what the tool should do."
_TROUBLE = {"starting": "still starting", "failed": "down", "needs login": "in need of a login"}


def render(pack: Pack) -> str:
    shown = [decision for decision in pack.decisions if decision.form]
    tools = [decision for decision in shown if decision.block.kind == "tool"]
    servers = {decision.block.provenance for decision in tools}
    heading = _HOW_TO_CALL if tools else _NOTHING_FOUND
    if any(decision.action == "shorten" for decision in tools):
        heading += f" {_HOW_TO_EXPAND}"
    parts = [form.text for block, form in pack.chosen if block.kind != "instructions" or block.provenance in servers]
    return "\n\n".join([heading, *parts])


def note(name: str, text: str, count: Count) -> Block:
    return Block(name, "note", counted({"full": text}, count), priority=NOTE_PRIORITY)


def instructions(server: Downstream, score: float, count: Count) -> Block:
    heading, text = f"Instructions from {server.name}", server.listing.instructions.strip()
    rest = f"{heading} ({SHORTENED}; ce_status with this server has them all):"
    forms = {
        "full": f"{heading}:\n{text}",
        "start": f"{rest} {clip(text, 2000)}",
        "mention": f"{rest} {clip(text, 40)}",
    }
    return Block(f"{server.name} instructions", "instructions", counted(forms, count), score, provenance=server.name)


def unavailable(statuses: Iterable[ServerStatus]) -> list[ServerStatus]:
    return [s for s in statuses if s.state in ("failed", "needs login") or (s.tools is None and s.state != "ready")]


def missing_servers(statuses: Iterable[ServerStatus], count: Count) -> Sequence[Block]:
    """Names the servers whose tools are unknown or cannot be called. The causes compete with the cards for room."""
    missing = unavailable(statuses)
    if not missing:
        return []
    states = [f"{clip(status.name, 60)} ({_TROUBLE.get(status.state, _TROUBLE['starting'])})" for status in missing]
    names = {
        "full": f"Servers not available: {', '.join(states)}. ce_status has the details.",
        "count": f"{len(missing)} servers are not available; ce_status names them.",
    }
    causes = [
        Block(f"{status.name} cause", "note", counted({"full": clip(status.error, 300)}, count), _LAST)
        for status in missing[:3]
        if status.error
    ]
    return [Block("missing servers", "note", counted(names, count), priority=NOTE_PRIORITY), *causes]

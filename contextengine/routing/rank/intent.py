"""Whether a request is one for memory, for documents or for a plan, and the built-in tools that then join its route."""

import re
from collections.abc import Sequence
from dataclasses import replace

from contextengine.catalog.inventory import Inventory
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.routing.rank.ranking import Match, Ranking

_REQUEST_CHARACTERS = 4000
_INTENTS = {
    "ce_remember": "memory",
    "ce_recall": "memory",
    "ce_ask_memory": "memory",
    "ce_export_memory": "memory",
    "ce_search": "documents",
    "ce_plan": "plan",
}
_SAID = "say|said|tell|told|mention(?:ed)?|decided?|agreed?|discuss(?:ed)?|promised?|talk(?:ed)?"
_DOCS = "docs|documentation|handbook|manual|runbooks?|wiki|knowledge base|guidelines|faq|api reference"
_WORDINGS = {
    "ce_remember": r"(?<!\byou )(?<!\bi )remember(?: that| this| my| our| i| we|:)|memori[sz]e|(?:keep|bear) in mind"
    r"|note (?:this |that )?for (?:later|next time)|(?:save|store|commit) [^.]{0,60}(?:to|in) (?:your )?memory",
    "ce_recall": rf"you (?:remember|recall)|recall (?:what|when|who|how|the|my|our)"
    rf"|(?:did|have|had) (?:i|we) (?:{_SAID})"
    rf"|(?:what|as) (?:i|we) (?:{_SAID})|remind me (?:what|who|of)|(?:from|in|your) memory(?! usage)|last time (?:i|we)"
    r"|(?:last|previous|earlier) (?:conversation|session|chat)|where (?:did )?we (?:left|leave) off"
    r"|what do (?:you|we) know about|my preferences?",
    "ce_search": rf"(?:the|our|my|in|search) (?:[\w-]+ ){{0,2}}(?:{_DOCS})|(?:our|company) (?:[\w-]+ )?polic(?:y|ies)"
    r"|(?:search|in|according to) (?:the|our|my) documents",
    "ce_plan": r"(?:make|create|draft|draw up|come up with|need|resume|continue|run|revise) (?:a|the|my|our) plan"
    r"|plan (?:out|how|and|the steps)|step[- ]by[- ]step|acceptance criteria|break (?:this|it) (?:down|into)",
}
_CUES = {name: re.compile(rf"\b(?:{words})(?:\b|(?<=:))") for name, words in _WORDINGS.items()}
_SEQUENCE = re.compile(r"\b(?:then|after that|afterwards|finally|lastly)\b")
_OPENS_WITH_PLAN = re.compile(r"(?:please )?plan\b")


def with_intent(ranking: Ranking, near: Sequence[Match], request: str, limit: int, inventory: Inventory) -> Ranking:
    """Adds the built-in tools that the request calls for, and names them in `intents`.

    One that is asked for explicitly may push out the last match. One that is only suggested, as `ce_plan` is by a
    request with several steps, takes a place only if one is free.
    """
    words = " ".join(request[:_REQUEST_CHARACTERS].casefold().split())
    asked = _tools([name for name, cue in _CUES.items() if cue.search(words)], inventory)
    stepwise = len(_SEQUENCE.findall(words)) > 1 or _OPENS_WITH_PLAN.match(words)
    suggested = _tools(["ce_plan"] if stepwise else [], inventory)
    leaders = [match.tool for match in ranking.matches[:1] if ranking.confidence == "good" and _is_builtin(match.tool)]
    offered = {tool.name: tool for tool in [*asked, *suggested, *leaders] if tool.original in _INTENTS}
    if not offered:
        return ranking
    # The built-ins share many words, and the ones that were not meant must not crowd out the servers' tools.
    candidates = [*ranking.matches[1:], *(match for match in near if not _is_builtin(match.tool))]
    others = [match for match in candidates if match.tool.name in offered or not _is_builtin(match.tool)]
    matches = [*ranking.matches[:1], *others][: len(ranking.matches)]
    for tool in offered.values():
        if any(match.tool.name == tool.name for match in matches):
            continue
        spare = [match for match in matches[1:] if match.tool.name not in offered]
        if len(matches) >= limit and spare and tool in asked:
            matches.remove(spare[-1])
        if len(matches) < limit:
            matches.append(Match(tool, matches[-1].score if matches else 0.0))
    intents: dict[str, list[str]] = {}
    for tool in offered.values():
        intents.setdefault(_INTENTS[tool.original], []).append(tool.name)
    confidence = ranking.confidence if ranking.matches else "good"
    return replace(ranking, matches=matches, confidence=confidence, intents=intents)


def _tools(names: Sequence[str], inventory: Inventory) -> list[Tool]:
    """Those of these built-ins that the caller has. Memory may be off, a corpus missing, or a role restricted."""
    return [found[0] for name in names if (found := inventory.find(name)) and _is_builtin(found[0])]


def _is_builtin(tool: Tool) -> bool:
    return tool.server == BUILTIN_SERVER

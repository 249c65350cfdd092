"""Whether a request is one for memory, documents, a plan or a script, and the built-in tools that then join it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from contextengine.catalog.inventory import Inventory
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.routing.rank.ordering import Reserved, ordered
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
    "ce_script": r"(?:count|tally|sum|total|average|aggregate|group) [^.?!]{0,80}"
    r"\b(?:per|for each|across all|large|huge|big|whole|entire)",
}
_NO_CORPUS = (
    "No documents are set up to search here. The user can add a folder to contextengine's config, as "
    '"corpora": {"docs": {"path": "FOLDER"}} under "contextengine"; ce_search then answers from it.'
)
_CUES = {name: re.compile(rf"\b(?:{words})(?:\b|(?<=:))") for name, words in _WORDINGS.items()}
_SEQUENCE = re.compile(r"\b(?:then|after that|afterwards|finally|lastly)\b")
_OPENS_WITH_PLAN = re.compile(r"(?:please )?plan\b")
_OPENS_WITH_CHANGE = re.compile(r"(?:please )?(?:update|edit|fix|write|rewrite|add|generate|build|commit|publish)\b")


def with_intent(ranking: Ranking, request: str, limit: int, inventory: Inventory) -> Ranking:
    """Adds the built-in tools that the request calls for, and names them in `intents`.

    One that is asked for explicitly has a place reserved: the first, if no tool clearly fits. One that is only
    suggested, as `ce_plan` is by a request with several steps, takes a place only if one is free.
    """
    words = " ".join(request[:_REQUEST_CHARACTERS].casefold().split())
    cued = [name for name, cue in _CUES.items() if cue.search(words)]
    if "ce_search" in cued and not _OPENS_WITH_CHANGE.match(words) and not _tools(["ce_search"], inventory):
        ranking = replace(ranking, notice=f"{ranking.notice} {_NO_CORPUS}".strip())
    asked = _tools(cued, inventory)
    stepwise = len(_SEQUENCE.findall(words)) > 1 or _OPENS_WITH_PLAN.match(words)
    suggested = _tools(["ce_plan"] if stepwise else [], inventory)
    leaders = [match.tool for match in ranking.matches[:1] if ranking.confidence == "good" and _is_builtin(match.tool)]
    offered = {tool.name: tool for tool in [*asked, *suggested, *(t for t in leaders if t.original in _INTENTS)]}
    if not offered:
        return ranking
    # The built-ins share many words, and the ones that were not meant must not crowd out the servers' tools.
    first, rest = ranking.matches[:1], [*ranking.matches[1:], *ranking.more]
    meant = [*first, *(match for match in rest if match.tool.name in offered or not _is_builtin(match.tool))]
    found = {match.tool.name: match for match in meant}
    shown = list(found)[: len(ranking.matches)]
    by_score = list(dict.fromkeys([*shown, *offered, *found]))
    wanted = [tool.name for tool in asked]
    leading = shown[:1] if ranking.confidence == "good" or not wanted else wanted[:1]
    order = ordered(by_score, [Reserved(leading, 1), Reserved(wanted, limit)])
    last = found[shown[-1]].score if shown else 0.0
    matches = [found[name] if name in shown or name not in offered else Match(offered[name], last) for name in order]
    if shown:
        matches[0] = replace(matches[0], score=first[0].score)
    places = min(limit, len({*shown, *offered}))
    intents: dict[str, list[str]] = {}
    for tool in offered.values():
        if tool.original in _INTENTS:
            intents.setdefault(_INTENTS[tool.original], []).append(tool.name)
    confidence = ranking.confidence if ranking.matches else "good"
    return replace(ranking, matches=matches[:places], more=matches[places:], confidence=confidence, intents=intents)


def _tools(names: Sequence[str], inventory: Inventory) -> list[Tool]:
    """Those of these built-ins that the caller has. Memory may be off, a corpus missing, or a role restricted."""
    return [found[0] for name in names if (found := inventory.find(name)) and _is_builtin(found[0])]


def _is_builtin(tool: Tool) -> bool:
    return tool.server == BUILTIN_SERVER

"""The checks of `ce_spar` that need no model. They do no I/O."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from contextengine.core.payloads import Json
from contextengine.core.records import ID_PATTERN, Record, now
from contextengine.memory.recall.rendering import origin, when
from contextengine.packing.forms import clip
from contextengine.planning.plans.plan import Plan
from contextengine.search.analyser import keywords, terms

Kind = Literal["missing", "contradictory", "stale", "challenged"]

RESULT_ID = re.compile(r"\br[0-9a-f]{10}\b")

_TOOL_FACT_LIFE = timedelta(days=1)
_ENOUGH = 0.5
_FIGURE = re.compile(r"\d+(?:\.\d+)?")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_NO_CLAIM = re.compile(rf"(?m){ID_PATTERN.pattern}|{RESULT_ID.pattern}|\bp[0-9a-f]{{12}}\b|^ {{0,8}}\d+[.)] ")


@dataclass(frozen=True)
class Finding:
    """One reason not to answer yet, with the call that would settle it."""

    kind: Kind
    place: Literal["memory", "evidence", "the plan", "the draft"]
    text: str
    next_call: Json
    """A tool's `name` and `arguments`."""


def call(name: str, /, **arguments: Any) -> Json:
    return {"name": name, "arguments": arguments}


def route_call(words: str) -> Json:
    return call("ce_route", query=clip(words, 200))


def alike(one: str, other: str) -> bool:
    words, others = set(terms(one)), set(terms(other))
    shared = words & others
    return bool(shared) and len(shared) >= _ENOUGH * min(len(words), len(others))


def in_memory(words: str, draft: str, recalled: Sequence[Record], facts: Sequence[Record]) -> list[Finding]:
    """`facts` has every version of the facts, in the order written."""
    histories: defaultdict[tuple[str, str], list[Record]] = defaultdict(list)
    for fact in facts:
        histories[fact.entity, fact.key or ""].append(fact)
    wanted, said, findings = set(terms(words)), _spaced(draft), []
    recalled_ids = {record.id for record in recalled}
    for (entity, key), history in histories.items():
        current, values = history[-1], [fact for fact in history if fact.id in recalled_ids]
        again = call("ce_recall", query=key, entity=entity, deep=True)
        about_it = wanted.intersection(terms(key))
        if len(values) > 1:
            told = ", but ".join(f"{origin(fact)} said {clip(fact.text, 120)} [{fact.id}]" for fact in values)
            findings.append(Finding("contradictory", "memory", f"For {key}, {told}.", again))
        elif current.expires and current.expired:
            if about_it:
                text = f"{key} expired on {when(current.expires)} [{current.id}]."
                findings.append(Finding("stale", "memory", text, route_call(current.source or f"{key} of {entity}")))
        elif (values or about_it) and (old := _outdated(history, said)):
            text = f"The draft says {clip(old.text, 120)}, but {key} is now {clip(current.text, 120)} [{current.id}]."
            findings.append(Finding("contradictory", "memory", text, again))
        elif values and current.source and now() - current.time > _TOOL_FACT_LIFE:
            text = f"{key} was read from {current.source} on {when(current.time)} [{current.id}]."
            findings.append(Finding("stale", "memory", text, route_call(current.source)))
    return findings


def in_plan(plan: Plan) -> Iterator[Finding]:
    def named(*statuses: str) -> str:
        return clip(", ".join(step.id for step in plan.steps_that_are(*statuses) if step.id not in plan.waiting), 300)

    def found(kind: Kind, text: str, next_call: Json) -> Finding:
        return Finding(kind, "the plan", f"{text} (Its goal: {clip(plan.spec.goal, 80)})", next_call)

    show, run = call("ce_plan", id=plan.id), call("ce_plan", id=plan.id, run=True)
    if plan.waiting:
        yield found("missing", f"These steps wait for your word: {', '.join(plan.waiting)}.", show)
    if plan.status == "draft":
        yield found("missing", "It lacks steps, or tools for them.", show)
    if failed := named("failed"):
        yield found("missing", f"These steps failed: {failed}.", show)
    if stale := named("stale"):
        yield found("stale", f"These steps have to run for the plan as it is now: {stale}.", run)
    if plan.status == "ready" and (due := named("pending", "skipped")):
        yield found("missing", f"These steps have not run: {due}.", run)
    for verdict in plan.verdicts or ():
        if verdict.status == "not met":
            text = f"A criterion is not met: {clip(verdict.criterion, 200)} ({verdict.reason})."
            yield found("contradictory", text, show)


def unknown(question: str, known: Sequence[str]) -> list[Finding]:
    """A finding if what is known lacks most of the question's words. For when nothing has been looked up."""
    held, wanted = {term for text in known for term in terms(text)}, set(terms(question))
    if len(wanted & held) >= _ENOUGH * len(wanted):
        return []
    absent = [word for word in keywords(question) if held.isdisjoint(terms(word))]
    text = f"Nothing remembered or looked up speaks of: {clip(', '.join(absent) or question, 200)}."
    return [Finding("missing", "memory", text, route_call(question))]


def unsupported(draft: str, question: str, stated: Sequence[str]) -> list[Finding]:
    """A finding if the draft has figures that are in none of the material. Single digits are not checked."""
    claimed = [figure for figure in dict.fromkeys(_figures(_NO_CLAIM.sub(" ", draft))) if len(figure) > 1]
    held = {figure for text in stated for figure in _figures(text)} if claimed else set()
    if not (absent := [figure for figure in claimed if figure not in held]):
        return []
    text = f"These figures of the draft stand in no memory, evidence or output: {clip(', '.join(absent), 200)}."
    return [Finding("missing", "evidence", text, route_call(question))]


def not_checked(draft: str, stated: Sequence[str]) -> str:
    """What the checks here cannot tell, with the words at which the caller's own model should look."""
    held = {term for text in stated for term in terms(text)}
    absent = dict.fromkeys(word for word in keywords(_NO_CLAIM.sub(" ", draft)) if held.isdisjoint(terms(word)))
    return (
        "No model challenged the draft. Only its figures, its ids and remembered values were compared: whether it "
        "says what the evidence says could not be checked, so read the two side by side."
    ) + (f" These words of it stand in no evidence: {clip(', '.join(absent), 300)}." if absent else "")


def _figures(text: str) -> Iterator[str]:
    """In one spelling: 1,200.50 is 1200.5."""
    for figure in _FIGURE.findall(_THOUSANDS.sub("", text)):
        yield (figure.rstrip("0").rstrip(".") if "." in figure else figure).lstrip("0")


def _outdated(history: Sequence[Record], said: str) -> Record | None:
    """An earlier value that the draft states without stating the current one."""
    if _spaced(history[-1].text) in said:
        return None
    return next((old for old in reversed(history[:-1]) if terms(old.text) and _spaced(old.text) in said), None)


def _spaced(text: str) -> str:
    return f" {' '.join(terms(text))} "

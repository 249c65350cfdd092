"""`ce_spar`: answer now, or learn more first?"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from contextengine.calls.builtin import Arguments
from contextengine.calls.results.budget import Results
from contextengine.catalog.dispatcher import Catalog
from contextengine.config.settings import Settings
from contextengine.core.blocks import Ref
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused, ContextEngineError
from contextengine.core.payloads import Json, as_object, compact
from contextengine.core.records import ID_PATTERN, USER, Record
from contextengine.core.redaction import redact
from contextengine.core.tools import result_text, text_result
from contextengine.memory.fields import MAX_TEXT, OptionalName
from contextengine.memory.memory import Memory, as_caller
from contextengine.memory.recall.finder import bearing_on, note_in_trace
from contextengine.memory.recall.rendering import Hit, line
from contextengine.packing.forms import clip
from contextengine.planning import checks
from contextengine.planning.checks import RESULT_ID, Finding, call
from contextengine.planning.plans.drafting import PlanModel, describe_plan
from contextengine.planning.plans.plan import Plan
from contextengine.planning.plans.plans import Plans
from contextengine.planning.references import as_text
from contextengine.planning.steps import listed
from contextengine.store.records.queries import RecordStore

DESCRIPTION = (
    "Spar before answering: whether to answer now or learn more first. Checks a question and a draft answer against "
    "memory, evidence and the plan, and returns what is missing, contradictory or stale, each with the next call."
)
_CHALLENGE = """Challenge the draft answer to the question: find what it claims without support in the material, what \
the material contradicts, and what it leaves out. Answer with one JSON object: {"objections": [{"text": one sentence, \
"lookup": in a few words, what to look up to settle it}]}. Give none if the draft holds."""
_READY = "Answer now: nothing was found missing, contradictory or stale."
_UNCHECKED = "Answer now only if the draft agrees with the evidence: its meaning was not checked."
_MOST_FINDINGS = 20
_MOST_OBJECTIONS = 5
_MOST_CITED = 50
_MOST_PLANS = 3
_MATERIAL_CHARACTERS = 24_000


def _texts(given: Any) -> list[str]:
    parts = given if isinstance(given, list | tuple) else [given]
    named = (part.id if isinstance(part, Ref) else part for part in parts)
    return [compact(part) if isinstance(part, dict | list) else str(part) for part in named]


class SparArguments(Arguments):
    question: str = Field(
        min_length=1, max_length=MAX_TEXT, validation_alias=AliasChoices("question", "request", "query", "goal")
    )
    draft: str = Field("", max_length=MAX_TEXT, validation_alias=AliasChoices("draft", "answer"))
    evidence: Annotated[list[str], Field(max_length=200), BeforeValidator(_texts)] = Field(
        default_factory=list, description="What tools told you: texts, or ce_result or record ids"
    )
    plan: OptionalName = Field(None, description="Its id. Default: your unfinished plans for this")
    entity: OptionalName = None


@dataclass(frozen=True)
class Spar:
    """The answer of a spar: what speaks against answering now."""

    findings: list[Finding]
    notes: list[str]
    """What could not be checked."""
    unchecked: bool = False
    """No model has read the draft, so it may say the opposite of its evidence."""

    @property
    def ready(self) -> bool:
        """Nothing was found against answering now."""
        return not self.findings

    @property
    def next_call(self) -> Json | None:
        return self.findings[0].next_call if self.findings else None

    def __str__(self) -> str:
        lines = ["Learn more first." if self.findings else _UNCHECKED if self.unchecked else _READY]
        for finding in self.findings:
            lines.append(f"- {finding.kind.capitalize()}, in {finding.place}: {finding.text}")
            lines.append(f"  Next: {finding.next_call['name']} {compact(finding.next_call['arguments'])}")
        return "\n".join([*lines, *self.notes])

    def as_result(self) -> Json:
        findings = [asdict(finding) for finding in self.findings]
        return text_result(str(self), spar={"ready": self.ready, "unchecked": self.unchecked, "findings": findings})


@dataclass
class Sparring:
    """Checks a question and a draft answer against memory, evidence, documents and plans."""

    settings: Settings
    catalog: Catalog
    memory: Memory
    records: RecordStore
    results: Results
    plans: Callable[[CallContext], Plans]
    model: PlanModel

    async def spar(self, given: SparArguments, context: CallContext, background: Sequence[str] = ()) -> Spar:
        question, draft = given.question, given.draft
        records, findings = await self._in_memory(given, context)
        evidence, lost = await self._evidence(given, context)
        passages, outdated = await self._in_documents(question, context)
        plans = await self._plans_for(given, context)
        findings += [*lost, *outdated, *(finding for plan in plans for finding in checks.in_plan(plan))]
        evidence += [as_text(output) for plan in plans for output in plan.outputs.values()]
        known = [*(line(Hit(record)) for record in records), *passages, *background]
        if not evidence and not plans:
            findings += await asyncio.to_thread(checks.unknown, question, known)
        stated = [question, *known, *evidence, *(compact(plan.spec.constraints) for plan in plans)]
        findings += await asyncio.to_thread(checks.unsupported, draft, question, stated)
        notes = [
            f"Plan {plan.id} has a criterion that was not checked: {clip(verdict.criterion, 200)}"
            for plan in plans
            for verdict in plan.verdicts or ()
            if verdict.status == "not checked"
        ]
        objections = None
        if draft:
            objections = await self._challenge(given, [*known, *evidence, *map(describe_plan, plans)], context)
            if objections is None:
                notes.append(await asyncio.to_thread(checks.not_checked, draft, stated))
            findings += objections or []
        if len(findings) > _MOST_FINDINGS:
            notes.append(f"{len(findings) - _MOST_FINDINGS} more findings are not shown.")
        return Spar(findings[:_MOST_FINDINGS], notes, unchecked=bool(draft) and objections is None)

    async def _in_memory(self, given: SparArguments, context: CallContext) -> tuple[list[Record], list[Finding]]:
        if not self.settings.memory:
            return [], []
        home, words = await self.memory.projects.current(context) or USER, f"{given.question}\n{given.draft}"
        recalled = await self.memory.recall(words, entity=given.entity, **as_caller(context.scope, home))
        entities = {*([given.entity] if given.entity else [home, USER]), *(r.entity for r in recalled.records)}
        async with self.records.reading(context.scope) as stored:
            # Recall leaves out what has expired or been superseded, which is just what a draft may rest on.
            facts = [fact for entity in entities for fact in await stored.find(entity=entity, kind="fact")]
        records = bearing_on(words, recalled.records)
        note_in_trace(records)
        return records, await asyncio.to_thread(checks.in_memory, words, given.draft, records, facts)

    async def _evidence(self, given: SparArguments, context: CallContext) -> tuple[list[str], list[Finding]]:
        """The given texts, and those behind the ids that are given or that the draft cites."""
        ids = [text for text in given.evidence if ID_PATTERN.fullmatch(text) or RESULT_ID.fullmatch(text)]
        texts, findings = [text for text in given.evidence if text.strip() and text not in ids], []
        cited = [*ids, *ID_PATTERN.findall(given.draft), *RESULT_ID.findall(given.draft)]
        for id in list(dict.fromkeys(cited))[:_MOST_CITED]:
            if RESULT_ID.fullmatch(id):
                text = document.text if (document := await self.results.find(id, context.scope)) else None
            else:
                record = await self.memory.get(id, **as_caller(context.scope))
                text = record.text if record and not record.expired else None
            if text is None:
                again = checks.route_call(given.question)
                findings.append(Finding("stale", "evidence", f"{id} has expired, was erased or never was.", again))
            else:
                texts.append(text)
        return texts, findings

    async def _in_documents(self, question: str, context: CallContext) -> tuple[list[str], list[Finding]]:
        """Searches only the corpora that `assemble` draws on, so the question goes to no other search tool."""
        corpora = {name: entry for name, entry in self.settings.corpora.items() if entry.is_open_to(context.scope)}
        each = [{"corpus": name} for name, entry in corpora.items() if entry.is_assembled]
        if each and len(each) == len(corpora):
            each = [{}]  # one search covers them all
        texts, findings = [], []
        for only in each:
            search = call("ce_search", query=clip(redact(question), 500), **only)
            try:
                result = await self.catalog.call(search["name"], search["arguments"], context.inner())
            except ContextEngineError:  # the role may not search
                continue
            if passages := listed(as_object(result.get("_meta")).get("contextengine/passages")):
                texts.append(result_text(result))
            stale = dict.fromkeys(passage["source"] for passage in passages if passage.get("stale"))
            findings += [Finding("stale", "evidence", f"{source} could not be refreshed.", search) for source in stale]
        return texts, findings

    async def _plans_for(self, given: SparArguments, context: CallContext) -> list[Plan]:
        if given.plan:
            return [await self.plans(context).get(given.plan)]
        open_ones = [plan for plan in await self.plans(context).recent() if plan["status"] != "done"]
        plans = []
        for plan in [plan for plan in open_ones if checks.alike(plan["goal"], given.question)][:_MOST_PLANS]:
            with suppress(CallRefused):  # discarded a moment ago
                plans.append(await self.plans(context).get(plan["id"]))
        return plans

    async def _challenge(self, given: SparArguments, material: list[str], context: CallContext) -> list[Finding] | None:
        share = _MATERIAL_CHARACTERS // max(len(material), 1)
        shown = "\n".join(f"- {clip(text, share)}" for text in material) or "none"
        asked = f"Material:\n{shown}\n\nQuestion: {clip(given.question, 4000)}\n\nDraft: {clip(given.draft, 12_000)}"
        answer = await self.model.json("spar", context.scope, _CHALLENGE, asked, 1000)
        if answer is None or not isinstance(answer.get("objections"), list):
            return None
        said = [{"text": part} if isinstance(part, str) else as_object(part) for part in answer["objections"]]
        return [
            Finding("challenged", "the draft", clip(text, 400), checks.route_call(str(part.get("lookup") or text)))
            for part in said[:_MOST_OBJECTIONS]
            if (text := str(part.get("text") or ""))
        ]

"""A plan's state, and what a new version does to the work that is done. It does no I/O."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.packing.forms import clip
from contextengine.planning.executor import Outcome
from contextengine.planning.plans.criteria import Verdict
from contextengine.planning.plans.spec import PlanStep, Spec
from contextengine.planning.references import CONSTRAINTS
from contextengine.planning.steps import with_dependents
from contextengine.store.plans import HEAD, StoredPlan

PlanStatus = Literal["draft", "ready", "waiting", "failed", "done"]


@dataclass
class Plan:
    """A plan: every version of its spec, and the outcome of each step."""

    id: str
    scope: Scope
    """It runs in the role that holds it, whoever asks, so that no output is more than that role may see."""
    entity: str
    versions: list[Spec]
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    verdicts: list[Verdict] | None = None
    """None until a run has been judged, and again after any change."""
    unapproved: set[str] = field(default_factory=set)
    """The writing steps that the engine's own revisions brought in."""
    sources: list[str] = field(default_factory=list)
    """The memory records that a model read for it."""
    notes: list[str] = field(default_factory=list)
    """For the caller of the moment. They are not stored."""

    @property
    def spec(self) -> Spec:
        return self.versions[-1]

    @property
    def waiting(self) -> list[str]:
        """The steps that need the caller's approval: new writes, and writes that may have had their effect."""
        return [id for id, outcome in self.outcomes.items() if id in self.unapproved or outcome.unsure]

    @property
    def status(self) -> PlanStatus:
        statuses = {outcome.status for outcome in self.outcomes.values()}
        if self.waiting:
            return "waiting"
        if statuses == {"ok"}:
            return "failed" if any(verdict.status == "not met" for verdict in self.verdicts or ()) else "done"
        if "failed" in statuses:
            return "failed"
        return "ready" if self.spec.steps and all(step.tool for step in self.spec.steps) else "draft"

    @property
    def outputs(self) -> Json:
        """Of the finished steps, by id."""
        return {step.id: self.outcomes[step.id].output(step) for step in self.steps_that_are("ok")}

    @property
    def values(self) -> Json:
        return {CONSTRAINTS: self.spec.constraints, **self.outputs}

    def __str__(self) -> str:
        return f"Plan {self.id} v{self.spec.version}, {self.status}: {clip(self.spec.goal, 300)}"

    def steps_that_are(self, *statuses: str) -> list[PlanStep]:
        return [step for step in self.spec.steps if self.outcomes[step.id].status in statuses]

    def adopt(self, spec: Spec) -> set[str]:
        """Makes it the current version. Returns the steps that it made stale."""
        old = self.spec
        before, marked = {step.id: step for step in old.steps}, self._changed_constraints(spec)
        touched = {step.id for step in spec.steps if step.id in before and marked & spec.constraints_of(step)}
        for step in spec.steps:
            outcome = self.outcomes.get(step.id)
            if outcome and step.call != before[step.id].call:
                if outcome.status == "ok":
                    touched.add(step.id)
                elif outcome.status != "stale":
                    outcome.status, outcome.error = "pending", ""  # the items that it has done stay done
        self.versions.append(spec)
        self.outcomes = {step.id: self.outcomes.get(step.id) or Outcome() for step in spec.steps}
        self.unapproved &= self.outcomes.keys()
        self.verdicts = None
        stale = with_dependents(touched, spec.needs) & before.keys()
        self.make_stale(stale)
        return stale

    def make_stale(self, ids: Iterable[str]) -> None:
        for id in ids:
            self.outcomes[id] = Outcome("stale", unsure=self.outcomes[id].unsure)
            self.verdicts = None

    def parts(self, steps: Iterable[str] | None = None) -> Json:
        """What is stored of these steps, or else of everything. It is a copy that a running step does not change."""
        head = {
            "goal": self.spec.goal,
            "status": self.status,
            "version": self.spec.version,
            "verdicts": None if self.verdicts is None else [asdict(verdict) for verdict in self.verdicts],
            "unapproved": sorted(self.unapproved),
            "sources": self.sources,
        }
        parts: Json = {HEAD: head}
        if steps is None:
            parts[f"v{self.spec.version}"] = self.spec.model_dump(exclude_unset=True)
            steps = {step.id for spec in self.versions[-2:] for step in spec.steps}
        return parts | {f"step {id}": _stored(self.outcomes.get(id)) for id in steps}

    @classmethod
    def of(cls, stored: StoredPlan) -> Self:
        parts, head = stored.parts, stored.parts[HEAD]
        versions = [Spec.model_validate(parts[f"v{number}"]) for number in range(1, head["version"] + 1)]
        outcomes = {step.id: Outcome(**parts[f"step {step.id}"]) for step in versions[-1].steps}
        verdicts = None if head["verdicts"] is None else [Verdict(**verdict) for verdict in head["verdicts"]]
        unapproved = set(head["unapproved"])
        return cls(stored.id, stored.scope, stored.entity, versions, outcomes, verdicts, unapproved, head["sources"])

    def _changed_constraints(self, spec: Spec) -> set[str]:
        old, new = self.spec.constraints, spec.constraints
        return {name for name in {*old, *new} if old.get(name) != new.get(name)}


def _stored(outcome: Outcome | None) -> dict[str, Any] | None:
    return {**vars(outcome), "values": dict(outcome.values), "unsure": list(outcome.unsure)} if outcome else None

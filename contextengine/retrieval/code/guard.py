"""Packing from Python: `BudgetGuard`, `prepare_context`, and the plan of an agent's steps with its price."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from contextengine.config.loading import load_config
from contextengine.config.model import Config
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json
from contextengine.models.prices import price
from contextengine.models.profiles import profile_of
from contextengine.packing.policy import BudgetPolicy, Risk
from contextengine.retrieval.code.index.repository import CHUNKS
from contextengine.retrieval.code.index.roles import Role
from contextengine.retrieval.code.pack.counting import tokenizer
from contextengine.retrieval.code.pack.job import Job
from contextengine.retrieval.code.pack.options import Location, Options, locate, read_options
from contextengine.retrieval.code.pack.render import Part
from contextengine.retrieval.code.pack.runs import (
    AnyRun,
    PreparedContext,
    Verdict,
    delta_between,
    enforce_budget,
    load_run,
    make_policy,
    plain_metadata,
)

_POLICY = {"max_files_included", "max_quality_risk_level"}


class BudgetGuard:
    """Packs repositories under a budget and a policy. It is synchronous, and safe to share between threads.

    An option of a call wins over the guard's, that over the file at `config_path`, and that over the repository's.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        *,
        strict: bool | None = None,
        max_files_included: int | None = None,
        max_quality_risk_level: Risk | None = None,
        top_files: int | None = None,
        model_profile: str | None = None,
        exclude: Sequence[str] | None = None,
        config_path: Location | None = None,
        data_dir: Location | None = None,
        config: Config | None = None,
    ) -> None:
        self._options = Options.given(
            max_tokens=max_tokens,
            strict=strict,
            max_files_included=max_files_included,
            max_quality_risk_level=max_quality_risk_level,
            top_files=top_files,
            model_profile=model_profile,
            exclude=exclude,
        )
        self._config_path = config_path
        self._config = config or load_config(data_dir=Path(data_dir) if data_dir else None)

    def pack_context(
        self,
        task: str,
        repo: Location | None = None,
        *,
        delta_from: AnyRun | None = None,
        metadata: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Json:
        """The run. Here and below, `options` are `workspace` and the guard's own."""
        return self._pack(task, repo, delta_from, metadata, options)[1]

    make_policy = staticmethod(make_policy)

    def enforce_budget(self, run: AnyRun, policy: BudgetPolicy | None = None, **options: Any) -> Verdict:
        """Holds any run or its file to this guard's limits, wherever it was packed. A policy takes their place."""
        limits = self._merged(Options(), **options)
        applied = {"max_tokens", *_POLICY} if policy is None else {"max_tokens", *_POLICY} & options.keys()
        return enforce_budget(run, policy, **limits.model_dump(include={"strict", *applied}))

    def profile_run(
        self,
        task: str,
        repo: Location | None = None,
        *,
        model: str | None = None,
        delta_from: AnyRun | None = None,
        metadata: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Json:
        """The run, with a `profile` of how much was compressed and where the time went."""
        job, run = self._pack(task, repo, delta_from, metadata, {"model_profile": model} | options)
        paths, included = job.codebase.index.paths, set(run["files_included"])
        renderers = filter(None, (job.codebase.renderer(file) for file, path in enumerate(paths) if path in included))
        packed = run["budget"]["estimated_input_tokens"]
        whole = job.tokenizer.count("\n".join(renderer.unabridged() for renderer in renderers))
        return run | {
            "profile": {
                "files_scanned": len(paths),
                "files_read": job.codebase.files_read,
                "files_included": len(included),
                "original_tokens": whole,
                "packed_tokens": packed,
                "compression_ratio": round(packed / whole, 4) if whole else 1.0,
                "seconds": job.seconds | {"total": round(sum(job.seconds.values()), 4)},
            }
        }

    def plan_agent(self, task: str, repo: Location | None = None, *, model: str | None = None, **options: Any) -> Json:
        """The context for each step: inspect, implement, test, validate and document."""
        return plan(self._job(task, repo, **{"model_profile": model} | options))

    def simulate_agent(
        self,
        task: str,
        repo: Location | None = None,
        *,
        model: str | None = None,
        prompt_tokens: int = 800,
        output_tokens: int = 600,
        **options: Any,
    ) -> Json:
        """The plan with its price. Each step adds the task and `prompt_tokens` to its context, and gets an answer."""
        if not all(isinstance(tokens, int) and tokens >= 0 for tokens in (prompt_tokens, output_tokens)):
            raise ConfigError("`prompt_tokens` and `output_tokens` are whole numbers, and cannot be negative.")
        Options.given(model_profile=model)
        with suppress(ConfigError):  # a model can have a price and no known window
            options = {"model_profile": profile_of(model).name if model else None} | options
        job = self._job(task, repo, **options)
        model = model or job.options.model_profile
        if not model:
            raise ConfigError('Name the model to price, as in model="gpt-4o".')
        return simulate(job, model, prompt_tokens, output_tokens)

    def _pack(
        self, task: str, repo: Location | None, since: AnyRun | None, metadata: Mapping[str, Any] | None, options: Json
    ) -> tuple[Job, Json]:
        previous, noted = None if since is None else load_run(since), plain_metadata(metadata)
        job = self._job(task, repo, **options)
        run = job.run() | {"metadata": noted}
        if previous is not None:
            run["delta"] = delta_between(previous, run, job.tokenizer.count)
        limits = job.options.model_dump(include=_POLICY)
        run["policy"] = enforce_budget(run, **limits).policy_result
        if job.options.strict:
            enforce_budget(run, **limits, strict=True)
        return job, run

    def _merged(self, defaults: Options, /, config_path: Location | None = None, **given: Any) -> Options:
        if file := config_path or self._config_path:
            defaults = read_options(file).over(defaults)
        return Options.given(**given).over(self._options.over(defaults))

    def _job(self, task: str, repo: Location | None, workspace: Location | None = None, **given: Any) -> Job:
        repositories, defaults = locate(repo, workspace)
        options = self._merged(defaults, **given)
        tokenizer_for = partial(tokenizer, downloads=self._config.settings.downloads)
        return Job(task, repositories, options, self._config.data_dir, tokenizer_for)


@dataclass
class AgentTaskRequest:
    """The arguments of `prepare_context`, as one object."""

    task: str
    repo: Location | None = None
    workspace: Location | None = None
    max_tokens: int | None = None
    top_files: int | None = None
    delta_from: AnyRun | None = None
    config_path: Location | None = None
    metadata: Mapping[str, Any] | None = None


def prepare_context(
    task: str | AgentTaskRequest, repo: Location | None = None, *, data_dir: Location | None = None, **options: Any
) -> PreparedContext:
    """One call for an agent framework. `options` are a request's fields and the guard's, and win over a request."""
    request = task if isinstance(task, AgentTaskRequest) else AgentTaskRequest(task)
    request = request if repo is None else replace(request, repo=repo)
    asked = {field.name: getattr(request, field.name) for field in fields(request)}
    run = BudgetGuard(data_dir=data_dir).pack_context(**asked | options)
    summary = {
        "files_included": run["files_included"],
        "max_tokens": run["budget"]["max_tokens"],
        "estimated_input_tokens": run["budget"]["estimated_input_tokens"],
        "quality_risk": run["quality_risk"]["level"],
        "delta_enabled": "delta" in run,
        "files_included_count": len(run.get("delta", run)["compressed_context"]),
        "files_removed_count": len(run.get("delta", {}).get("removed", ())),
        "request_metadata": run["metadata"],
    }
    return PreparedContext(run, summary | run["metadata"], run["policy"])


class _AgentStep(NamedTuple):
    id: str
    objective: str
    role: Role
    files: int
    share: float
    """Of the budget that the shared context leaves."""


_STEPS = (
    _AgentStep("inspect", "Read the code that the task concerns, and what surrounds it.", Role.SOURCE, 12, 0.5),
    _AgentStep("implement", "Make the change.", Role.SOURCE, 4, 1),
    _AgentStep("test", "Add or update the tests for the change.", Role.TEST, 4, 1),
    _AgentStep("validate", "Run the project's checks and its build.", Role.BUILD, 4, 0.5),
    _AgentStep("document", "Bring the documentation up to date.", Role.DOC, 3, 0.5),
)
_SHARED_FILES = 2
_SHARED_SHARE = 0.4


def plan(job: Job) -> Json:
    """Every step has the shared context and then its own, together within the budget."""
    selector, index, count = job.selector, job.codebase.index, job.tokenizer.count
    related, most = selector.related(), job.options.top_files or len(index.paths)

    def entries(files: Sequence[int], budget: int) -> list[Json]:
        # Parts are counted one by one here, so that those which steps share can be told apart in the totals.
        parts: list[Part] = selector.select(files, max(budget - 2 * len(files), 0)).parts
        return [{"path": part.path, "text": part.text, "estimated_tokens": count(part.text + "\n")} for part in parts]

    def candidates(role: Role) -> list[int]:
        matching = [file for file in selector.ranking.order() if selector.ranking.roles[file] == role]
        if role is Role.SOURCE:
            return [file for file in matching if file in related]
        # How the project is built matters whatever the task, and with no related test or page, any shows the style.
        roles = selector.ranking.roles.tolist()
        rest = [file for file, file_role in enumerate(roles) if file_role == role and index.files[file, CHUNKS]]
        nearest_the_top = sorted(rest, key=lambda file: index.paths[file].count("/"))
        return nearest_the_top if role is Role.BUILD else matching or nearest_the_top[:1]

    core = (candidates(Role.SOURCE) or related)[: min(_SHARED_FILES, most)]
    shared = entries(core, int(job.budget * _SHARED_SHARE))
    steps: list[Json] = []
    for step in _STEPS:
        files = [file for file in candidates(step.role) if file not in core][: min(step.files, most - len(core))]
        context = shared + entries(files, int((job.budget - _tokens(shared)) * step.share))
        described = {"id": step.id, "title": step.id.capitalize(), "objective": step.objective}
        steps.append({**described, "context": context, "estimated_tokens": _tokens(context)})
    total = sum(step["estimated_tokens"] for step in steps)
    unique = _tokens(list({entry["text"]: entry for step in steps for entry in step["context"]}.values()))
    return {
        **job.heading(),
        "max_tokens": job.budget,
        "steps": steps,
        "shared_context": shared,
        "total_estimated_tokens": total,
        "unique_context_tokens": unique,
        "reused_context_tokens": total - unique,
    }


def simulate(job: Job, model: str, prompt_tokens: int, output_tokens: int) -> Json:
    """One request for each step of the plan, at list prices and with no prompt cache."""
    planned, steps = plan(job), []
    prompt_tokens += job.tokenizer.count(job.task)
    for step in planned["steps"]:
        sent = step["estimated_tokens"] + prompt_tokens
        cost = price(model, sent, output_tokens)
        if cost is None:
            raise ConfigError(f'No price is known for "{model}". Use a name such as gpt-4o or claude-sonnet-4-5.')
        tokens = {"input_tokens": sent, "output_tokens": output_tokens, "step_total_tokens": sent + output_tokens}
        steps.append({**step, **tokens, "cost_usd": cost})
    return {
        **planned,
        "model": model,
        "steps": steps,
        "total_tokens": sum(step["step_total_tokens"] for step in steps),
        "cost_estimate": {
            "model": model,
            "input_tokens": sum(step["input_tokens"] for step in steps),
            "output_tokens": output_tokens * len(steps),
            "total_cost_usd": sum(step["cost_usd"] for step in steps),
        },
    }


def _tokens(entries: Sequence[Json]) -> int:
    return sum(entry["estimated_tokens"] for entry in entries)

"""The context of an agent's work step by step, and what those steps would cost."""

from collections.abc import Sequence
from typing import NamedTuple

from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json
from contextengine.models.prices import price
from contextengine.retrieval.code.index.repository import CHUNKS
from contextengine.retrieval.code.index.roles import Role
from contextengine.retrieval.code.pack.job import Job
from contextengine.retrieval.code.pack.render import Part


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
        rest = [f for f, its in enumerate(selector.ranking.roles.tolist()) if its == role and index.files[f, CHUNKS]]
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

"""A run is a pack as plain JSON: it can be saved, compared with the next, and held to a policy."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from contextengine.config.files.parsing import read_text
from contextengine.core.errors import ConfigError
from contextengine.core.files import write_private
from contextengine.core.payloads import Json, as_object, indented
from contextengine.packing.delta import delta
from contextengine.packing.policy import RISKS, BudgetPolicy, BudgetPolicyViolationError, Risk
from contextengine.retrieval.code.pack.options import Location, Options, as_path

FORMAT_VERSION = 1
HEADER = {"generator": "contextengine", "format_version": FORMAT_VERSION}


@dataclass(frozen=True)
class PreparedContext:
    """What `prepare_context` returns. Its fields can also be read by key, as a run's are."""

    run_artifact: Json
    metadata: Json
    policy_result: Json

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


class Verdict(dict[str, Any]):
    """What `enforce_budget` returns: `passed` and `violations`. It can stand in for the result that was checked."""

    def __init__(self, violations: list[str], run: Json, metadata: Json) -> None:
        super().__init__(passed=not violations, violations=violations)
        self.policy_result = dict(self)
        self.run_artifact = run | {"policy": self.policy_result}
        self.metadata = metadata


AnyRun = Json | PreparedContext | Location


def record_run(run: Json | PreparedContext, path: Location) -> Path:
    """Saves a run, whole or not at all, for a later `delta_from` or `enforce_budget`."""
    return save_report(path, indented(load_run(run), default=str) + "\n")


def make_policy(
    *,
    max_estimated_input_tokens: int | None = None,
    max_files_included: int | None = None,
    max_quality_risk_level: Risk | None = None,
    max_context_size_bytes: int | None = None,
) -> BudgetPolicy:
    """Limits for `enforce_budget`, to be made once and used for many runs."""
    sizes = {"max_estimated_input_tokens": max_estimated_input_tokens, "max_context_size_bytes": max_context_size_bytes}
    for name, size in sizes.items():
        if size is not None and (type(size) is not int or size < 1):
            raise ConfigError(f"`{name}` must be a whole number above 0, and is {size!r:.80}.")
    Options.given(max_files_included=max_files_included, max_quality_risk_level=max_quality_risk_level)
    return BudgetPolicy(max_estimated_input_tokens, max_files_included, max_quality_risk_level, max_context_size_bytes)


def enforce_budget(
    run: AnyRun,
    policy: BudgetPolicy | None = None,
    *,
    max_tokens: int | None = None,
    max_files_included: int | None = None,
    max_quality_risk_level: Risk | None = None,
    strict: bool = False,
) -> Verdict:
    """Checks a run or its file against a policy, over which the other limits win. Strict mode raises.

    With no limit on tokens, the run's own budget is one.
    """
    given = Options.given(
        max_tokens=max_tokens, max_files_included=max_files_included, max_quality_risk_level=max_quality_risk_level
    )
    if not isinstance(policy, BudgetPolicy | None):
        raise ConfigError(f"`policy` must come from `make_policy`, and is {policy!r:.80}.")
    limits = replace(policy or BudgetPolicy(), **given.model_dump(exclude_unset=True))
    checked = load_run(run)
    budget, risk = as_object(checked.get("budget")), as_object(checked.get("quality_risk"))
    tokens, own_limit = budget.get("estimated_input_tokens"), budget.get("max_tokens")
    if not (isinstance(tokens, int) and isinstance(own_limit, int) and risk.get("level") in RISKS):
        raise ConfigError("The run has no `budget` or `quality_risk`. Give one as `pack_context` returned it.")
    limits, parts = replace(limits, max_tokens=limits.max_tokens or own_limit), checked["compressed_context"]
    size = len("\n".join(part["text"] for part in parts).encode("utf-8", "replace"))
    violations = limits.violations(tokens, len(parts), size, risk["level"], risk.get("reason", ""))
    metadata = run.metadata if isinstance(run, PreparedContext | Verdict) else as_object(checked.get("metadata"))
    if policy and isinstance(run, PreparedContext):
        run.policy_result.update(passed=not violations, violations=violations)
    if violations and strict:
        raise BudgetPolicyViolationError(violations, checked)
    return Verdict(violations, checked, metadata)


def load_run(run: AnyRun) -> Json:
    name = "The run"
    if isinstance(run, PreparedContext | Verdict):
        return run.run_artifact
    if isinstance(run, str | os.PathLike):
        name = os.fspath(run)
        try:
            run = json.loads(read_text(as_path(run, "run")).removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            run = {}
    loaded = as_object(run)
    if loaded.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise ConfigError(f"{name} is not in format version {FORMAT_VERSION}. Upgrade contextengine, or pack again.")
    parts = loaded.get("compressed_context")
    if not isinstance(parts, list) or not all(
        isinstance(as_object(part).get(key), str) for part in parts for key in ("path", "text")
    ):
        raise ConfigError(f"{name} is not a pack's JSON. Give what `pack_context`, `record_run` or `pack --json` made.")
    return loaded


def delta_between(previous: Json, run: Json, count: Callable[[str], int]) -> Json:
    before, after = ({part["path"]: part["text"] for part in its["compressed_context"]} for its in (previous, run))
    found = delta(before, after, count)
    tokens = count("\n".join(found.texts.values()))
    return {
        "added": found.added,
        "changed": found.changed,
        "removed": found.removed,
        "unchanged": found.unchanged,
        "compressed_context": [{"path": path, "text": text} for path, text in found.texts.items()],
        "budget": {
            "max_tokens": run["budget"]["max_tokens"],
            "estimated_input_tokens": tokens,
            "estimated_saved_tokens": run["budget"]["estimated_input_tokens"] - tokens,
        },
    }


def plain_metadata(metadata: Mapping[str, Any] | None) -> Json:
    """A copy that can be saved. What JSON has no type for, such as a UUID, becomes its text."""
    try:
        return as_object(json.loads(indented(dict(metadata or {}), default=str)))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"`metadata` must be a dict that JSON can hold: {error}.") from None


def save_report(path: Location, text: str) -> Path:
    file = as_path(path, "path")
    try:
        write_private(file, text.encode("utf-8", "replace"))
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}. Name a file in a folder of yours.") from None
    return file

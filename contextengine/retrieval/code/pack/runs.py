"""A run is a pack as plain JSON: it can be saved, compared with the next, and held to a policy."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contextengine.config.files.parsing import read_text
from contextengine.core.errors import ConfigError
from contextengine.core.files import write_private
from contextengine.core.payloads import Json, as_object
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


AnyRun = Json | PreparedContext | Location


def record_run(run: Json | PreparedContext, path: Location) -> Path:
    """Saves a run, whole or not at all, for a later `delta_from` or `enforce_budget`."""
    return save_report(path, json.dumps(load_run(run), indent=2, default=str) + "\n")


def enforce_budget(
    run: AnyRun,
    *,
    max_tokens: int | None = None,
    max_files_included: int | None = None,
    max_quality_risk_level: Risk | None = None,
    strict: bool = False,
) -> Json:
    """Checks a run or its file against the limits, `max_tokens` being by default its own. Strict mode raises."""
    Options.given(
        max_tokens=max_tokens, max_files_included=max_files_included, max_quality_risk_level=max_quality_risk_level
    )
    checked = load_run(run)
    budget, risk = as_object(checked.get("budget")), as_object(checked.get("quality_risk"))
    tokens, own_limit = budget.get("estimated_input_tokens"), budget.get("max_tokens")
    if not (isinstance(tokens, int) and isinstance(own_limit, int) and risk.get("level") in RISKS):
        raise ConfigError("The run has no `budget` or `quality_risk`. Give one as `pack_context` returned it.")
    policy = BudgetPolicy(max_tokens or own_limit, max_files_included, max_quality_risk_level)
    violations = policy.violations(tokens, len(checked["compressed_context"]), risk["level"], risk.get("reason", ""))
    if violations and strict:
        raise BudgetPolicyViolationError(violations, checked)
    return {"passed": not violations, "violations": violations}


def load_run(run: AnyRun) -> Json:
    name = "The run"
    if isinstance(run, PreparedContext):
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
        return as_object(json.loads(json.dumps(dict(metadata or {}), default=str)))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"`metadata` must be a dict that JSON can hold: {error}.") from None


def save_report(path: Location, text: str) -> Path:
    file = as_path(path, "path")
    try:
        write_private(file, text.encode("utf-8", "replace"))
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}. Name a file in a folder of yours.") from None
    return file

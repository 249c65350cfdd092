"""Limits that a finished pack is capped to."""

from dataclasses import dataclass
from typing import Literal, get_args

from contextengine.core.errors import BudgetError
from contextengine.core.payloads import Json

Risk = Literal["low", "medium", "high"]
RISKS: tuple[Risk, ...] = get_args(Risk)


class BudgetPolicyViolationError(BudgetError):
    """A run broke a limit in strict mode. The run is whole, for a caller that wants it all the same."""

    def __init__(self, violations: list[str], run: Json) -> None:
        super().__init__(f"The pack breaks its policy: {' '.join(violations)}")
        self.violations = violations
        self.run = run

    @property
    def policy_result(self) -> Json:
        return {"passed": False, "violations": self.violations}

    @property
    def run_artifact(self) -> Json:
        """The run, with this verdict as its `policy`."""
        return self.run | {"policy": self.policy_result}

    def __reduce__(self) -> tuple[type, tuple[list[str], Json]]:
        return type(self), (self.violations, self.run)


@dataclass(frozen=True, slots=True)
class BudgetPolicy:
    max_tokens: int | None = None
    max_files_included: int | None = None
    max_quality_risk_level: Risk | None = None
    max_context_size_bytes: int | None = None

    def violations(self, tokens: int, files: int, size: int, risk: Risk, reason: str) -> list[str]:
        found = []
        if self.max_tokens is not None and tokens > self.max_tokens:
            found.append(f"It has {tokens:,} tokens, and max_tokens is {self.max_tokens:,}. Pack with that budget.")
        if self.max_files_included is not None and files > self.max_files_included:
            found.append(f"It has {files:,} files, and max_files_included is {self.max_files_included}. Set top_files.")
        if (most := self.max_context_size_bytes) is not None and size > most:
            found.append(f"It has {size:,} bytes, and max_context_size_bytes is {most:,}. Lower max_tokens.")
        if self.max_quality_risk_level and RISKS.index(risk) > RISKS.index(self.max_quality_risk_level):
            found.append(f"Its risk is {risk}, and max_quality_risk_level is {self.max_quality_risk_level}. {reason}")
        return found

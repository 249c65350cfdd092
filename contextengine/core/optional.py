"""The packages that an install leaves out where they have no build, and what is off without each."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

from contextengine.core.advice import missing_extra


@dataclass(frozen=True)
class OptionalPackage:
    name: str
    extra: str
    without_it: str
    no_build_for: str

    @property
    def installed(self) -> bool:
        return find_spec(self._module) is not None

    def problem(self) -> str | None:
        """Why it cannot be used, if it cannot. This imports it, so call it in a thread."""
        if not self.installed:
            return f"{self.name} is not installed"
        try:
            import_module(self._module)
        except ImportError as error:
            return f"{self.name} cannot be loaded ({error})"
        return None

    def notice(self) -> str | None:
        """The problem, what is off, and the remedy."""
        if not (problem := self.problem()):
            return None
        if self.installed:
            remedy = "Reinstall it. On Windows it also needs Microsoft's Visual C++ Redistributable."
        else:
            elsewhere = missing_extra("Elsewhere it", self.extra)
            remedy = f"It has no build for {self.no_build_for}. {elsewhere}"
        return f"{problem}, so {self.without_it}. {remedy}"

    @property
    def _module(self) -> str:
        return self.name.replace("-", "_")


ONNXRUNTIME = OptionalPackage(
    "onnxruntime",
    extra="embeddings",
    without_it="routing, memory and documents are searched by words only",
    no_build_for="Alpine, macOS 12, Python 3.15, or Python 3.14 on an older Mac (where Python 3.13 has one)",
)
MONTY = OptionalPackage(
    "pydantic-monty",
    extra="scripts",
    without_it="scripts are off; use a pipeline (ce_pipeline), or call the tools one by one",
    no_build_for="an ARM Python on Windows (where an x64 Python has one)",
)


def what_is_off(*, embeds: bool) -> list[str]:
    """A notice for each package that is wanted and cannot be used. Call it in a thread."""
    wanted = [ONNXRUNTIME, MONTY] if embeds else [MONTY]
    return [notice for package in wanted if (notice := package.notice())]

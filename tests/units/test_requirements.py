"""Which platforms get the two packages that have no build everywhere."""

import tomllib

import pytest
from packaging.requirements import Requirement

from contextengine.core.optional import MONTY, ONNXRUNTIME
from tests.support.home import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# sys_platform, platform_machine and platform_version
SYSTEMS = {
    "Debian": ("linux", "x86_64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.140-1 (2025-05-22)"),
    "Ubuntu on ARM": ("linux", "aarch64", "#63-Ubuntu SMP PREEMPT_DYNAMIC Tue Apr 15 19:04:15 UTC 2025"),
    "Alpine": ("linux", "x86_64", "#1-Alpine SMP PREEMPT_DYNAMIC 2025-05-29 12:10:52"),
    "macOS 15": ("darwin", "arm64", "Darwin Kernel Version 24.5.0: Tue Apr 22 19:54:49 PDT 2025"),
    "macOS 15 on Intel": ("darwin", "x86_64", "Darwin Kernel Version 24.5.0: Tue Apr 22 19:53:26 PDT 2025"),
    "macOS 13": ("darwin", "arm64", "Darwin Kernel Version 22.6.0: Wed Jul  5 22:22:05 PDT 2023"),
    "macOS 12": ("darwin", "arm64", "Darwin Kernel Version 21.6.0: Mon Aug 22 20:19:52 PDT 2022"),
    "Windows": ("win32", "AMD64", "10.0.26100"),
    "Windows on ARM": ("win32", "ARM64", "10.0.26100"),
}
PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]


def left_out(system, python):
    names = ("sys_platform", "platform_machine", "platform_version", "python_version")
    environment = dict(zip(names, (*SYSTEMS[system], python), strict=True))
    requirements = map(Requirement, PROJECT["dependencies"])
    return [wanted.name for wanted in requirements if wanted.marker and not wanted.marker.evaluate(environment)]


@pytest.mark.parametrize(
    ("system", "with_onnxruntime", "with_monty"),
    [
        ("Debian", PYTHONS[:4], True),
        ("Ubuntu on ARM", PYTHONS[:4], True),
        ("Alpine", [], True),
        ("macOS 15", PYTHONS[:4], True),
        ("macOS 15 on Intel", PYTHONS[:3], True),
        ("macOS 13", PYTHONS[:3], True),
        ("macOS 12", [], True),
        ("Windows", PYTHONS[:4], True),
        ("Windows on ARM", PYTHONS[:4], False),
    ],
)
def test_a_plain_install_brings_each_package_wherever_it_has_a_wheel(system, with_onnxruntime, with_monty):
    assert [python for python in PYTHONS if "onnxruntime" not in left_out(system, python)] == with_onnxruntime
    assert {"pydantic-monty" not in left_out(system, python) for python in PYTHONS} == {with_monty}


@pytest.mark.parametrize("package", [ONNXRUNTIME, MONTY], ids=lambda package: package.name)
def test_the_extra_that_a_notice_names_asks_for_the_same_versions_everywhere(package):
    (usual,) = [wanted for wanted in map(Requirement, PROJECT["dependencies"]) if wanted.name == package.name]
    (forced,) = map(Requirement, PROJECT["optional-dependencies"][package.extra])
    assert (forced.name, forced.specifier, forced.marker) == (usual.name, usual.specifier, None)

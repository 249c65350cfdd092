"""The guard that fails a test during which the product blocks an event loop."""

import re
import subprocess
import sys

from tests.support.home import ROOT
from tests.support.platforms import posix_only

SAMPLES = """
import asyncio
import time

from contextengine.core.files import write_private


async def test_on_the_loop(tmp_path):
    asyncio.get_running_loop().call_soon(write_private, tmp_path / "file", b"")
    await asyncio.sleep(0)


async def test_in_a_thread(tmp_path):
    await asyncio.to_thread(write_private, tmp_path / "file", b"")


async def test_by_the_test_itself():
    time.sleep(0)
"""


@posix_only("the guard is off on Windows")
def test_a_file_written_on_the_loop_fails_its_test_and_no_other(tmp_path):
    samples = tmp_path / "test_samples.py"
    samples.write_text(SAMPLES)
    options = ["-p", "tests.conftest", "-p", "no:cacheprovider", "-c", "pyproject.toml", "--basetemp", tmp_path / "run"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options, samples], cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 1, done.stdout + done.stderr
    assert re.findall(r"^(?:ERROR|FAILED) .*::(\w+)", done.stdout, re.MULTILINE) == ["test_on_the_loop"]
    assert re.search(r"blocked by:\n(.+\n)*os\.replace in .+ write_private\n", done.stdout)

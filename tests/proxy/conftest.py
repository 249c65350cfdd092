import subprocess

import pytest

from contextengine import ContextEngine


@pytest.fixture
def repository(tmp_path):
    path = tmp_path / "repository"
    path.mkdir()
    subprocess.run(["git", "init", "--quiet", str(path)], check=True)
    (path / "unsaved.txt").write_text("work")
    return path


@pytest.fixture
def engine_of(home):
    """Makes an engine in this process from the home's present config."""

    def make():
        home.save()
        return ContextEngine.from_config(home.config, data_dir=home.data)

    return make

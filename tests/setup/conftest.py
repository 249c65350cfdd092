import logging

import pytest

from tests.setup.desk import MOVERS, Desk


@pytest.fixture
def desk(tmp_path, monkeypatch):
    desk = Desk(tmp_path)
    for name in MOVERS:
        monkeypatch.delenv(name, raising=False)
    for name, value in desk.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(desk.project)
    # A command points the log at a stream that ends with it.
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    return desk

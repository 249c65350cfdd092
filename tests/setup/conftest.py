import logging

import pytest

from tests.setup.user import MOVERS, User


@pytest.fixture
def user(tmp_path, monkeypatch):
    user = User(tmp_path)
    for name in MOVERS:
        monkeypatch.delenv(name, raising=False)
    for name, value in user.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(user.project)
    # A command points the log at a stream that ends with it.
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    return user

import pytest

from tests.llm.support import Model, add_servers
from tests.support.provider import Provider


@pytest.fixture
def provider(monkeypatch, home):
    with Provider() as provider:
        provider.use(monkeypatch)
        home.environment.update(provider.environment)
        yield provider


@pytest.fixture
def model(provider, home):
    add_servers(home)
    return Model(provider)

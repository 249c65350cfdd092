import pytest

from tests.support.provider import Provider


@pytest.fixture
def provider(monkeypatch, home):
    with Provider() as provider:
        provider.use(monkeypatch)
        home.environment.update(provider.environment)
        yield provider

import pytest

from tests.planning.support import Shops


@pytest.fixture
def shops(home, count_tokens):
    return Shops(home)

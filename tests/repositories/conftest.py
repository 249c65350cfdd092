import pytest

from contextengine import BudgetGuard
from contextengine.config.loading import load_config
from tests.repositories.samples import SHOP, write


@pytest.fixture
def new_guard(home, count_tokens):
    home.save()
    return lambda **options: BudgetGuard(config=load_config(home.config, data_dir=home.data), **options)


@pytest.fixture
def guard(new_guard):
    return new_guard()


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def shop(repo):
    return write(repo, SHOP)

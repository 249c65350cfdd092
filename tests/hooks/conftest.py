import pytest

from tests.hooks.support import Conversation


@pytest.fixture
def project(tmp_path):
    (tmp_path / "shop" / ".git").mkdir(parents=True)
    return (tmp_path / "shop").resolve()


@pytest.fixture
def entity(project):
    return f"project:{project}"


@pytest.fixture
def talk(home, project):
    home.save()
    return Conversation(home, project)

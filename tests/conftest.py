import asyncio
import gc
import logging
import os
import re
from pathlib import Path

import pytest
from hypothesis import settings

from contextengine.config.environment import variable_of
from contextengine.config.settings import Settings
from contextengine.models.embedder import Embedder
from contextengine.models.tokens import Tiktoken, vocabulary_folder
from contextengine.store.database import Database
from tests.support import blocking
from tests.support.embedding import first_model_shared
from tests.support.home import ERAS, Home
from tests.support.postgres import new_database

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

# No test can reach a paid model, or the developer's own data, by accident.
for name in [*map(variable_of, Settings.model_fields), *filter(re.compile("ANTHROPIC_|OPENAI_").match, os.environ)]:
    os.environ.pop(name, None)
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# A proxy that runs in a scratch home finds the vocabulary too.
os.environ["TIKTOKEN_CACHE_DIR"] = str(vocabulary_folder())


def pytest_collection_finish():
    """The collector need not walk every imported module again and again."""
    gc.freeze()
    gc.set_threshold(20_000)  # as the command sets it


def pytest_generate_tests(metafunc):
    """A test marked `both_stores` runs with its `home` on SQLite and on PostgreSQL."""
    marked = metafunc.definition.get_closest_marker
    if "store" in metafunc.fixturenames and marked("both_stores") and not marked("sqlite_only"):
        metafunc.parametrize("store", ["sqlite", "postgresql"])


@pytest.fixture
def store():
    return os.environ.get("TEST_STORE", "sqlite")


@pytest.fixture(scope="session")
def postgres_template():
    async def migrate():
        async with Database(Path(), url):
            pass

    with new_database() as url:
        asyncio.run(migrate())
        yield url


@pytest.fixture
def postgres(postgres_template):
    """The URL of a database with the schema and no rows."""
    with new_database(like=postgres_template) as url:
        yield url


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    """A data folder that has the schema and no rows: migrating costs more than most tests do."""

    async def migrate():
        async with Database(folder):
            pass

    folder = tmp_path_factory.mktemp("template") / "data"
    asyncio.run(migrate())
    return folder


@pytest.fixture
def home(tmp_path, store, sqlite_template, request):
    marked = request.node.get_closest_marker
    template = None if marked("first_run") else sqlite_template
    home = Home(tmp_path, real_process=bool(marked("real_process")), template=template)
    if store == "postgresql":
        home.settings["database"] = request.getfixturevalue("postgres")
    yield home
    log = home.log.read_text(errors="replace") if home.log.exists() else ""
    print(log)
    assert "Traceback" not in log


@pytest.fixture(scope="session")
def blocking_calls():
    with blocking.watching():
        yield blocking.found


@pytest.fixture(autouse=True)
def unblocked_event_loop(blocking_calls):
    """Fails a test during which the product blocked an event loop."""
    yield
    calls = sorted(set(blocking_calls))
    blocking_calls.clear()
    if calls:
        advice = "Use `asyncio.to_thread`, or give the reason in tests/support/blocking.py."
        pytest.fail("\n".join(["The event loop was blocked by:", *calls, advice]), pytrace=False)


@pytest.fixture(autouse=True)
def default_log_levels():
    """A command that an earlier test ran in this process has set its own."""
    logging.getLogger().setLevel(logging.WARNING)
    logging.getLogger("contextengine").setLevel(logging.NOTSET)


@pytest.fixture(params=ERAS)
def era(request):
    return request.param


@pytest.fixture(scope="session")
def count_tokens():
    """Counts with the real vocabulary, which the proxy then finds on disk too."""
    try:
        return Tiktoken().count
    except OSError as error:
        pytest.skip(f"tiktoken's vocabulary cannot be had ({type(error).__name__}); set TIKTOKEN_CACHE_DIR")


@pytest.fixture(scope="session")
def embedding_model():
    """The default model's name, once it is on disk."""

    async def load():
        embedder = Embedder(Settings().embedding_model, downloads=True)
        await embedder.load()
        return embedder

    with first_model_shared():
        embedder = asyncio.run(load())
        if not embedder.ready:
            pytest.skip(embedder.problem)
        yield embedder.name

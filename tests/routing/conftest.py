from contextlib import asynccontextmanager

import pytest

from contextengine.core.context import CallContext, Connection
from contextengine.core.tools import result_text
from contextengine.sdk.engine import ContextEngine
from tests.support.home import tool

FILES = [
    tool("list_directory", "List the entries of a directory.", read_only=True, path="string"),
    tool("read_file", "Read the contents of a file.", read_only=True, required=["path"], path="string"),
    tool("write_file", "Write text to a file, replacing what it held.", path="string", content="string"),
    tool("move_file", "Move a file to another path.", source="string", destination="string"),
    tool("create_directory", "Create a directory.", path="string"),
    tool("directory_tree", "A recursive tree of a directory, as JSON.", path="string"),
]
GIT = [
    tool("git_status", "Show the working tree status."),
    tool("git_commit", "Record staged changes in the repository.", message="string"),
    tool("git_log", "Show the commit history."),
    tool("git_push", "Upload a branch to the remote."),
]
CHAT = [tool("post_message", "Send a message to a channel.", channel="string"), tool("add_reaction", "Add an emoji.")]
WEATHER = [tool("get_forecast", "The weather forecast for a city.", city="string")]


class Routes:
    """An engine with its indexes finished, and one client of it."""

    def __init__(self, engine):
        self.engine = engine
        self.reconnect()

    def reconnect(self, scope=None, **connection):
        self.context = CallContext(scope or self.engine.runtime.config.settings.scope, Connection(**connection))

    async def call(self, name, arguments=None):
        return await self.engine.call(name, arguments, self.context)

    async def ask(self, query=None, **arguments):
        """The names in `_meta`, the text, and the ranking."""
        result = await self.call("ce_route", {"query": query, **arguments})
        assert not result.get("isError"), result
        meta = result["_meta"]
        return (
            [entry["name"] for entry in meta["contextengine/tools"]],
            result_text(result),
            meta["contextengine/ranking"],
        )

    async def names(self, query=None, **arguments):
        return (await self.ask(query, **arguments))[0]

    async def text(self, query=None, **arguments):
        return (await self.ask(query, **arguments))[1]


@pytest.fixture
def start(home):
    @asynccontextmanager
    async def start(**settings):
        home.settings.update(settings)
        home.save()
        async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
            await engine.warm_up()
            yield Routes(engine)

    return start


@pytest.fixture
def four_servers(home):
    """Four everyday servers."""
    home.scripted("files", FILES, instructions="Files on this computer.")
    home.scripted("git", GIT)
    home.scripted("chat", CHAT)
    home.scripted("weather", WEATHER)


@pytest.fixture(params=["lexical", "hybrid"])
def ranking(request, home):
    if request.param == "hybrid":
        home.settings["embedding_model"] = request.getfixturevalue("embedding_model")
    return request.param

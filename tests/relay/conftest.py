"""Three proxies serve most of these tests: one on HTTP, and one on stdio for each era."""

from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from tests.relay.support import EVERYTHING, META_TOOLS, HttpClient, add, answers
from tests.support.home import ERAS, Home


def relay_home(folders):
    """Each era's server bears that era's name."""
    home = Home(folders.mktemp("relay"))
    home.settings["result_budget"] = 0
    for era in ERAS:
        add(home, era, era=era)
    add(home, "own", entry={"isolation": "connection"})
    return home


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def url(tmp_path_factory):
    home = relay_home(tmp_path_factory)
    async with home.http() as url:
        yield url
    assert "Traceback" not in home.log.read_text()


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def stdio_clients(tmp_path_factory):
    home = relay_home(tmp_path_factory)
    async with AsyncExitStack() as stack:
        options = {"capabilities": {**EVERYTHING, "tasks": {}}, "answers": answers("tests")}
        yield {era: await stack.enter_async_context(home.raw(era=era, **options)) for era in ERAS}
    assert "Traceback" not in home.log.read_text()


@pytest_asyncio.fixture(params=META_TOOLS, loop_scope="session")
async def client(request, url, stdio_clients):
    """A client of each era on each transport."""
    transport, era = request.param.split("-")
    if transport == "stdio":
        stdio_clients[era].notifications.clear()
        yield stdio_clients[era]
    else:
        async with HttpClient.connect(url, sse=transport == "sse", era=era) as client:
            yield client


@pytest.fixture(params=ERAS, ids=lambda era: f"{era}-server")
def server(request):
    return request.param

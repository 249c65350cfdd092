"""A hook reaches its proxy: over a Unix socket, or on Windows a named pipe."""

from tests.hooks.support import Conversation
from tests.support.home import tool


async def test_a_hook_gets_what_only_the_running_proxy_can_give(home):
    home.scripted("weather", [tool("forecast", "Get the weather forecast for a city.")])
    home.settings["exposure"] = "stable"
    async with home.raw(name="gemini-cli-mcp-client", cwd=home.path) as proxy:
        await proxy.call("ce_route", query="weather")
        added = await Conversation(home, home.path, client="gemini").prompt("Get the weather forecast for Oslo")

    assert "weather__forecast" in added

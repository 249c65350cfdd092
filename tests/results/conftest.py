from contextlib import asynccontextmanager

import pytest

from contextengine.sdk.engine import ContextEngine
from tests.support.home import tool

OUTPUT_SCHEMA = {"type": "object", "properties": {"items": {"type": "array"}}}


class Proxy:
    """An engine in front of a server that answers with whatever it is given."""

    def __init__(self, engine):
        self.engine = engine

    async def relay(self, result, context=None):
        result = {"content": [{"type": "text", "text": result}]} if isinstance(result, str) else result
        return await self.engine.call("big__echo", {"result": result}, context)

    async def store(self, result, context=None):
        return (await self.relay(result, context))["_meta"]["contextengine/result"]["id"]

    async def read(self, id, caller=None, **arguments):
        return await self.engine.call("ce_result", {"id": id, **arguments}, caller)

    async def pages(self, id, **arguments):
        """Every answer, following each one's way to the next."""
        answers = [await self.read(id, **arguments)]
        while following := answers[-1]["_meta"]["contextengine/result"].get("next"):
            answers.append(await self.read(**following))
        return answers


@pytest.fixture
def proxy(home, count_tokens):
    home.scripted("big", [{**tool("echo", read_only=True), "outputSchema": OUTPUT_SCHEMA}])

    @asynccontextmanager
    async def start(**settings):
        home.settings.update({"result_budget": 500, **settings})
        home.save()
        async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
            yield Proxy(engine)

    return start

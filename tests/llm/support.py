"""Three small servers, and a scripted router model to go with them."""

import json
from contextlib import asynccontextmanager

from contextengine import ContextEngine
from contextengine.core.events import ModelCalled
from contextengine.core.trace import Trace
from tests.support.home import tool

CLAUDE, GPT = "claude-haiku-4-5", "gpt-5.4-mini"


def add_servers(home):
    files = [tool("read_file", "Read a file."), tool("write_file", "Write text to disk."), tool("wipe_disk", "Shred.")]
    home.scripted("files", files, instructions="Local folders.", entry={"deny": ["wipe_*"]})
    home.scripted("weather", [tool("forecast", "The forecast for a city."), tool("alerts", "Storm warnings.")])
    home.scripted("mail", [tool("send", "Send an email."), tool("inbox", "List unread email.")])


def kind(request):
    """Which of the three questions this is, by the shape of the answer that it asks for."""
    return next(
        key for key in ("summary", "servers", "tools") if f'"{key}": ' in request.system.rpartition("Answer as")[2]
    )


def rows(text):
    return [json.loads(line) for line in text.split("\n") if line.startswith("[")]


def names(text):
    return [row[0] for row in rows(text)]


class Model:
    """Each attribute is the answer to one kind of question."""

    def __init__(self, provider):
        self.summary = self._outline
        self.servers = {"servers": ["weather"], "queries": ["write text to disk"]}
        self.tools = {"tools": ["weather__forecast", "files__write_file"]}
        self._provider = provider
        provider.default = self._answer

    def asked(self, *kinds):
        return [request for request in self._provider.requests if kind(request) in (kinds or ("servers", "tools"))]

    def _answer(self, request):
        answer = getattr(self, kind(request))
        return answer(request) if callable(answer) else answer

    def _outline(self, request):
        server = json.loads(request.user.partition("\n")[0])["server"]
        return {"summary": f"All about {server}.", "categories": {f"{server} things": names(request.user)}}


class Running:
    def __init__(self, engine):
        self.engine = engine
        self.traces, self.charges = [], []
        engine.events.subscribe(Trace, self.traces.append)
        engine.events.subscribe(ModelCalled, self.charges.append)

    async def route(self, query="Keep tomorrow's forecast for later", context=None, **arguments):
        return await self.engine.call("ce_route", {"query": query, **arguments}, context)

    def spans(self, start):
        """Of the latest route."""
        latest = [trace for trace in self.traces if trace.kind == "route"][-1]
        return [span for span in latest.spans if span.name.startswith(start)]

    @property
    def fallback(self):
        return self.spans("choose")[0].attributes.get("fallback")


@asynccontextmanager
async def running(home, *, warm=True, client=None, **settings):
    home.settings.update({"router_model": CLAUDE, "router_timeout": 60, **settings})
    home.save()
    engine = ContextEngine.from_config(home.config, data_dir=home.data)
    if client:
        engine = ContextEngine(config=engine.runtime.config, llm_client=client)
    watched = Running(engine)
    async with engine:
        if warm:
            await engine.warm_up()
        yield watched


def ranking(result):
    return result["_meta"]["contextengine/ranking"]

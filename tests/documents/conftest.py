import threading
from contextlib import asynccontextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from contextengine.core.scope import Scope
from contextengine.sdk.engine import ContextEngine
from tests.documents.reader import Answer


class Reader:
    def __init__(self, engine):
        self.engine = engine

    def context(self, role=None, workspace="default"):
        return replace(self.engine.runtime.context(), scope=Scope(workspace, role))

    async def search(self, query, *, role=None, workspace="default", **arguments):
        return Answer(await self.engine.call("ce_search", {"query": query, **arguments}, self.context(role, workspace)))


@pytest.fixture
def library(home, count_tokens):
    """An engine on these corpora, indexed unless told otherwise."""

    @asynccontextmanager
    async def start(corpora, *, index=True, **settings):
        home.settings.update(corpora=corpora, **settings)
        home.save()
        async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
            engine.reports = await engine.library.index() if index else None
            yield Reader(engine)

    return start


class Site(ThreadingHTTPServer):
    """`pages` holds for each path its HTML, or its status, headers and body, or a function that gives either."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages, self.requests, self.released = {}, [], threading.Event()

    def handle_error(self, *_):
        """A client that gives up is what several tests are about."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        page = self.server.pages.get(self.path, (404, {}, b""))
        page = page() if callable(page) else page
        status, headers, body = (200, {"Content-Type": "text/html"}, page.encode()) if isinstance(page, str) else page
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def sites():
    started = []

    def start():
        started.append(site := Site())
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        return site

    yield start
    for site in started:
        site.released.set()
        site.shutdown()
        site.server_close()

"""A scripted model on loopback, and what its requests would cost."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile

NEW_TEXT, CACHED_TEXT = 1.25, 0.1
"""Prices, as multiples of a plain input token's."""


class Model:
    """Runs a script: a generator that is given the first Window, yields Calls, and is sent the Window after each."""

    def __init__(self, wire, script):
        self.windows = []
        self.finished = False
        self.outcome = None
        """What the script returned."""
        self._wire = wire
        self._script = script
        self._running = None
        self._failure = None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        if self._failure:
            raise self._failure

    def answer(self, body):
        try:
            self.windows.append(window := self._wire.read(body))
            if self._running is None:
                self._running = self._script(window)
                answer = next(self._running)
            else:
                answer = self._running.send(window)
        except StopIteration as end:
            self.finished, self.outcome, answer = True, self.outcome or end.value, "Done."
        except Exception as failure:  # noqa: BLE001 - raised again in the thread that runs the client
            self._failure, answer = failure, "Failed."
        return self._wire.write(answer, len(self.windows))

    def bill(self, count):
        """Input tokens at cache prices. What repeats the start of the request before it is read from the cache."""
        total, before = 0.0, []
        sizes = {part: count(part) for part in {part for window in self.windows for part in window.parts}}
        for window in self.windows:
            repeated = takewhile(lambda pair: pair[0] == pair[1], zip(window.parts, before, strict=False))
            cached = sum(sizes[part] for part, _ in repeated)
            total += CACHED_TEXT * cached + NEW_TEXT * (sum(sizes[part] for part in window.parts) - cached)
            before = window.parts
        return total


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        if "count_tokens" in self.path or "countTokens" in self.path:
            tokens = len(sent) // 4
            kind, payload = "application/json", json.dumps({"input_tokens": tokens, "totalTokens": tokens})
        else:
            kind, payload = "text/event-stream", self.server.model.answer(json.loads(sent))
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(payload.encode())

    def log_message(self, *_):
        pass

"""Traces made to order, a recorder without an engine, and the commands without a process each."""

import json
import logging
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from secrets import token_hex

from typer.testing import CliRunner

from contextengine.cli.app import app
from contextengine.config.loading import load_config
from contextengine.core.events import Events
from contextengine.core.scope import Scope
from contextengine.core.trace import Span, Trace
from contextengine.runtime.reports import Reports, open_reports
from contextengine.telemetry.recorder import Recorder

MARKUP = '</bdi><img src=x onerror="window.ran=1"><script>window.ran=1</script>'
ESCAPES = "\x1b[2J\x1b]0;title\x07[bold]x[/bold]\nforged row"


def made(kind, name, *, ago=0, seconds=0.01, error=None, scope=None, on="one", tokens=None, offers=(), **attributes):
    root = Span(name, attributes, started=time.time() - ago, seconds=seconds, error=error)
    card = {"kind": "tool", "action": "keep", "form": "full", "tokens": 10, "score": 1.0, "reason": "fits"}
    decisions = [{"block": tool, **card} for tool in offers]
    return Trace(kind, name, scope or Scope(), "tests", on, token_hex(16), [root], decisions, tokens or {})


@dataclass
class Recording:
    recorder: Recorder
    events: Events
    reports: Reports

    async def add(self, *events):
        for event in events:
            self.events.publish(event)
        await self.recorder.flush()

    async def names(self, scope=None):
        return [trace["name"] for trace in await self.recorder.store.latest(scope or Scope(), 10_000)]


@asynccontextmanager
async def recording(home, sinks=(), **settings):
    home.settings.update(settings)
    home.save()
    config, events = load_config(home.config, data_dir=home.data), Events()
    async with open_reports(config) as reports:
        recorder = Recorder(config, reports.database, events, sinks)
        recorder.start()
        try:
            yield Recording(recorder, events, reports)
        finally:
            await recorder.close()


def command(home, *words):
    """What the command prints. An error that it would report is raised."""
    root, own = logging.getLogger(), logging.getLogger("contextengine")
    before = root.handlers[:], root.level, own.level
    try:
        done = CliRunner().invoke(app, home.command(*map(str, words))[3:], catch_exceptions=False)
    finally:
        root.handlers[:] = before[0]
        root.setLevel(before[1])
        own.setLevel(before[2])
    assert done.exit_code == 0, done.output
    return done.stdout


def listed(home, *words):
    return json.loads(command(home, "traces", "--json", *words))


def summary(home, *words):
    return json.loads(command(home, "dashboard", "--format", "json", *words))

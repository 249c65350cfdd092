"""Shops behind an engine, and their journal."""

import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from contextengine.core.context import CallContext
from contextengine.core.scope import Scope
from contextengine.sdk.engine import ContextEngine


class Shops:
    def __init__(self, home):
        self.home = home
        self.file = home.path / "journal"
        self.file.touch()
        self.gate = home.path / "gate"
        self.add("a", ask=["pay"], deny=["drop"])

    def add(self, name, **entry):
        arguments = ["-S", str(Path(__file__).with_name("shop.py")), name, str(self.file)]
        self.home.servers[name] = {"command": sys.executable, "args": arguments, **entry}

    @asynccontextmanager
    async def engine(self, **settings):
        self.home.settings.update(settings)
        self.home.save()
        async with ContextEngine.from_config(self.home.config, data_dir=self.home.data) as engine:
            yield engine

    @property
    def journal(self):
        return [json.loads(line) for line in self.file.read_text().splitlines()]

    @property
    def called(self):
        return [f"{entry['server']}__{entry['tool']}" for entry in self.journal if "tool" in entry]

    def arguments(self, tool):
        return [entry["arguments"] for entry in self.journal if entry.get("tool") == tool]


def step(id, tool="a__get", /, **arguments):
    """Keywords that start with `_` are the step's own fields."""
    own = {key[1:]: arguments.pop(key) for key in list(arguments) if key.startswith("_")}
    return {"id": id, "tool": tool, "arguments": arguments, **own}


def as_role(role):
    return CallContext(Scope(role=role))


def statuses(result):
    return {entry["id"]: entry["status"] for entry in result["_meta"]["contextengine/steps"]}

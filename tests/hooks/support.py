"""Runs `contextengine hook` as a client does."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager

from contextengine import ContextEngine

PATIENT = {"CONTEXTENGINE_HOOK_SECONDS": "50"}
"""On a busy machine the real deadline would decide a test."""


class Conversation:
    """One conversation of a client, in a project's folder."""

    def __init__(self, home, folder, id="one", client="claude-code", flags=(), variables=PATIENT):
        self.home, self.folder, self.id, self.client, self.flags = home, folder, id, client, flags
        self.variables = variables

    async def start(self, source="startup"):
        return await self._added("session-start", source=source)

    async def prompt(self, text):
        return await self._added("prompt", prompt=text)

    async def run(self, event, sent):
        command = self.home.command("hook", event, "--client", self.client, *self.flags, save=False)
        environment = {**self.home.environment, "HOME": str(self.home.path), **self.variables}
        done = await asyncio.to_thread(
            subprocess.run, command, input=sent, env=environment, cwd=self.folder, capture_output=True, timeout=60
        )
        assert (done.returncode, b"Traceback" in done.stderr) == (0, False), done.stderr
        return done

    async def _added(self, event, **fields):
        done = await self.run(event, json.dumps({"session_id": self.id, "cwd": str(self.folder), **fields}).encode())
        assert not done.stderr, done.stderr
        return json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"] if done.stdout else ""


@asynccontextmanager
async def memory_of(home):
    home.save()
    async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
        yield engine.memory
        await engine.memory.settle()


def routine_notes(count):
    """Notes on other subjects than any test asks about."""
    people = ["Ana", "Ben", "Chloe", "Dev", "Emi", "Farid"]
    things = ["invoice layout", "logo colour", "team lunch", "holiday rota", "office chairs", "survey wording"]
    verbs = ["reviewed", "postponed", "approved", "questioned", "redrafted"]
    return [
        f"{people[n % 6]} {verbs[n % 5]} the {things[n // 6 % 6]} in meeting {n}." for n in range(count)
    ]  # fmt: skip

"""What the hooks that `init` installs put into a real client's first request."""

import asyncio
import re

from contextengine import ContextEngine
from tests.clients.agents import Step
from tests.clients.support import many_tools, only, ran
from tests.hooks.support import routine_notes
from tests.support.home import tool


def remember(user, records):
    async def write():
        async with ContextEngine.from_config(user.config, data_dir=user.path / "data") as engine:
            await engine.memory.import_({"records": records})

    asyncio.run(write())


def test_the_first_request_has_the_pin_and_the_prompts_note_and_nothing_from_another_project(rig):
    here, other = f"project:{rig.user.project}", f"project:{rig.user.path / 'other'}"
    rig.configure({"any": rig.server("any", [tool("act")])})
    rig.init()
    records = [
        {"entity": here, "text": "Always use pnpm.", "pinned": True},
        {"entity": here, "text": "The staging database is reset every Sunday night."},
        {"entity": other, "text": "Always use yarn berry.", "pinned": True},
        {"entity": other, "text": "The staging database is in Oslo."},
        *({"entity": here, "text": note} for note in routine_notes(300)),
    ]
    remember(rig.user, records)
    first = rig.run(lambda agent: agent.work([]), prompt="Why is the staging database empty?").windows[0].text

    assert (first.count("Always use pnpm."), first.count("every Sunday night")) == (1, 1)
    assert not re.search(r"yarn berry|Oslo|in meeting \d", first)


@only("gemini")
def test_gemini_makes_its_first_call_with_no_route(rig):
    forecast = tool("forecast", "Get the weather forecast for a city.")
    rig.configure({"maps": rig.server("maps", many_tools("maps", 60)), "sky": rig.server("sky", [forecast])})
    rig.init()
    model = rig.run(lambda agent: agent.work([Step("sky", "forecast")]), prompt="Get the weather forecast for Oslo")

    assert (ran(model.outcome), len(model.windows)) == ([True], 2)

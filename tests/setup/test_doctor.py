"""`doctor`."""

import json
import sys

from contextengine.core.payloads import compact
from tests.setup.user import TOOLS


def configure(user, **servers):
    user.write("own/config.json", {**user.read("own/config.json"), "mcpServers": servers})


def test_a_healthy_server_gets_its_start_time_tools_and_cost(user, count_tokens):
    configure(user, good=user.server(deny=["erase"]), off={"disabled": True})
    ran = user.run("doctor", "--json")
    good, off = json.loads(ran.text)["servers"]
    tokens = sum(count_tokens(compact({**tool, "name": f"good__{tool['name']}"})) for tool in TOOLS[:2])
    assert (ran.code, good["status"], good["tools"], good["tokens"]) == (0, "ready", 2, tokens)
    assert (good["start_seconds"] > 0, off["status"]) == (True, "disabled")


def test_each_problem_gets_its_remedy_and_fails_the_command(user):
    configure(
        user,
        missing={"command": "no-such-program"},
        dies={
            "command": sys.executable,
            "args": ["-Sc", "exit('bad key plain-secret')"],
            "env": {"KEY": "plain-secret"},
        },
        silent={"command": sys.executable, "args": ["-Sc", "import time; time.sleep(60)"], "start_timeout": 0.2},
        unset={"command": "${NOT_SET_ANYWHERE}"},
        slip=user.server(deny=["erace"]),
    )
    ran = user.run("doctor")
    heading, *rows = ran.text.splitlines()
    assert (ran.code, heading.split()) == (1, ["Server", "State", "Start", "Tools", "Tokens", "Remedy"])
    remedies = {
        "missing": "a full path",
        "dies": "in a terminal",
        "silent": 'Raise "start_timeout"',
        "unset": "its entry",
        "slip": "Correct the name",
    }
    for name, remedy in remedies.items():
        assert remedy in next(row for row in rows if row.startswith(name))
    assert "NOT_SET_ANYWHERE is not set" in ran.text
    assert "plain-secret" not in ran.text


def test_a_withheld_tool_is_a_problem_with_approve_as_its_remedy(user):
    configure(user, mail=user.server(on_change="block"))
    assert user.run("doctor").code == 0
    user.server(tools=[*TOOLS[:2], {**TOOLS[2], "description": "Something else."}])
    ran = user.run("doctor", "--json")
    (mail,) = json.loads(ran.text)["servers"]
    assert (ran.code, mail["tools"], mail["problems"]) == (1, 2, ["erase has changed and is withheld."])
    assert "contextengine approve mail" in mail["remedy"]

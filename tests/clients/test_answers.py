"""The same answers as with no proxy: whole results for programs, long calls, and each server's own variables."""

import json
import sys

from tests.clients.agents import Step
from tests.clients.support import only, ran
from tests.support.home import tool

COUNT = """
const lines = Array.from({length: 9000}, (_, n) => `GET /orders/${n} status=${n % 9 ? 200 : 500}`);
const result = {content: [{type: "text", text: lines.join("\\n")}], structuredContent: {lines}};
const log = await tools.TOOL({result});
text(`counted ${log.content[0].text.split("status=500").length - 1} of ${log.structuredContent.lines.length}`);
"""


@only("codex")
def test_a_program_gets_the_whole_result_and_its_schema_whatever_the_budget(rig):
    schema = {"type": "object", "properties": {"lines": {"type": "array", "items": {"type": "string"}}}}
    rig.configure({"logs": rig.server("logs", [{**tool("tail"), "outputSchema": schema}])})
    rig.user.write("own/config.json", {"contextengine": {"embedding_model": None, "result_budget": 500}})
    rig.init()

    def script(agent):
        yield from agent.load([Step("logs", "tail")])
        [(name, description)] = agent.descriptions.items()
        return description, (yield from agent.run(COUNT.replace("TOOL", name)))

    description, printed = rig.run(script).outcome
    assert "lines?: Array<string>" in description
    assert "counted 1000 of 9000" in printed


@only("codex")
def test_a_call_of_over_a_minute_still_works(rig):
    rig.configure({"build": rig.server("build", [tool("make")])})
    rig.init()
    assert ran(rig.work(Step("build", "make", {"sleep": 63}))) == [True]


@only("codex")
def test_the_first_request_has_the_tools_of_a_server_that_was_not_waited_for(rig):
    rig.configure({"quick": rig.server("quick", [tool("act")], required=False)})
    rig.init()
    assert "Tools of quick," in rig.run(lambda agent: agent.work([])).windows[0].text


def test_a_server_has_the_variables_that_it_had_and_no_other_servers(rig):
    secrets = {"GITHUB_TOKEN": "for-github", "SLACK_TOKEN": "for-slack", "OPENAI_API_KEY": "mine", "REGION": "north"}
    rig.environment |= secrets

    def recording(name, *wanted):
        server, file = rig.server(name, [tool("act")]), rig.user.path / f"{name}.env"
        record = f"import json, os, sys; json.dump(dict(os.environ), open({str(file)!r}, 'w'))"
        start = f"{record}; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
        asked = {"env_vars": [*wanted]} if rig.name == "codex" else {"env": {key: f"${{{key}}}" for key in wanted}}
        return {"command": sys.executable, "args": ["-c", start, *server["args"]], **asked}

    def variables():
        assert ran(rig.work(Step("github", "act"), Step("slack", "act"))) == [True, True]
        had = [json.loads((rig.user.path / f"{name}.env").read_text()) for name in ("github", "slack")]
        return [{key: its[key] for key in secrets if key in its} for its in had]

    rig.configure({"github": recording("github", "GITHUB_TOKEN", "REGION"), "slack": recording("slack", "SLACK_TOKEN")})
    direct = variables()
    rig.init()
    assert variables() == direct
    assert ("GITHUB_TOKEN" in direct[1]) == (rig.name == "claude-code")

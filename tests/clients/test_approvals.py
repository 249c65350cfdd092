"""With nobody there to ask, a client runs after `init` exactly the calls that it ran before."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from tests.clients.agents import CALL, Step
from tests.clients.support import answering, many_tools, only, ran
from tests.support.home import tool

LONG = "show_the_status_of_every_submodule_and_worktree"
GIT = [tool("git_status"), tool("git_reset"), tool(LONG)]
STEPS = [Step("git", "git_status"), Step("git", "git_reset"), Step("git", LONG), Step("db", "drop")]
CLAUDE, GEMINI_POLICY = ".claude/settings.json", ".gemini/policies/mine.toml"


def servers(rig, **git):
    return {"git": rig.server("git", GIT, **git), "db": rig.server("db", [tool("drop")])}


def allowing(*rules, **more):
    return {"permissions": {"allow": [*rules], **more}}


def policy(tool, decision="allow", priority=100, server="git"):
    return f'[[rule]]\nmcpName = "{server}"\ntoolName = "{tool}"\ndecision = "{decision}"\npriority = {priority}\n'


def through_ce_call(rig, name, arguments=None, **options):
    def script(agent):
        yield from agent.load([CALL])
        door = CALL.find(agent.tools)
        return (
            (yield from agent.call(door, {"name": name, "arguments": arguments or {}}))
            if door
            else "It has no ce_call."
        )

    return rig.run(script, **options).outcome


@pytest.mark.parametrize(
    ("rig", "git", "settings", "files", "runs"),
    [
        ("claude-code", {}, allowing("mcp__git__git_status", "mcp__*"), {}, [True, False, False, False]),
        ("claude-code", {}, allowing("mcp__git", defaultMode="dontAsk"), {}, [True, True, True, False]),
        ("claude-code", {}, allowing("mcp__git__*", ask=["mcp__git__git_reset"]), {}, [True, False, True, False]),
        (
            "claude-code",
            {},
            {},
            {"work/.claude/settings.local.json": allowing("mcp__git__git_*"), f"work/{CLAUDE}": allowing("mcp__db")},
            [True, True, False, False],
        ),
        (
            "codex",
            {"default_tools_approval_mode": "approve", "tools": {"git_reset": {"approval_mode": "auto"}}},
            {},
            {},
            [True, False, True, False],
        ),
        ("gemini", {"trust": True}, {"policyPaths": ["~/rules"]}, {}, [True, True, True, False]),
        (
            "gemini",
            {},
            {"tools": {"allowed": ["mcp_git_git_status", "drop"]}},
            {GEMINI_POLICY: policy(LONG)},
            [True, False, True, False],
        ),
    ],
    indirect=["rig"],
)
def test_allow_rules_allow_exactly_as_much_as_before(rig, git, settings, files, runs):
    rig.configure(servers(rig, **git), **settings)
    for name, content in files.items():
        rig.user.write(name, content)
    assert ran(rig.work(*STEPS, approve=False)) == runs
    rig.init()
    assert len(rig.user.servers(rig.name)) == 1
    assert ran(rig.work(*STEPS, approve=False)) == runs


@only("claude-code")
def test_a_trusted_projects_shared_rules_are_carried_beside_its_file(rig):
    rig.configure(servers(rig))
    trust = {"projects": {str(rig.user.project): {"hasTrustDialogAccepted": True}}}
    rig.user.write(rig.name, {**rig.user.read(rig.name), **trust})
    shared = rig.user.write(f"work/{CLAUDE}", allowing("mcp__db__drop"))
    before = shared.read_bytes()
    rig.init()

    assert ran(rig.work(*STEPS, approve=False)) == [False, False, False, True]
    rig.init("--undo")
    assert ([*shared.parent.iterdir()], shared.read_bytes()) == ([shared], before)


@only("claude-code")
def test_a_job_with_nobody_to_ask_can_read_on_in_a_shortened_result(rig):
    rig.configure(servers(rig), **allowing("mcp__git__git_status"))
    rig.init()
    listing = "\n".join(f"modified: src/module_{number}.py" for number in range(2000))

    def script(agent):
        [preview] = yield from agent.work([Step("git", "git_status", answering(listing))])
        id = preview.partition('with id "')[2].partition('"')[0]
        return (yield from agent.work([Step("", "ce_result", {"id": id, "select": "lines:1235-1235"})]))

    assert "module_1234.py" in rig.run(script, approve=False).outcome[0]


@only("gemini")
@pytest.mark.parametrize("trusted", ["maps", "db"])
def test_trust_holds_for_one_server_alone_where_most_tools_are_behind_ce_call(rig, trusted):
    tools = {"maps": many_tools("maps", 130), "db": [tool("drop")]}
    rig.configure({name: rig.server(name, its, trust=name == trusted) for name, its in tools.items()})
    rig.init()
    steps = [Step("maps", "maps_task_7", need="maps_task_7"), Step("db", "drop")]
    model = rig.run(lambda agent: agent.work(steps), approve=False)

    assert ran(model.outcome) == [trusted == "maps", trusted == "db"]
    assert not [name for name in model.windows[0].tools if "maps_task" in name]
    allowed, other = ("maps__maps_task_7", "db__drop") if trusted == "maps" else ("db__drop", "maps__maps_task_7")
    assert ran([through_ce_call(rig, other, {"name": allowed}, approve=False)]) == [False]


@only("claude-code")
def test_a_tool_that_needs_its_user_never_runs_unasked(rig):
    pay = {**tool("pay"), "_meta": {"anthropic/requiresUserInteraction": True}}
    shop = rig.server("shop", [tool("browse"), pay, tool("refund")])
    rig.configure({"shop": shop}, permissions={"ask": ["mcp__shop__refund"], "defaultMode": "auto"})
    steps = [Step("shop", name) for name in ("browse", "pay", "refund")]
    assert ran(rig.work(*steps)) == [True, False, False]
    rig.init()

    assert [*rig.user.servers(rig.name)] == ["ce"]
    assert ran(rig.work(*steps)) == [True, False, False]
    assert "needs the user's approval" in through_ce_call(rig, "shop__pay")


def test_an_apps_own_tool_is_never_offered(rig):
    hidden = {**tool("redraw_canvas"), "_meta": {"ui": {"visibility": ["app"]}}}
    rig.configure({"chart": rig.server("chart", [tool("plot"), hidden])})
    rig.init()
    model = rig.run(lambda agent: agent.work([Step("chart", "plot"), Step("chart", "redraw_canvas", need="redraw")]))

    assert ran(model.outcome) == [True, False]
    assert "chart__redraw_canvas" not in model.windows[-1].text


@pytest.fixture
def system_folder():
    if os.geteuid():
        pytest.skip("Gemini CLI reads system settings only from a folder that root alone can write to")
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        yield Path(folder)


@only("gemini")
@pytest.mark.parametrize("where", ["policyPaths", "adminPolicyPaths", "system settings", "system defaults"])
def test_a_deny_rule_holds_wherever_gemini_reads_it_from(rig, where, request):
    rules = rig.user.write("rules/git.toml", policy("git_reset", "deny"))
    rig.configure(servers(rig), **({where: [str(rules.parent)]} if where.endswith("Paths") else {}))
    if where.startswith("system"):
        system = request.getfixturevalue("system_folder")
        file = system / ("settings.json" if where == "system settings" else "system-defaults.json")
        file.write_text(json.dumps({"tools": {"exclude": ["mcp_git_git_reset"]}}))
        rig.environment["GEMINI_CLI_SYSTEM_SETTINGS_PATH"] = str(system / "settings.json")
    assert ran(rig.work(*STEPS[:2])) == [True, False]
    rig.init()

    assert len(rig.user.servers(rig.name)) == 1
    assert ran(rig.work(*STEPS[:2])) == [True, False]

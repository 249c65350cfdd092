"""What `init` carries over, and what it leaves in the client."""

import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from contextengine.config.loading import load_config
from tests.support.home import tool

CLAUDE = ".claude/settings.json"


def hook(event, matcher):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": "guard"}]}]}}


def policy(decision, extra=""):
    return f'[[rule]]\nmcpName = "db"\ntoolName = "erase"\ndecision = "{decision}"\npriority = 1\n{extra}'


def give(desk, client, servers):
    desk.write(client, {"servers" if client == "vscode" else "mcpServers": servers})


@pytest.mark.parametrize(
    ("client", "file", "content", "carried"),
    [
        (
            "claude-code",
            CLAUDE,
            {
                "permissions": {
                    "deny": ["Bash(rm:*)", "mcp__db__erase", "mcp__db2__read", "mcp__*__drop*", "mcp__db__a_b"],
                    "ask": ["mcp__db__wr*"],
                },
                "hooks": {**hook("PreToolUse", "Bash|Edit")["hooks"], **hook("PostToolUse", "*")["hooks"]},
            },
            {"deny": ["a.b", "a_b", "drop*", "erase"], "ask": ["wr*"]},
        ),
        ("cursor", ".cursor/cli-config.json", {"permissions": {"deny": ["Mcp(db:erase)"]}}, {"deny": ["erase"]}),
        ("gemini", ".gemini/policies/mine.toml", policy("ask_user"), {"ask": ["erase"]}),
        (
            "gemini",
            ".gemini/policies/mine.toml",
            '[[rule]]\ntoolName = ["erase", "shell"]\ndecision = "deny"',
            {"deny": ["erase"]},
        ),
        ("vscode", "settings.json", {"chat.tools.eligibleForAutoApproval": {"db/write": False}}, {"ask": ["write"]}),
    ],
)
def test_the_clients_rules_are_carried_over(desk, client, file, content, carried):
    entry = desk.server(tools=[tool("erase"), tool("write"), tool("a.b")])
    give(desk, client, {"db": entry})
    desk.write(str(desk.file(client).with_name(file)) if client == "vscode" else file, content)
    desk.move(client)
    assert desk.imported == {"db": {**entry, **carried, "clients": [client]}}


@pytest.mark.parametrize(
    ("client", "file", "content", "reason"),
    [
        ("claude-code", CLAUDE, hook("PreToolUse", "mcp__db__erase"), "a PreToolUse hook"),
        ("claude-code", CLAUDE, hook("PostToolUse", "mcp__.*__write"), "a PostToolUse hook"),
        ("claude-code", CLAUDE, hook("PreToolUse", "*"), "a PreToolUse hook"),
        ("claude-code", CLAUDE, {"permissions": {"deny": ["mcp__db"]}}, "denied as a whole"),
        ("claude-code", CLAUDE, {"permissions": {"deny": ["mcp__db__write(a:1)"]}}, "more than a tool's name"),
        ("claude-code", CLAUDE, {"permissions": {"ask": ["mcp__db"], "defaultMode": "bypassPermissions"}}, "unasked"),
        ("claude-code", CLAUDE, '{"permissions": ', "rules cannot be read"),
        ("claude-code", f"work/{CLAUDE}", {"permissions": {"deny": ["mcp__db__erase"]}}, "in one project only"),
        ("claude-code", "work/.mcp.json", {"mcpServers": {"db": {"command": "x"}}}, "overrides another"),
        ("claude-code", ".claude/agents/dba.md", "---\ntools: mcp__db__read\n---\n", "names its tools"),
        ("cursor", ".cursor/hooks.json", {"hooks": {"beforeMCPExecution": [{"command": "guard"}]}}, "hook in"),
        ("windsurf", ".codeium/windsurf/hooks.json", {"hooks": {"pre_mcp_tool_use": [{"command": "g"}]}}, "hook in"),
        ("gemini", ".gemini/policies/mine.toml", policy("deny", 'argsPattern = "x"'), "more than a tool's name"),
        ("gemini", ".gemini/mcp-server-enablement.json", {"db": {"enabled": False}}, "turned off"),
    ],
)
def test_a_server_stays_when_its_rules_or_hooks_cannot_follow(desk, client, file, content, reason):
    give(desk, client, {"db": desk.server()})
    desk.write(file, content)
    assert reason in desk.move(client)
    assert (desk.servers(client)["db"], desk.imported) == (desk.server(), {})


class Unauthorized(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_error(401)

    do_GET = do_POST


@pytest.fixture
def locked_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Unauthorized) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/mcp"
        server.shutdown()


def test_only_a_server_that_works_through_the_proxy_leaves_its_client(desk, locked_url):
    app = {**tool("chart"), "_meta": {"ui": {"resourceUri": "ui://chart"}}}
    staying = {
        "missing": ({"command": "no-such-program"}, "was not found"),
        "unset": (desk.server(env={"A": "${NOT_SET_ANYWHERE}"}), "NOT_SET_ANYWHERE is not set"),
        "app": (desk.server("app", [app]), "an MCP App"),
        "locked": ({"url": locked_url}, "contextengine login locked"),
        "registered": ({"url": locked_url, "oauth": {"clientId": "theirs"}}, "login is tied to Claude Code"),
        "helped": ({"url": locked_url, "headersHelper": "get-token"}, "headersHelper"),
        "relative": (desk.server(cwd="tools"), "give the full path"),
    }
    entries = {name: entry for name, (entry, _) in staying.items()}
    give(desk, "claude-code", {"good": desk.server(), **entries})
    lines = desk.move("claude-code").splitlines()
    for name, (_, reason) in staying.items():
        assert reason in next(line for line in lines if line.startswith(f"{name} stays in Claude Code"))
    assert {**desk.servers("claude-code"), "ce": None} == {**entries, "ce": None}
    assert [name for name, entry in desk.imported.items() if entry["clients"]] == ["good"]


def test_a_reference_that_the_server_fills_in_itself_is_left_to_it(desk):
    entry = desk.server(env={"AUTH": "secret"})
    entry["args"].append("Authorization:${AUTH}")
    give(desk, "claude-desktop", {"remote": entry})
    desk.move("claude-desktop")
    assert load_config(desk.config).servers[0].args[-1] == "Authorization:${AUTH}"


def test_a_projects_servers_start_only_after_confirmation_and_its_file_is_never_edited(desk):
    entry = desk.server()
    entry["args"] += ["${workspaceFolder}", "--token", "plain-secret-value"]
    file = desk.write("work/.cursor/mcp.json", {"mcpServers": {"local": entry}})
    before = file.read_bytes()
    desk.move("cursor")
    asked = desk.run("init", answers="n\n").text
    assert (desk.started(), desk.imported) == (False, {})
    assert "scripted.py" in asked
    assert "plain-secret-value" not in asked

    assert "never edited" in desk.run("init", "--client", "cursor", answers="y\ny\n").text
    assert (desk.started(), file.read_bytes()) == (True, before)
    assert load_config(desk.config).servers == ()
    assert str(desk.project) in load_config(desk.config, project=desk.project).servers[0].args


def test_claude_codes_servers_for_a_project_move_within_that_project(desk):
    projects = {str(desk.path / name): {"mcpServers": {name: desk.server(name)}} for name in ("work", "other")}
    desk.write("claude-code", {"mcpServers": {"all": desk.server()}, "projects": projects})
    before = desk.read("claude-code")
    assert f"--project {desk.path / 'other'}" in desk.move("claude-code", "--project", desk.project)
    work, other = (project["mcpServers"] for project in desk.read("claude-code")["projects"].values())
    assert ([*work], [*other], desk.started("other")) == (["ce"], ["other"], False)
    assert work["ce"]["args"][-2:] == ["--project", str(desk.project)]
    assert [server.name for server in load_config(desk.config).servers] == ["all"]
    assert [server.name for server in load_config(desk.config, project=desk.project).servers] == ["all", "work"]
    desk.move("claude-code", "--undo")
    assert desk.read("claude-code") == before


def test_cursor_hands_its_open_folder_to_the_proxy(desk):
    give(desk, "cursor", {"files": desk.server(cwd="${workspaceFolder}")})
    assert "pass --project" in desk.move("cursor")
    desk.move("cursor", "--project", desk.project)
    assert desk.servers("cursor")["contextengine"]["args"][-2:] == ["--project", "${workspaceFolder}"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_users_file_that_is_checked_in_is_never_edited(desk):
    file = desk.write("cursor", {"mcpServers": {"a": desk.server()}})
    before = file.read_bytes()
    for words in (["init", "-q"], ["add", "mcp.json"]):
        subprocess.run(["git", *words], cwd=file.parent, check=True)
    ran = desk.run("init", "--client", "cursor", "--yes")
    assert (ran.code, "checked in to git" in ran.text, file.read_bytes()) == (1, True, before)


def test_nothing_moves_when_the_client_would_not_load_the_proxy(desk):
    file = desk.write("gemini", {"mcp": {"allowed": ["a"]}, "mcpServers": {"a": desk.server()}})
    before = file.read_bytes()
    assert '"mcp.allowed"' in desk.run("init", "--client", "gemini", "--yes").text
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("client", "extra", "reason"),
    [
        ("claude-desktop", {"env": {"A": "${SAMPLE_TOKEN}"}}, "would not pass to the proxy"),
        ("vscode", {"cwd": "${workspaceFolder}"}, "follows the folder that is open"),
        ("vscode", {"sandboxEnabled": True}, "in a sandbox"),
        ("cursor", {"denny": ["erase"]}, 'did you mean "deny"?'),
    ],
)
def test_a_server_that_needs_its_client_stays_there_unstarted(desk, client, extra, reason):
    give(desk, client, {"db": desk.server(**extra)})
    assert reason in desk.move(client)
    assert (desk.servers(client)["db"], desk.started()) == (desk.server(**extra), False)


def test_half_an_emoji_in_an_entry_stops_neither_a_move_nor_its_undoing(desk):
    servers = {"db": desk.server(description="cut \ud83d"), "cut \ud83d": desk.server("other")}
    give(desk, "cursor", servers)
    assert "Rename the server" in desk.move("cursor")
    assert set(desk.servers("cursor")) == {"contextengine", "cut \ud83d"}
    assert desk.run("init", "--undo", "--yes").code == 0
    assert desk.servers("cursor") == servers

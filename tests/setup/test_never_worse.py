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


def give(user, client, servers):
    user.write(client, {"servers" if client == "vscode" else "mcpServers": servers})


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
def test_the_clients_rules_are_carried_over(user, client, file, content, carried):
    entry = user.server(tools=[tool("erase"), tool("write"), tool("a.b")])
    give(user, client, {"db": entry})
    user.write(str(user.file(client).with_name(file)) if client == "vscode" else file, content)
    user.move(client)
    assert user.imported == {"db": {**entry, **carried, "clients": [client]}}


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
def test_a_server_stays_when_its_rules_or_hooks_cannot_follow(user, client, file, content, reason):
    give(user, client, {"db": user.server()})
    user.write(file, content)
    assert reason in user.move(client)
    assert (user.servers(client)["db"], user.imported) == (user.server(), {})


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


def test_only_a_server_that_works_through_the_proxy_leaves_its_client(user, locked_url):
    app = {**tool("chart"), "_meta": {"ui": {"resourceUri": "ui://chart"}}}
    staying = {
        "missing": ({"command": "no-such-program"}, "was not found"),
        "unset": (user.server(env={"A": "${NOT_SET_ANYWHERE}"}), "NOT_SET_ANYWHERE is not set"),
        "app": (user.server("app", [app]), "an MCP App"),
        "locked": ({"url": locked_url}, "contextengine login locked"),
        "registered": ({"url": locked_url, "oauth": {"clientId": "theirs"}}, "login is tied to Claude Code"),
        "helped": ({"url": locked_url, "headersHelper": "get-token"}, "headersHelper"),
        "relative": (user.server(cwd="tools"), "give the full path"),
    }
    entries = {name: entry for name, (entry, _) in staying.items()}
    give(user, "claude-code", {"good": user.server(), **entries})
    lines = user.move("claude-code").splitlines()
    for name, (_, reason) in staying.items():
        assert reason in next(line for line in lines if line.startswith(f"{name} stays in Claude Code"))
    assert {**user.servers("claude-code"), "ce": None} == {**entries, "ce": None}
    assert [name for name, entry in user.imported.items() if entry["clients"]] == ["good"]


def test_a_reference_that_the_server_fills_in_itself_is_left_to_it(user):
    entry = user.server(env={"AUTH": "secret"})
    entry["args"].append("Authorization:${AUTH}")
    give(user, "claude-desktop", {"remote": entry})
    user.move("claude-desktop")
    assert load_config(user.config).servers[0].args[-1] == "Authorization:${AUTH}"


def test_a_projects_servers_start_only_after_confirmation_and_its_file_is_never_edited(user):
    entry = user.server()
    entry["args"] += ["${workspaceFolder}", "--token", "plain-secret-value"]
    file = user.write("work/.cursor/mcp.json", {"mcpServers": {"local": entry}})
    before = file.read_bytes()
    user.move("cursor")
    asked = user.run("init", answers="n\n").text
    assert (user.started(), user.imported) == (False, {})
    assert "scripted.py" in asked
    assert "plain-secret-value" not in asked

    assert "never edited" in user.run("init", "--client", "cursor", answers="y\ny\n").text
    assert (user.started(), file.read_bytes()) == (True, before)
    assert load_config(user.config).servers == ()
    assert str(user.project) in load_config(user.config, project=user.project).servers[0].args


def test_claude_codes_servers_for_a_project_move_within_that_project(user):
    projects = {str(user.path / name): {"mcpServers": {name: user.server(name)}} for name in ("work", "other")}
    user.write("claude-code", {"mcpServers": {"all": user.server()}, "projects": projects})
    before = user.read("claude-code")
    assert f"--project {user.path / 'other'}" in user.move("claude-code", "--project", user.project)
    work, other = (project["mcpServers"] for project in user.read("claude-code")["projects"].values())
    assert ([*work], [*other], user.started("other")) == (["ce"], ["other"], False)
    assert work["ce"]["args"][-2:] == ["--project", str(user.project)]
    assert [server.name for server in load_config(user.config).servers] == ["all"]
    assert [server.name for server in load_config(user.config, project=user.project).servers] == ["all", "work"]
    user.move("claude-code", "--undo")
    assert user.read("claude-code") == before


def test_cursor_hands_its_open_folder_to_the_proxy(user):
    give(user, "cursor", {"files": user.server(cwd="${workspaceFolder}")})
    assert "pass --project" in user.move("cursor")
    user.move("cursor", "--project", user.project)
    assert user.servers("cursor")["contextengine"]["args"][-2:] == ["--project", "${workspaceFolder}"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_users_file_that_is_checked_in_is_never_edited(user):
    file = user.write("cursor", {"mcpServers": {"a": user.server()}})
    before = file.read_bytes()
    for words in (["init", "-q"], ["add", "mcp.json"]):
        subprocess.run(["git", *words], cwd=file.parent, check=True)
    ran = user.run("init", "--client", "cursor", "--yes")
    assert (ran.code, "checked in to git" in ran.text, file.read_bytes()) == (1, True, before)


def test_nothing_moves_when_the_client_would_not_load_the_proxy(user):
    file = user.write("gemini", {"mcp": {"allowed": ["a"]}, "mcpServers": {"a": user.server()}})
    before = file.read_bytes()
    assert '"mcp.allowed"' in user.run("init", "--client", "gemini", "--yes").text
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
def test_a_server_that_needs_its_client_stays_there_unstarted(user, client, extra, reason):
    give(user, client, {"db": user.server(**extra)})
    assert reason in user.move(client)
    assert (user.servers(client)["db"], user.started()) == (user.server(**extra), False)


def test_half_an_emoji_in_an_entry_stops_neither_a_move_nor_its_undoing(user):
    servers = {"db": user.server(description="cut \ud83d"), "cut \ud83d": user.server("other")}
    give(user, "cursor", servers)
    assert "Rename the server" in user.move("cursor")
    assert set(user.servers("cursor")) == {"contextengine", "cut \ud83d"}
    assert user.run("init", "--undo", "--yes").code == 0
    assert user.servers("cursor") == servers

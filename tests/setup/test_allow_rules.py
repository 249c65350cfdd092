"""Allow rules follow their tools to the new names, and `init --undo` takes them out. See also `tests/clients`."""

import json

import pytest

from tests.support.home import tool

CLAUDE = ".claude/settings.json"
POLICIES = ".gemini/policies"


def allowed(user):
    return user.read(CLAUDE)["permissions"]["allow"]


def test_a_glob_stays_one_only_where_it_reaches_no_other_tool(user):
    servers = {"git": user.server("git"), "git hub": user.server("hub", [tool("merge")]), "db": user.server("db")}
    user.write("claude-code", {"mcpServers": servers})
    rules = ["Bash(ls)", "mcp__git", "mcp__git_hub__*", "mcp__db__*r*", "mcp__db__later", "mcp__db__read(a:1)"]
    user.write(CLAUDE, {"permissions": {"allow": rules, "deny": ["mcp__db__erase"]}})
    assert "+ mcp__ce__git__*" in user.move("claude-code")

    git, merge, *db, reader = allowed(user)[len(rules) :]
    assert (git, merge[:-6], reader) == ("mcp__ce__git__*", "mcp__ce__git_hub__merge_", "mcp__ce__ce_result")
    assert db == ["mcp__ce__db__read", "mcp__ce__db__write", "mcp__ce__db__later"]


def test_with_no_allow_rule_none_is_written(user):
    user.write("claude-code", {"mcpServers": {"git": user.server()}})
    user.move("claude-code")
    assert "permissions" not in user.read(CLAUDE)


@pytest.mark.parametrize(
    "text",
    [
        '{"mcpAllowlist": ["git:read"]}',
        '{\r\n\t"mcpAllowlist": [\r\n\t\t// mine\r\n\t\t"git:read", // safe\r\n\t],\r\n}\r\n',
        '\ufeff{\n  "mcpAllowlist": [\n    "other:*",\n    "*:read"\n  ]\n}\n',
    ],
)
def test_a_list_keeps_its_comments_and_layout(user, text):
    user.write("cursor", {"mcpServers": {"git": user.server()}})
    file = user.write(".cursor/permissions.json", text)
    user.move("cursor")
    assert user.read(".cursor/permissions.json")["mcpAllowlist"][-2:] == [
        "contextengine:git__read",
        "contextengine:ce_result",
    ]
    user.move("cursor", "--undo")
    assert file.read_bytes() == text.encode()


def test_cursors_command_line_and_windsurf_have_theirs_carried_too(user):
    user.write("cursor", {"mcpServers": {"git": user.server()}})
    user.write(".cursor/cli-config.json", {"permissions": {"allow": ["Shell(ls)", "Mcp(git:wr*)"]}})
    user.write("windsurf", {"mcpServers": {"git": user.server(alwaysAllow=["read"])}})
    user.move("cursor")
    user.move("windsurf")
    assert user.read(".cursor/cli-config.json")["permissions"]["allow"][2] == "Mcp(contextengine:git__write)"
    assert user.servers("windsurf")["contextengine"]["alwaysAllow"] == ["git__read"]


def test_a_second_run_follows_the_rules_and_leaves_the_users_own_choices(user):
    user.write("claude-code", {"mcpServers": {"git": user.server()}})
    user.write(CLAUDE, {"permissions": {"allow": ["mcp__git__read", "mcp__git__write"]}})
    user.move("claude-code")
    assert "nothing there was changed" in user.move("claude-code")

    revoked = ("mcp__git__read", "mcp__ce__git__write")
    mine = [*(rule for rule in allowed(user) if rule not in revoked), "mcp__ce__ce_recall"]
    user.write(CLAUDE, {"permissions": {"allow": mine}})
    user.move("claude-code")
    assert allowed(user) == ["mcp__git__write", "mcp__ce__ce_result", "mcp__ce__ce_recall"]
    user.move("claude-code", "--undo")
    assert allowed(user) == ["mcp__git__write", "mcp__ce__ce_recall"]


def test_a_policy_keeps_its_conditions_and_undo_leaves_no_file(user):
    rule = {"decision": "allow", "priority": 950, "modes": ["autoEdit"], "argsPattern": "main"}
    lines = [f"{key} = {json.dumps(value)}" for key, value in {**rule, "toolName": "mcp_git_read"}.items()]
    user.write("rules/mine.toml", "\n".join(["[[rule]]", *lines]))
    user.write("gemini", settings := {"policyPaths": ["~/rules"], "mcpServers": {"git": user.server()}})
    user.move("gemini")
    own = f"{POLICIES}/contextengine.toml"
    assert user.read(own)["rule"] == [
        {"mcpName": "contextengine", "toolName": [name], **rule} for name in ("git__read", "ce_result")
    ]
    assert user.read("gemini")["policyPaths"] == ["~/rules", str(user.file(own))]
    assert "nothing there was changed" in user.move("gemini")

    user.move("gemini", "--undo")
    assert (user.read("gemini"), [*user.file(POLICIES).iterdir()]) == (settings, [])


@pytest.mark.parametrize(
    ("client", "files", "reason"),
    [
        (
            "cursor",
            {"work/.cursor/cli.json": {"permissions": {"allow": ["Mcp(git:read)"]}}},
            "no place for its new name",
        ),
        ("claude-code", {".claude/skills/ship/SKILL.md": "---\nallowed-tools: mcp__git__read\n---\n"}, "the skill"),
        (
            "gemini",
            {
                f"{POLICIES}/a.toml": '[[rule]]\ntoolName = "mcp_git_read"\ndecision = "allow"\npriority = 9',
                f"{POLICIES}/b.toml": '[[rule]]\ntoolName = "mcp_git_*"\ndecision = "ask_user"\npriority = 1',
            },
            "overrides another",
        ),
        (
            "gemini",
            {
                f"{POLICIES}/a.toml": '[[rule]]\ntoolName = "mcp_git_read"\ndecision = "allow"\npriority = 9',
                "work/.gemini/settings.json": {"policyPaths": ["rules"]},
            },
            "no place for its new name",
        ),
        ("gemini", {"work/.gemini/settings.json": {"tools": {"core": ["read_file"]}}}, '"tools.core"'),
    ],
)
def test_a_server_stays_when_its_allow_rule_cannot_follow(user, client, files, reason):
    user.write(client, {"mcpServers": {"git": user.server()}})
    for name, content in files.items():
        user.write(name, content)
    assert reason in user.move(client)
    assert "git" in user.servers(client)


def test_a_rule_in_geminis_own_spelling_finds_its_tool(user):
    servers = {"git hub": user.server("hub", [tool("a/b"), tool("c")])}
    user.write("gemini", {"mcpServers": servers, "tools": {"allowed": ["mcp_git_hub_a_b"]}})
    user.move("gemini")
    _, carried, _ = user.read("gemini")["tools"]["allowed"]
    assert carried[:-6] == "mcp_contextengine_git_hub__a_b_"


@pytest.mark.parametrize("later", ['{"permissions": ', {"hooks": {"PreToolUse": [{"matcher": "*", "hooks": []}]}}])
def test_a_later_hook_or_broken_file_takes_no_allow_rule_away(user, later):
    user.write("claude-code", {"mcpServers": {"git": user.server()}})
    user.write(CLAUDE, {"permissions": {"allow": ["mcp__git__read"]}})
    user.move("claude-code")
    user.write(f"work/{CLAUDE}", later)
    assert str(user.file(f"work/{CLAUDE}")) in user.move("claude-code")
    assert "mcp__ce__git__read" in allowed(user)


def test_undo_goes_on_past_a_broken_file_and_finishes_once_it_is_mended(user):
    user.write("claude-code", servers := {"mcpServers": {"git": user.server()}})
    file = user.write(CLAUDE, {"permissions": {"allow": ["mcp__git__read"]}})
    user.move("claude-code")
    whole = file.read_text()
    user.write(CLAUDE, whole[:-3])
    assert "Mend it" in user.move("claude-code", "--undo")
    assert user.read("claude-code") == servers
    user.write(CLAUDE, whole)
    user.move("claude-code", "--undo")
    assert allowed(user) == ["mcp__git__read"]

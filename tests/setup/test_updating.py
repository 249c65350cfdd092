"""`init` on what an earlier run left, the first release's among them."""

import json

import pytest
import tomlkit

from tests.setup.user import FILES


def first_release(user, client, name, original, **added):
    """The files as that release left them once it had moved one server."""
    key = "mcp_servers" if client == "codex" else "mcpServers"
    entry = {"command": original["command"], "args": original["args"]}
    slot = {"client": client, "file": str(user.file(client)), "place": [key]}
    moved = {**slot, "name": name, "imported_as": name, "entry": entry, "created": True, "original": original}
    journal = {"imports": [moved], "registrations": [{**slot, "name": "contextengine", "replaced": None}]}
    user.write("own/config.json.journal", journal)
    user.write(
        "own/config.json", {**user.read("own/config.json"), "mcpServers": {name: {**entry, "clients": [client]}}}
    )
    proxy = {"command": "contextengine", "args": ["serve", *user.places], "env": {"CONTEXTENGINE_CLIENT": client}}
    document = {key: {"contextengine": {**proxy, **added}}}
    user.write(client, tomlkit.dumps(document) if FILES[client].endswith(".toml") else document)


@pytest.mark.parametrize(("seconds", "after"), [(60, None), (45, 45)])
def test_codex_loses_the_timeout_that_init_wrote_and_keeps_the_users(user, seconds, after):
    original = {**user.server(), "tools": {"read": {"approval_mode": "approve"}}}
    first_release(user, "codex", "git", original, tool_timeout_sec=seconds)
    user.move("codex")
    entry = user.servers("codex")["contextengine"]
    assert (entry.get("tool_timeout_sec"), entry["required"]) == (after, True)
    assert entry["tools"] == {"git__read": {"approval_mode": "approve"}}


def test_a_servers_longer_timeout_is_passed_on_until_the_user_sets_another(user):
    user.write("codex", tomlkit.dumps({"mcp_servers": {"slow": user.server(tool_timeout_sec=900)}}))
    user.move("codex")
    assert user.servers("codex")["contextengine"]["tool_timeout_sec"] == 930
    user.write("codex", user.file("codex").read_text().replace("= 930", "= 60"))
    assert "nothing there was changed" in user.move("codex")


def test_claude_codes_entry_gets_the_short_name_and_the_allow_rules_that_were_lost(user):
    first_release(user, "claude-code", "git", user.server())
    user.write(".claude/settings.json", settings := {"permissions": {"allow": ["mcp__git__read"]}})
    assert 'becomes "ce"' in user.move("claude-code")
    assert [*user.servers("claude-code")] == ["ce"]
    assert "mcp__ce__git__read" in user.read(".claude/settings.json")["permissions"]["allow"]

    user.move("claude-code", "--undo")
    assert (user.servers("claude-code"), user.read(".claude/settings.json")) == ({"git": user.server()}, settings)


def test_an_entry_that_the_users_rules_name_keeps_its_name_and_its_tools_names(user):
    first_release(user, "claude-code", "git", user.server())
    user.write(".claude/settings.json", {"permissions": {"deny": ["mcp__contextengine__ce_erase"]}})
    user.move("claude-code")
    assert [*user.servers("claude-code")] == ["contextengine"]
    assert "NAME_LENGTH" not in json.dumps(user.servers("claude-code"))


def test_a_deny_rule_that_was_missed_reaches_the_server_that_has_moved(user):
    first_release(user, "gemini", "git", user.server())
    user.write("rules/a.toml", '[[rule]]\nmcpName = "git"\ntoolName = "erase"\ndecision = "deny"\npriority = 1')
    user.write("gemini", {**user.read("gemini"), "policyPaths": ["~/rules"]})
    user.move("gemini")
    assert user.imported["git"]["deny"] == ["erase"]


def test_a_variable_is_forwarded_only_while_a_server_needs_it(user):
    user.write("gemini", {"mcpServers": {"a": user.server(env={"TOKEN": "${SAMPLE_TOKEN}"})}})
    user.move("gemini")
    user.write("own/config.json", {**user.read("own/config.json"), "mcpServers": {}})
    user.move("gemini")
    assert "SAMPLE_TOKEN" not in user.file("gemini").read_text()


def test_an_entry_is_not_renamed_while_a_rule_that_may_name_it_cannot_be_read(user):
    first_release(user, "claude-code", "git", user.server())
    user.write("work/.claude/settings.json", '{"permissions": ')
    assert "cannot be read" in user.move("claude-code")
    assert [*user.servers("claude-code")] == ["contextengine"]


def test_a_rule_under_a_tools_new_name_reaches_the_proxy_for_that_client_alone(user):
    for client in ("gemini", "claude-code"):
        user.write(client, {"mcpServers": {"git": user.server()}})
        user.move(client)
    user.write(".claude/settings.json", {"permissions": {"deny": ["mcp__ce__git__erase"]}})
    assert "gets deny erase" in user.move("claude-code")
    assert user.imported == {
        "git": user.server(clients=["gemini"]),
        "git-claude-code": user.server(prefix="git", deny=["erase"], clients=["claude-code"]),
    }
    assert "gets deny" not in user.move("claude-code")


def test_a_name_length_in_the_config_wins_over_the_one_that_init_chose(user):
    user.write("claude-code", {"mcpServers": {"git": user.server()}})
    user.move("claude-code")
    config = user.read("own/config.json")
    user.write("own/config.json", {**config, "contextengine": {**config["contextengine"], "name_length": 50}})
    user.move("claude-code")
    assert "CONTEXTENGINE_NAME_LENGTH" not in user.servers("claude-code")["ce"]["env"]

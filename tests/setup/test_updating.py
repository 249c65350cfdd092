"""`init` on what an earlier run left, the first release's among them."""

import json

import pytest
import tomlkit

from tests.setup.desk import FILES


def first_release(desk, client, name, original, **added):
    """The files as that release left them once it had moved one server."""
    key = "mcp_servers" if client == "codex" else "mcpServers"
    entry = {"command": original["command"], "args": original["args"]}
    slot = {"client": client, "file": str(desk.file(client)), "place": [key]}
    moved = {**slot, "name": name, "imported_as": name, "entry": entry, "created": True, "original": original}
    journal = {"imports": [moved], "registrations": [{**slot, "name": "contextengine", "replaced": None}]}
    desk.write("own/config.json.journal", journal)
    desk.write(
        "own/config.json", {**desk.read("own/config.json"), "mcpServers": {name: {**entry, "clients": [client]}}}
    )
    proxy = {"command": "contextengine", "args": ["serve", *desk.places], "env": {"CONTEXTENGINE_CLIENT": client}}
    document = {key: {"contextengine": {**proxy, **added}}}
    desk.write(client, tomlkit.dumps(document) if FILES[client].endswith(".toml") else document)


@pytest.mark.parametrize(("seconds", "after"), [(60, None), (45, 45)])
def test_codex_loses_the_timeout_that_init_wrote_and_keeps_the_users(desk, seconds, after):
    original = {**desk.server(), "tools": {"read": {"approval_mode": "approve"}}}
    first_release(desk, "codex", "git", original, tool_timeout_sec=seconds)
    desk.move("codex")
    entry = desk.servers("codex")["contextengine"]
    assert (entry.get("tool_timeout_sec"), entry["required"]) == (after, True)
    assert entry["tools"] == {"git__read": {"approval_mode": "approve"}}


def test_a_servers_longer_timeout_is_passed_on_until_the_user_sets_another(desk):
    desk.write("codex", tomlkit.dumps({"mcp_servers": {"slow": desk.server(tool_timeout_sec=900)}}))
    desk.move("codex")
    assert desk.servers("codex")["contextengine"]["tool_timeout_sec"] == 930
    desk.write("codex", desk.file("codex").read_text().replace("= 930", "= 60"))
    assert "nothing there was changed" in desk.move("codex")


def test_claude_codes_entry_gets_the_short_name_and_the_allow_rules_that_were_lost(desk):
    first_release(desk, "claude-code", "git", desk.server())
    desk.write(".claude/settings.json", settings := {"permissions": {"allow": ["mcp__git__read"]}})
    assert 'becomes "ce"' in desk.move("claude-code")
    assert [*desk.servers("claude-code")] == ["ce"]
    assert "mcp__ce__git__read" in desk.read(".claude/settings.json")["permissions"]["allow"]

    desk.move("claude-code", "--undo")
    assert (desk.servers("claude-code"), desk.read(".claude/settings.json")) == ({"git": desk.server()}, settings)


def test_an_entry_that_the_users_rules_name_keeps_its_name_and_its_tools_names(desk):
    first_release(desk, "claude-code", "git", desk.server())
    desk.write(".claude/settings.json", {"permissions": {"deny": ["mcp__contextengine__ce_erase"]}})
    desk.move("claude-code")
    assert [*desk.servers("claude-code")] == ["contextengine"]
    assert "NAME_LENGTH" not in json.dumps(desk.servers("claude-code"))


def test_a_deny_rule_that_was_missed_reaches_the_server_that_has_moved(desk):
    first_release(desk, "gemini", "git", desk.server())
    desk.write("rules/a.toml", '[[rule]]\nmcpName = "git"\ntoolName = "erase"\ndecision = "deny"\npriority = 1')
    desk.write("gemini", {**desk.read("gemini"), "policyPaths": ["~/rules"]})
    desk.move("gemini")
    assert desk.imported["git"]["deny"] == ["erase"]


def test_a_variable_is_forwarded_only_while_a_server_needs_it(desk):
    desk.write("gemini", {"mcpServers": {"a": desk.server(env={"TOKEN": "${SAMPLE_TOKEN}"})}})
    desk.move("gemini")
    desk.write("own/config.json", {**desk.read("own/config.json"), "mcpServers": {}})
    desk.move("gemini")
    assert "SAMPLE_TOKEN" not in desk.file("gemini").read_text()


def test_an_entry_is_not_renamed_while_a_rule_that_may_name_it_cannot_be_read(desk):
    first_release(desk, "claude-code", "git", desk.server())
    desk.write("work/.claude/settings.json", '{"permissions": ')
    assert "cannot be read" in desk.move("claude-code")
    assert [*desk.servers("claude-code")] == ["contextengine"]


def test_a_rule_under_a_tools_new_name_reaches_the_proxy_for_that_client_alone(desk):
    for client in ("gemini", "claude-code"):
        desk.write(client, {"mcpServers": {"git": desk.server()}})
        desk.move(client)
    desk.write(".claude/settings.json", {"permissions": {"deny": ["mcp__ce__git__erase"]}})
    assert "gets deny erase" in desk.move("claude-code")
    assert desk.imported == {
        "git": desk.server(clients=["gemini"]),
        "git-claude-code": desk.server(prefix="git", deny=["erase"], clients=["claude-code"]),
    }
    assert "gets deny" not in desk.move("claude-code")


def test_a_name_length_in_the_config_wins_over_the_one_that_init_chose(desk):
    desk.write("claude-code", {"mcpServers": {"git": desk.server()}})
    desk.move("claude-code")
    config = desk.read("own/config.json")
    desk.write("own/config.json", {**config, "contextengine": {**config["contextengine"], "name_length": 50}})
    desk.move("claude-code")
    assert "CONTEXTENGINE_NAME_LENGTH" not in desk.servers("claude-code")["ce"]["env"]

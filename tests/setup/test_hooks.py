"""`init` adds hooks beside the user's own, `--no-hooks` and `--undo` take them out, and `doctor` checks them."""

import json
import subprocess

import pytest
import tomlkit

from tests.hooks.support import PATIENT
from tests.support.platforms import posix_only

HOOK_FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "cursor": ".cursor/hooks.json",
}
EVENTS = {
    "claude-code": ["SessionStart", "UserPromptSubmit"],
    "codex": ["SessionStart", "UserPromptSubmit"],
    "gemini": ["SessionStart", "BeforeAgent"],
    "cursor": ["sessionStart", "beforeSubmitPrompt"],
}
each_client = pytest.mark.parametrize("client", HOOK_FILES)


def configure(user, client, *names):
    servers = {**(user.servers(client) if user.file(client).exists() else {}), **{n: user.server(n) for n in names}}
    before = user.read(client) if user.file(client).exists() else {}
    is_codex = client == "codex"
    user.write(client, tomlkit.dumps({"mcp_servers": servers}) if is_codex else {**before, "mcpServers": servers})


def commands(user, client):
    hooks = user.read(HOOK_FILES[client]).get("hooks", {}) if user.file(HOOK_FILES[client]).exists() else {}
    return {event: [item.get("hooks", [item])[0]["command"] for item in items] for event, items in hooks.items()}


def status(user):
    ran = user.run("doctor", "--json")
    [row] = json.loads(ran.text)["hooks"]
    return row["status"], ran.code


@each_client
def test_hooks_are_shown_installed_once_and_undone_without_a_trace(user, client):
    configure(user, client, "a")
    before = user.read(client)
    assert "hook prompt --client" in user.run("init", "--client", client, "--dry-run").text
    assert commands(user, client) == {}

    said = user.move(client)
    installed = commands(user, client)
    assert [*installed] == EVENTS[client] and ("until you trust it" in " ".join(said.split())) == (client == "codex")
    assert user.read(HOOK_FILES[client]).get("version") == (1 if client == "cursor" else None)
    assert status(user) == ("installed", 0)

    configure(user, client, "b")
    user.move(client)
    assert (commands(user, client), [*user.imported], len(user.servers(client))) == (installed, ["a", "b"], 1)

    user.run("init", "--undo", "--yes")
    assert user.read(client).keys() == before.keys()
    assert client == "gemini" or not user.file(HOOK_FILES[client]).exists()


@each_client
def test_the_users_own_hooks_stay_and_no_hooks_takes_out_only_ours(user, client):
    start = EVENTS[client][0]
    own = {"command": "echo hello"}
    item = own if client == "cursor" else {"hooks": [{"type": "command", **own}]}
    user.write(HOOK_FILES[client], {"hooks": {start: [item]}})
    configure(user, client, "a")
    user.move(client, "--no-hooks")
    assert (commands(user, client), status(user)) == ({start: ["echo hello"]}, ("not installed", 0))

    user.move(client)
    assert [len(found) for found in commands(user, client).values()] == [2, 1]
    user.move(client, "--no-hooks")
    assert commands(user, client) == {start: ["echo hello"]}


@posix_only("the clients use other shells there")
def test_the_installed_command_runs_from_any_folder_with_a_bare_path(user):
    user.places[-1] = str(user.path / "my data; $HOME's")
    configure(user, "claude-code", "a")
    user.move("claude-code")
    user.run("memory", "remember", "Always use pnpm.", "--entity", "user", "--pin")
    [command] = commands(user, "claude-code")["SessionStart"]
    environment = {"PATH": "/bin", **user.variables, **PATIENT}
    done = subprocess.run(command, shell=True, input=b"{}", env=environment, cwd="/", capture_output=True, check=True)

    assert "Always use pnpm." in json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"]


def test_doctor_says_what_has_happened_to_the_hooks_and_init_mends_it(user):
    configure(user, "claude-code", "a")
    user.move("claude-code")
    file = HOOK_FILES["claude-code"]
    installed = user.read(file)
    user.write(file, {**installed, "disableAllHooks": True})
    assert status(user) == ("turned off", 0)

    user.write(file, {})
    assert status(user) == ("removed", 0)
    user.move("claude-code", "--no-hooks")
    user.move("claude-code")
    assert status(user) == ("installed", 0)

    journal = user.file("own/config.json.journal")
    for each in (user.file(file), journal):
        each.write_text(each.read_text().replace('"command": "', '"command": "/gone'))
    assert status(user) == ("broken", 1)


def test_hooks_that_are_no_list_are_left_alone_with_the_cause(user):
    user.write(".codex/hooks.json", {"hooks": {"SessionStart": "echo"}})
    configure(user, "codex", "a")

    assert '"hooks.SessionStart" must be a list' in " ".join(user.move("codex").split())
    assert user.read(".codex/hooks.json")["hooks"]["SessionStart"] == "echo"


def test_a_hook_whose_timeout_was_edited_is_kept_and_is_still_taken_out(user):
    configure(user, "codex", "a")
    user.move("codex")
    file = user.file(HOOK_FILES["codex"])
    edited = user.write(HOOK_FILES["codex"], file.read_text().replace('"timeout": 60', '"timeout": 5')).read_text()
    user.move("codex")
    assert (file.read_text(), status(user)) == (edited, ("installed", 0))

    assert "The hooks add" not in user.move("codex", "--no-hooks")
    assert not file.exists()

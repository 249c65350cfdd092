"""`init` from the sample files of all seven clients, and back."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from contextengine.config.loading import load_config
from contextengine.setup.clients import CLIENTS
from contextengine.setup.init import Init, apply
from contextengine.setup.plan import InitRequest
from contextengine.setup.registration import Proxy
from tests.setup.user import FILES, TOKEN
from tests.support.home import tool
from tests.support.platforms import WINE, is_private
from tests.support.raw import RawClient

OWN = {
    "claude-desktop": "Café menu",
    "claude-code": "tickets",
    "cursor": "designs",
    "vscode": "builds",
    "windsurf": "files",
    "codex": "team wiki",
    "gemini": "maps",
}
LEFT = {"vscode": ["asks"], "windsurf": ["old"]}


def test_init_then_serve_works_from_the_files_of_all_seven_clients(user):
    user.install_samples()
    before = {name: user.file(name).read_bytes() for name in FILES if name != "windsurf"}
    command = [sys.executable, "-m", "contextengine", "init", "--client", "windsurf", *user.places]
    done = subprocess.run(command, input="y\n", capture_output=True, encoding="utf-8", check=True)

    assert user.imported.keys() == {"notes", *OWN.values()}
    assert is_private(user.config)
    assert {name: user.file(name).read_bytes() for name in before} == before
    assert done.stdout.index("- mcpServers.files") < done.stdout.index("Make this change?")
    assert "plain-secret-value" not in done.stdout + done.stderr
    assert TOKEN not in done.stdout + done.stderr + user.config.read_text()
    assert user.imported["designs"]["env"] == {"TOKEN": "${SAMPLE_TOKEN}"}

    entry = user.servers("windsurf")["contextengine"]
    assert Path(entry["command"]).is_absolute()
    starts = (user.path / "plain.starts").read_text()

    async def use():
        async with RawClient.spawn([entry["command"], *entry["args"]], env={**user.environment, **entry["env"]}) as raw:
            routed = await raw.call("ce_route", {"query": "erase"})
            status = await raw.call("ce_status", {})
            return routed, status, await raw.call("files__read", {})

    routed, status, called = asyncio.run(use())
    offered = [found["name"] for found in routed["_meta"]["contextengine/tools"]]
    assert "notes__erase" in offered
    assert "files__erase" not in offered
    assert {server["name"] for server in status["_meta"]["contextengine/servers"]} == {"notes", "files"}
    assert json.loads(called["content"][0]["text"])["tool"] == "read"
    assert len(starts.split()) == 8


@pytest.mark.parametrize("client", FILES)
def test_each_client_gets_the_proxy_once_and_gets_its_servers_back(user, client, monkeypatch):
    user.install_samples()
    for other in FILES.keys() - {client}:
        user.file(other).unlink()
    file, document = user.file(client), user.read(client)
    original = file.read_bytes()
    assert [server.name for server in load_config(file).servers] == ["notes", OWN[client]]

    user.move(client)
    assert [*user.servers(client)] == [*LEFT.get(client, []), "ce" if client == "claude-code" else "contextengine"]
    assert [backup.read_bytes() for backup in file.parent.glob("*.bak")] == [original]
    assert [entry["clients"] for entry in user.imported.values()] == [[client], [client]]
    moved = file.read_bytes(), user.config.read_bytes()
    for kept in (b"Mine, on every machine", b"# No bells.", b"\xef\xbb\xbf{\r\n", b"Ctrl+Space"):
        assert (kept in moved[0]) == (kept in original)

    assert "nothing there was changed" in user.move(client)
    assert (file.read_bytes(), user.config.read_bytes()) == moved

    said = user.move(client, "--undo")
    assert user.read(client) == document
    assert (b"not the system's" in file.read_bytes()) == (b"not the system's" in original)
    assert str(user.path / "data") in said
    assert "nothing to undo" in user.move(client, "--undo")


def test_a_client_that_passes_on_few_variables_is_told_which_the_servers_need(user):
    user.install_samples()
    user.move("codex")
    user.move("gemini")
    codex = user.servers("codex")["contextengine"]
    assert codex["env_vars"] == ["SAMPLE_TOKEN"]
    assert [(name.startswith("team_wiki__write"), rule) for name, rule in codex["tools"].items()] == [
        (True, {"approval_mode": "prompt"})
    ]
    assert user.servers("gemini")["contextengine"]["env"]["SAMPLE_TOKEN"] == "${SAMPLE_TOKEN:-}"
    assert user.imported["notes"]["clients"] == ["codex", "gemini"]


def test_undo_works_on_the_file_as_it_is_by_then(user):
    user.write("cursor", {"mcpServers": {"a": user.server("a"), "b": user.server("b")}})
    user.move("cursor")
    later = {"b": {"command": "mine"}, "new": {"command": "new"}}
    user.write("cursor", {"theme": "dark", "mcpServers": {**user.servers("cursor"), **later}})
    assert 'has a new "b", which is kept' in user.run("init", "--undo", "--yes").text
    assert user.read("cursor") == {"theme": "dark", "mcpServers": {**later, "a": user.server("a")}}


def test_nothing_is_written_without_a_yes_and_a_dry_run_starts_nothing(user):
    file = user.write("cursor", {"mcpServers": {"a": user.server()}})
    before = file.read_bytes(), user.config.read_bytes()
    assert "- mcpServers.a" in user.run("init", "--client", "cursor", "--dry-run").text
    assert not user.started()
    unanswered = user.run("init", "--client", "cursor")
    assert (unanswered.code, "pass --yes" in unanswered.text) == (1, True)
    assert (file.read_bytes(), user.config.read_bytes()) == before


def test_different_servers_of_one_name_are_both_kept(user):
    user.write("cursor", {"mcpServers": {"db": user.server("one")}})
    user.write("gemini", {"mcpServers": {"db": user.server("two")}})
    assert user.run("init").code == 0
    assert {name: entry["args"] for name, entry in user.imported.items()} == {
        "db": user.server("one")["args"],
        "db-gemini": user.server("two")["args"],
    }


def test_a_mended_entry_replaces_its_earlier_copy_and_the_users_edits_stay(user):
    user.write("cursor", {"mcpServers": {"a": {"command": "no-such-program"}, "b": user.server()}})
    user.run("init")
    user.config.write_text(user.config.read_text().replace('"b": {', '"b": { // mine\n"pin": ["read"],'))
    user.write("cursor", {"mcpServers": {"a": user.server("a"), "b": user.server()}})
    user.move("cursor")
    assert user.imported == {
        "a": user.server("a", clients=["cursor"]),
        "b": user.server(pin=["read"], clients=["cursor"]),
    }
    assert "// mine" in user.config.read_text()


def test_the_proxy_is_never_imported_and_its_entry_is_not_doubled(user):
    by_hand = {"command": "uvx", "args": ["contextengine", "serve", "--role", "dev"]}
    user.write("cursor", {"mcpServers": {"proxy": by_hand, "wrapped": user.server("w", [tool("ce_route")])}})
    user.move("cursor")
    assert (user.imported, [*user.servers("cursor")]) == ({}, ["proxy", "wrapped"])
    assert "dev" in user.servers("cursor")["proxy"]["args"]
    user.move("cursor", "--undo")
    assert user.servers("cursor")["proxy"] == by_hand


def test_all_exposure_is_offered_for_a_small_catalog_where_auto_would_route_it(user):
    large = [tool(f"tool_{number}", "Does one of many things. " * 20) for number in range(60)]
    user.write("claude-desktop", {"mcpServers": {"small": user.server()}})
    user.write("windsurf", {"mcpServers": {"large": user.server("large", large)}})
    assert "too few for routing to pay" in user.move("claude-desktop")
    assert "--exposure all" not in user.move("windsurf") + user.move("cursor")
    user.move("claude-desktop", "--exposure", "all")
    assert user.servers("claude-desktop")["contextengine"]["args"][-2:] == ["--exposure", "all"]


@pytest.mark.skipif(sys.platform == "win32", reason="the new file is under APPDATA there")
def test_both_of_windsurfs_files_are_read_and_the_new_one_is_edited(user):
    new = ".config/devin/mcp_config.json"
    user.write(new, {"mcpServers": {"new": user.server("new")}})
    before = user.write("windsurf", {"mcpServers": {"old": user.server("old")}}).read_bytes()
    user.move("windsurf")
    assert user.imported.keys() == {"new", "old"}
    assert ([*user.servers(new)], user.file("windsurf").read_bytes()) == (["contextengine"], before)
    assert user.run("init", "--undo", "--yes").code == 0
    assert [*user.servers(new)] == ["new"]


def test_one_clients_broken_file_does_not_stop_the_others(user):
    user.write("cursor", '{"mcpServers": {')
    user.write("windsurf", "")
    assert "Cursor was passed over" in user.move("windsurf")
    assert [*user.servers("windsurf")] == ["contextengine"]
    assert user.run("init", "--client", "cursor", "--yes").code == 1
    assert 'Did you mean "cursor"?' in user.run("init", "--client", "curser").text


@pytest.mark.skipif(WINE, reason="Wine makes no symbolic links")
def test_a_linked_file_stays_linked_and_keeps_its_mode(user):
    real = user.write("dotfiles/mcp.json", {"mcpServers": {}})
    real.chmod(0o640)
    mode = real.stat().st_mode
    user.file("cursor").parent.mkdir()
    user.file("cursor").symlink_to(real)
    user.move("cursor")
    assert (user.file("cursor").is_symlink(), real.stat().st_mode) == (True, mode)
    assert "contextengine" in real.read_text()


@pytest.mark.parametrize(
    ("platform", "client", "file"),
    [
        ("darwin", "claude-desktop", "Library/Application Support/Claude/claude_desktop_config.json"),
        ("darwin", "vscode", "Library/Application Support/Code/User/mcp.json"),
        ("win32", "claude-desktop", "AppData/Roaming/Claude/claude_desktop_config.json"),
        (
            "win32",
            "claude-desktop",
            "AppData/Local/Packages/Claude_x/LocalCache/Roaming/Claude/claude_desktop_config.json",
        ),
        ("win32", "vscode", "AppData/Roaming/Code - Insiders/User/mcp.json"),
    ],
)
def test_files_are_found_on_other_platforms(user, monkeypatch, platform, client, file):
    written = user.write(file, {})
    monkeypatch.setattr(sys, "platform", platform)
    assert next(known for known in CLIENTS if known.name == client).user_file == written


def test_the_users_own_servers_are_warmed_and_left_as_they_are(user):
    mine = json.dumps(user.server("mine"))
    text = user.config.read_text().replace("{", f'{{"mcpServers": {{"mine": {mine}, "x": 1, "x": 2}},', 1)
    user.config.write_text(text)
    user.config.chmod(0o644)
    assert user.run("init").code == 0
    assert (user.started("mine"), user.config.read_text(), is_private(user.config)) == (True, text, True)


def test_a_config_in_toml_is_written_too(user):
    user.places[1] = str(user.write("own/config.toml", "[contextengine]\ndownloads = false\nembedding_model = ''\n"))
    for client in ("cursor", "gemini"):
        user.write(client, {"mcpServers": {"a": user.server(env={"A": "1"})}})
        user.move(client)
    assert user.servers("own/config.toml") == {"a": user.server(env={"A": "1"}, clients=["cursor", "gemini"])}


def test_a_first_config_is_private_and_leaves_the_timeout_to_the_client(user):
    user.write("cursor", {"mcpServers": {"a": user.server()}})
    config = user.file("new/config.json")
    # Not through the command, which with no config to forbid it would download the model.
    apply(Init(config, None, None).plan(InitRequest(Proxy(config, user.path / "data"), None, None)))
    loaded = load_config(config)
    assert ([server.name for server in loaded.servers], [*user.read("new/config.json")]) == (["a"], ["mcpServers"])
    assert {is_private(file) for file in config.parent.iterdir()} == {True}


def test_a_clients_own_file_is_refused_as_the_config_to_write(user):
    user.places[1] = str(user.write("cursor", {"mcpServers": {}}))
    assert "is a client's own file" in user.run("init").text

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
from tests.setup.desk import FILES, TOKEN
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


def test_init_then_serve_works_from_the_files_of_all_seven_clients(desk):
    desk.install_samples()
    before = {name: desk.file(name).read_bytes() for name in FILES if name != "windsurf"}
    command = [sys.executable, "-m", "contextengine", "init", "--client", "windsurf", *desk.places]
    done = subprocess.run(command, input="y\n", capture_output=True, encoding="utf-8", check=True)

    assert desk.imported.keys() == {"notes", *OWN.values()}
    assert is_private(desk.config)
    assert {name: desk.file(name).read_bytes() for name in before} == before
    assert done.stdout.index("- mcpServers.files") < done.stdout.index("Make this change?")
    assert "plain-secret-value" not in done.stdout + done.stderr
    assert TOKEN not in done.stdout + done.stderr + desk.config.read_text()
    assert desk.imported["designs"]["env"] == {"TOKEN": "${SAMPLE_TOKEN}"}

    entry = desk.servers("windsurf")["contextengine"]
    assert Path(entry["command"]).is_absolute()
    starts = (desk.path / "plain.starts").read_text()

    async def use():
        async with RawClient.spawn([entry["command"], *entry["args"]], env={**desk.environment, **entry["env"]}) as raw:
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
def test_each_client_gets_the_proxy_once_and_gets_its_servers_back(desk, client, monkeypatch):
    desk.install_samples()
    for other in FILES.keys() - {client}:
        desk.file(other).unlink()
    file, document = desk.file(client), desk.read(client)
    original = file.read_bytes()
    assert [server.name for server in load_config(file).servers] == ["notes", OWN[client]]

    desk.move(client)
    assert [*desk.servers(client)] == [*LEFT.get(client, []), "ce" if client == "claude-code" else "contextengine"]
    assert [backup.read_bytes() for backup in file.parent.glob("*.bak")] == [original]
    assert [entry["clients"] for entry in desk.imported.values()] == [[client], [client]]
    moved = file.read_bytes(), desk.config.read_bytes()
    for kept in (b"Mine, on every machine", b"# No bells.", b"\xef\xbb\xbf{\r\n", b"Ctrl+Space"):
        assert (kept in moved[0]) == (kept in original)

    assert "nothing there was changed" in desk.move(client)
    assert (file.read_bytes(), desk.config.read_bytes()) == moved

    said = desk.move(client, "--undo")
    assert desk.read(client) == document
    assert (b"not the system's" in file.read_bytes()) == (b"not the system's" in original)
    assert str(desk.path / "data") in said
    assert "nothing to undo" in desk.move(client, "--undo")


def test_a_client_that_passes_on_few_variables_is_told_which_the_servers_need(desk):
    desk.install_samples()
    desk.move("codex")
    desk.move("gemini")
    codex = desk.servers("codex")["contextengine"]
    assert codex["env_vars"] == ["SAMPLE_TOKEN"]
    assert [(name.startswith("team_wiki__write"), rule) for name, rule in codex["tools"].items()] == [
        (True, {"approval_mode": "prompt"})
    ]
    assert desk.servers("gemini")["contextengine"]["env"]["SAMPLE_TOKEN"] == "${SAMPLE_TOKEN:-}"
    assert desk.imported["notes"]["clients"] == ["codex", "gemini"]


def test_undo_works_on_the_file_as_it_is_by_then(desk):
    desk.write("cursor", {"mcpServers": {"a": desk.server("a"), "b": desk.server("b")}})
    desk.move("cursor")
    later = {"b": {"command": "mine"}, "new": {"command": "new"}}
    desk.write("cursor", {"theme": "dark", "mcpServers": {**desk.servers("cursor"), **later}})
    assert 'has a new "b", which is kept' in desk.run("init", "--undo", "--yes").text
    assert desk.read("cursor") == {"theme": "dark", "mcpServers": {**later, "a": desk.server("a")}}


def test_nothing_is_written_without_a_yes_and_a_dry_run_starts_nothing(desk):
    file = desk.write("cursor", {"mcpServers": {"a": desk.server()}})
    before = file.read_bytes(), desk.config.read_bytes()
    assert "- mcpServers.a" in desk.run("init", "--client", "cursor", "--dry-run").text
    assert not desk.started()
    unanswered = desk.run("init", "--client", "cursor")
    assert (unanswered.code, "pass --yes" in unanswered.text) == (1, True)
    assert (file.read_bytes(), desk.config.read_bytes()) == before


def test_different_servers_of_one_name_are_both_kept(desk):
    desk.write("cursor", {"mcpServers": {"db": desk.server("one")}})
    desk.write("gemini", {"mcpServers": {"db": desk.server("two")}})
    assert desk.run("init").code == 0
    assert {name: entry["args"] for name, entry in desk.imported.items()} == {
        "db": desk.server("one")["args"],
        "db-gemini": desk.server("two")["args"],
    }


def test_a_mended_entry_replaces_its_earlier_copy_and_the_users_edits_stay(desk):
    desk.write("cursor", {"mcpServers": {"a": {"command": "no-such-program"}, "b": desk.server()}})
    desk.run("init")
    desk.config.write_text(desk.config.read_text().replace('"b": {', '"b": { // mine\n"pin": ["read"],'))
    desk.write("cursor", {"mcpServers": {"a": desk.server("a"), "b": desk.server()}})
    desk.move("cursor")
    assert desk.imported == {
        "a": desk.server("a", clients=["cursor"]),
        "b": desk.server(pin=["read"], clients=["cursor"]),
    }
    assert "// mine" in desk.config.read_text()


def test_the_proxy_is_never_imported_and_its_entry_is_not_doubled(desk):
    by_hand = {"command": "uvx", "args": ["contextengine", "serve", "--role", "dev"]}
    desk.write("cursor", {"mcpServers": {"proxy": by_hand, "wrapped": desk.server("w", [tool("ce_route")])}})
    desk.move("cursor")
    assert (desk.imported, [*desk.servers("cursor")]) == ({}, ["proxy", "wrapped"])
    assert "dev" in desk.servers("cursor")["proxy"]["args"]
    desk.move("cursor", "--undo")
    assert desk.servers("cursor")["proxy"] == by_hand


def test_all_exposure_is_offered_for_a_small_catalog_where_auto_would_route_it(desk):
    large = [tool(f"tool_{number}", "Does one of many things. " * 20) for number in range(60)]
    desk.write("claude-desktop", {"mcpServers": {"small": desk.server()}})
    desk.write("windsurf", {"mcpServers": {"large": desk.server("large", large)}})
    assert "too few for routing to pay" in desk.move("claude-desktop")
    assert "--exposure all" not in desk.move("windsurf") + desk.move("cursor")
    desk.move("claude-desktop", "--exposure", "all")
    assert desk.servers("claude-desktop")["contextengine"]["args"][-2:] == ["--exposure", "all"]


def test_one_clients_broken_file_does_not_stop_the_others(desk):
    desk.write("cursor", '{"mcpServers": {')
    desk.write("windsurf", "")
    assert "Cursor was passed over" in desk.move("windsurf")
    assert [*desk.servers("windsurf")] == ["contextengine"]
    assert desk.run("init", "--client", "cursor", "--yes").code == 1
    assert 'Did you mean "cursor"?' in desk.run("init", "--client", "curser").text


@pytest.mark.skipif(WINE, reason="Wine makes no symbolic links")
def test_a_linked_file_stays_linked_and_keeps_its_mode(desk):
    real = desk.write("dotfiles/mcp.json", {"mcpServers": {}})
    real.chmod(0o640)
    mode = real.stat().st_mode
    desk.file("cursor").parent.mkdir()
    desk.file("cursor").symlink_to(real)
    desk.move("cursor")
    assert (desk.file("cursor").is_symlink(), real.stat().st_mode) == (True, mode)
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
def test_files_are_found_on_other_platforms(desk, monkeypatch, platform, client, file):
    written = desk.write(file, {})
    monkeypatch.setattr(sys, "platform", platform)
    assert next(known for known in CLIENTS if known.name == client).user_file == written


def test_the_users_own_servers_are_warmed_and_left_as_they_are(desk):
    mine = json.dumps(desk.server("mine"))
    text = desk.config.read_text().replace("{", f'{{"mcpServers": {{"mine": {mine}, "x": 1, "x": 2}},', 1)
    desk.config.write_text(text)
    desk.config.chmod(0o644)
    assert desk.run("init").code == 0
    assert (desk.started("mine"), desk.config.read_text(), is_private(desk.config)) == (True, text, True)


def test_a_config_in_toml_is_written_too(desk):
    desk.places[1] = str(desk.write("own/config.toml", "[contextengine]\ndownloads = false\nembedding_model = ''\n"))
    for client in ("cursor", "gemini"):
        desk.write(client, {"mcpServers": {"a": desk.server(env={"A": "1"})}})
        desk.move(client)
    assert desk.servers("own/config.toml") == {"a": desk.server(env={"A": "1"}, clients=["cursor", "gemini"])}


def test_a_first_config_is_private_and_leaves_the_timeout_to_the_client(desk):
    desk.write("cursor", {"mcpServers": {"a": desk.server()}})
    config = desk.file("new/config.json")
    # Not through the command, which with no config to forbid it would download the model.
    apply(Init(config, None, None).plan(InitRequest(Proxy(config, desk.path / "data"), None, None)))
    loaded = load_config(config)
    assert ([server.name for server in loaded.servers], [*desk.read("new/config.json")]) == (["a"], ["mcpServers"])
    assert {is_private(file) for file in config.parent.iterdir()} == {True}


def test_a_clients_own_file_is_refused_as_the_config_to_write(desk):
    desk.places[1] = str(desk.write("cursor", {"mcpServers": {}}))
    assert "is a client's own file" in desk.run("init").text

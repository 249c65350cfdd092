"""`server add`, `list`, `remove`, `enable` and `disable`, `call`, and what `init` makes of them."""

import json
import sys

import pytest
from typer.testing import CliRunner

from contextengine.cli.app import app
from tests.support.home import tool
from tests.support.waiting import eventually

DEAD = {"command": "no-such-program"}
URL = "http://127.0.0.1:9/mcp"  # never connected to


def add_command(user, name, *words, options=()):
    return CliRunner().invoke(app, ["server", "add", name, *options, *user.places, "--", *words])


def add(user, *words, **options):
    ran = user.run("server", "add", *words, "--no-check", **options)
    assert ran.code == 0, ran.text
    return ran.text


def test_add_tries_a_command_prints_its_cost_and_keeps_comments(user):
    user.config.write_text("// mine\n" + user.config.read_text())
    server = user.server()
    ran = add_command(user, "files", server["command"], *server["args"], options=["-e", "KEY=${SAMPLE_TOKEN}"])
    assert ran.exit_code == 0, ran.exception
    costs = {line.split()[0]: int(line.split()[1]) for line in ran.output.splitlines() if line.startswith("files__")}
    assert costs.keys() == {"files__read", "files__write", "files__erase"}
    assert f"3 tool(s), which cost {sum(costs.values())} tokens" in ran.output
    assert user.imported == {"files": {**server, "env": {"KEY": "${SAMPLE_TOKEN}"}}}
    assert user.config.read_text().startswith("// mine\n")


def test_a_server_that_stops_is_not_added_and_its_last_words_are_shown(user):
    ran = add_command(user, "db", sys.executable, "-c", "raise SystemExit('password ' + 'expired')")
    assert "password expired" in str(ran.exception)
    assert user.imported == {}


def test_relative_paths_become_absolute_and_later_options_are_the_servers(user):
    user.write("work/main.py", "")
    user.write("work/git/x", "")
    add_command(user, "a", "uv", "git", "main.py", "--config", "./new.db", "--root=.", options=["--no-check"])
    expected = [
        "git",
        str(user.project / "main.py"),
        "--config",
        str(user.project / "new.db"),
        f"--root={user.project}",
    ]
    assert user.imported == {"a": {"command": "uv", "args": expected}}


ENTRY = '{"command": "uvx", "args": ["time"], "env": {"KEY": "<your key>"}}'


@pytest.mark.parametrize(
    ("name", "snippet"),
    [
        ([], f'{{"mcpServers": {{"time": {ENTRY}}}}}'),
        ([], f'Add this:\r\n```json\r\n{{"mcp": {{"servers": {{"time": {ENTRY},}}}}}}\r\n```\r\n'),
        ([], f'// in your settings\n"mcpServers": {{"time": {ENTRY}}}'),
        ([], f'"time": {ENTRY},'),
        ([], '[mcp_servers.time]\ncommand = "uvx"\nargs = ["time"]\n'),
        (["time"], ENTRY),
        (["time"], f'{{"servers": {{"another-name": {ENTRY}}}}}'),
        (["time"], f'{{"mcpServers": {{"first": {{"command": "x"}}, "time": {ENTRY}}}}}'),
    ],
)
def test_a_readmes_snippet_is_read_and_an_option_replaces_its_placeholder(user, name, snippet):
    add(user, *name, "--snippet", "-", "--env", "KEY=a=b", answers=snippet)
    assert user.imported == {"time": {"command": "uvx", "args": ["time"], "env": {"KEY": "a=b"}}}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["add", "a"], "Give one of"),
        (["add", "a", "uvx", "--url", URL], "Give one of"),
        (["add", "a", URL], "Put --url before it"),
        (["add", "a", ENTRY], "Put --snippet before it"),
        (["add", "a", "--url", "nowhere"], "must start with http"),
        (["add", "a", "uvx", "--env", "KEY"], "NAME=VALUE"),
        (["add", "a", "uvx", "--env", "KEY=${NOT_SET_ANYWHERE}"], "NOT_SET_ANYWHERE is not set"),
        (["add", "a", "uvx", "--header", "A: b"], "takes --env"),
        (["add", "--snippet", ENTRY], "Give a name"),
        (["add", "--snippet", '{"theme": {}}'], "holds no server"),
        (["add", "--snippet", f'{{"a": {ENTRY}, "b": {ENTRY}}}'], "Name the one to add: a, b"),
        (["add", "taken", "uvx"], 'already has "taken"'),
        (["remove", "takne"], 'Did you mean "taken"'),
        (["disable", "other"], 'has no server "other"'),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(user, words, message):
    before = user.write("own/config.json", {"mcpServers": {"taken": DEAD}}).read_bytes()
    ran = user.run("server", *words)
    assert (ran.code, message in ran.text) == (1, True), ran.text
    assert user.config.read_bytes() == before


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("c.json", '{\n  "mcpServers": {\n    "a": {\n      // why\n      "command": "x"\n    }\n  }\n}\n'),
        ("c.toml", '# top\n[mcp_servers.a]\n# why\ncommand = "x"\n'),
        ("c.toml", '[mcp_servers.a]\n# why\ncommand = "x"\nenabled = true\n'),
    ],
)
def test_disable_and_enable_leave_the_file_as_it_was(user, file, text):
    config = user.write(file, text)
    user.places[1] = str(config)
    for command, status in (("disable", "disabled"), ("enable", "enabled")):
        assert user.run("server", command, "a").code == 0
        assert json.loads(user.run("server", "list", "--json").text)["servers"][0]["status"] == status
    assert config.read_text() == text


def test_list_shows_each_state_and_no_secret_and_starts_nothing(user):
    servers = {
        "a": user.server(clients=["cursor"]),
        "b": {"command": "x", "args": ["--token", "hunter2hunter2"], "env": {"KEY": "hunter2"}, "disabled": True},
        "c": {"command": "x", "denny": []},
    }
    user.write("own/config.json", {"mcpServers": servers})
    text = user.run("server", "list").text
    rows = [line.split()[:3] for line in text.splitlines() if line[:2] in ("a ", "b ", "c ")]
    assert rows == [["a", "enabled", "cursor"], ["b", "disabled", "all"], ["c", "misconfigured", "all"]]
    assert 'did you mean "deny"' in text
    assert "hunter2" not in text
    assert not user.started()


@pytest.mark.real_process
async def test_a_running_proxy_follows_the_commands(home):
    home.scripted("a", [tool("read")])
    snippet = json.dumps(home.servers.pop("a"))
    async with home.raw("--exposure", "all") as client:
        for words, listed in ((["add", "a", "--snippet", snippet], True), (["disable", "a"], False)):
            home.run("server", *words, save=False)

            async def follows(listed=listed):
                return ("a__read" in await client.tool_names()) == listed

            await eventually(follows)


def test_call_prints_the_result_and_fails_when_the_call_does(home):
    home.scripted("a", [tool("read"), tool("erase")], entry={"deny": ["erase"]})
    home.scripted("off", [tool("read")], entry={"disabled": True})
    assert json.loads(home.run("call", "a__read", "-", input='{"path": "é"}').stdout)["arguments"] == {"path": "é"}
    picture = {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]}
    assert "Not shown: image" in home.run("call", "a__read", json.dumps({"result": picture})).stderr
    assert home.json("call", "a__read", json.dumps({"result": picture}))["content"] == picture["content"]
    failure = {"content": [{"type": "text", "text": "disk full"}], "isError": True}
    for words, message in (
        (["a__read", json.dumps({"result": failure})], "disk full"),
        (["a__read", json.dumps({"error": {"code": -32000, "message": "on fire"}})], "on fire"),
        (["a__read", "{path"], "not JSON"),
        (["a__erase"], "no tool named"),
        (["off__read"], "not in use: disabled"),
    ):
        done = home.run("call", *words, check=False)
        assert (done.returncode, done.stdout, message in done.stderr) == (1, "", True), done.stderr


def test_undo_leaves_out_what_was_removed_and_hands_over_what_was_added(user):
    user.write("cursor", {"mcpServers": {"a": user.server("a"), "b": user.server("b")}})
    user.move("cursor")
    assert user.run("server", "remove", "a").code == 0
    said = add(user, "c", "--snippet", json.dumps(user.server("c", env={"KEY": "${SAMPLE_TOKEN}"})))
    assert "init --client cursor" in said
    add(user, "d", "--snippet", json.dumps(user.server("d", deny=["erase"])))
    expected = {"b": user.server("b"), "c": user.server("c", env={"KEY": "${env:SAMPLE_TOKEN}"})}
    assert 'does not get "d", since its "deny" would be lost' in user.move("cursor", "--undo")
    assert user.servers("cursor") == expected
    user.move("cursor")
    assert user.imported.keys() == {"b", "c", "d"}
    user.move("cursor", "--undo")
    assert user.servers("cursor") == expected


BEARER = {"Authorization": "Bearer ${SAMPLE_TOKEN}"}


@pytest.mark.parametrize(
    ("client", "entry"),
    [
        ("claude-code", {"type": "http", "url": URL, "headers": BEARER}),
        ("gemini", {"httpUrl": URL, "headers": BEARER}),
        ("codex", {"url": URL, "bearer_token_env_var": "SAMPLE_TOKEN"}),
        ("windsurf", {"serverUrl": URL, "headers": {"Authorization": "Bearer ${env:SAMPLE_TOKEN}"}}),
        ("claude-desktop", None),
    ],
)
def test_undo_spells_a_remote_server_as_the_client_does(user, client, entry):
    user.move(client)
    add(user, "docs", "--url", URL, "--header", "Authorization: Bearer ${SAMPLE_TOKEN}")
    user.move(client, "--undo")
    assert user.servers(client).get("docs") == entry


@pytest.mark.parametrize("also", ["in another client", "mended in both", "edited in the config"])
def test_a_mended_server_replaces_the_dead_entry(user, also):
    for client in ("claude-code",) if also == "edited in the config" else ("claude-code", "cursor"):
        user.write(client, {"mcpServers": {"sqlite": DEAD}})
    user.move("claude-code")
    rules = {"deny": ["erase"]} if also == "edited in the config" else {}
    user.write(
        "own/config.json", {**user.read("own/config.json"), "mcpServers": {"sqlite": {**DEAD, **rules, "clients": []}}}
    )
    user.write("claude-code", {"mcpServers": {**user.servers("claude-code"), "sqlite": user.server()}})
    if also == "mended in both":
        user.write("cursor", {"mcpServers": {"sqlite": user.server()}})
    for _ in range(2):
        user.move("claude-code")
        assert user.imported == {"sqlite": user.server(**rules, clients=["claude-code"])}


def test_a_shared_entry_that_works_is_not_replaced(user):
    for client in ("gemini", "cursor"):
        user.write(client, {"mcpServers": {"db": user.server("one")}})
    user.run("init")
    user.write("cursor", {"mcpServers": {"db": user.server("two")}})
    user.move("cursor")
    assert user.imported == {"db": user.server("one", clients=[]), "db-cursor": user.server("two", clients=["cursor"])}

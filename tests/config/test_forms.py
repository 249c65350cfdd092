"""A file as people save it gives the same servers as the clean one."""

import json
import os
import sys

import pytest

from contextengine.config.loading import load_config
from contextengine.config.servers.resolving import entry_from_flag

GIT = {"command": "uvx", "args": ["mcp-server-git"], "env": {"PORT": "80"}}
CLEAN = json.dumps({"mcpServers": {"git": GIT}}, indent=2)
URL = "http://127.0.0.1:9/mcp"


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KEY", "k1")
    monkeypatch.delenv("UNSET", raising=False)


@pytest.fixture
def load(tmp_path):
    def load(content, name="config.json", **options):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return load_config(file, **options)

    return load


@pytest.fixture
def entry(load):
    def entry(raw, **options):
        config = load({"mcpServers": {"s": raw}}, **options)
        assert not config.skipped
        return config.servers[0]

    return entry


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "// mine\n" + CLEAN.replace('"uvx",', '"uvx", /* it\'s in C:\\Users */'),
        CLEAN.replace('"80"', '"80",'),
        CLEAN.replace('"80"', "80"),
        CLEAN.replace("  ", "\u00a0"),
        CLEAN.replace("mcpServers", "servers"),
        CLEAN.replace('"uvx",', '"uvx", "command": "uvx",'),
        json.dumps({"editor.tabSize": 2, "mcp": {"servers": {"git": {**GIT, "type": "stdio"}}}}),
    ],
)
def test_every_way_of_saving_json_reads_the_same(load, text):
    assert load(text).servers == load(CLEAN).servers != ()


def test_toml_reads_the_same(load):
    text = '\ufeffmodel = "m"\r\n[mcp_servers.git]\r\ncommand = "uvx"\r\nargs = ["mcp-server-git"]\r\nenv.PORT = 80\r\n'
    assert load(text, "config.toml").servers == load(CLEAN).servers


@pytest.mark.parametrize(
    ("written", "clean"),
    [
        ({"httpUrl": URL}, {"url": URL, "transport": "http"}),
        ({"serverUrl": URL}, {"url": URL}),
        ({"url": f" {URL}", "type": "streamable-http", "command": ""}, {"url": URL, "transport": "http"}),
        ({"url": URL, "transport": "SSE"}, {"url": URL, "transport": "sse"}),
        ({"url": URL, "bearer_token_env_var": "KEY"}, {"url": URL, "headers": {"Authorization": "Bearer k1"}}),
        (
            {"url": URL, "env_http_headers": {"A": "KEY"}, "http_headers": {"B": 1}},
            {"url": URL, "headers": {"A": "k1", "B": "1"}},
        ),
        ({"url": URL, "auth": {"CLIENT_ID": "c"}}, {"url": URL, "oauth": {"client_id": "c"}}),
        ({"command": "npx -y 'a b'", "args": ["c"]}, {"command": "npx", "args": ["-y", "a b", "c"]}),
        ({"command": ["npx", "-y"], "env": None}, {"command": "npx", "args": ["-y"]}),
        ({"command": "x", "args": "one", "deny": "rm"}, {"command": "x", "args": ["one"], "deny": ["rm"]}),
        ({"command": "x", "env": {"A": True, "B": None}}, {"command": "x", "env": {"A": "true"}}),
        ({"command": "x", "env_vars": ["KEY", "UNSET"]}, {"command": "x", "env": {"KEY": "k1"}}),
        ({"command": "x", "excludeTools": ["a"], "deny": ["b"]}, {"command": "x", "deny": ["a", "b"]}),
        ({"command": "x", "enabled_tools": []}, {"command": "x", "allow": []}),
        ({"command": "x", "tools": {"a": {"approval_mode": "Prompt"}}}, {"command": "x", "ask": ["a"]}),
        (
            {"command": "x", "timeout": 90000, "startup_timeout_sec": 5},
            {"command": "x", "call_timeout": 90, "start_timeout": 5},
        ),
        ({"command": "x", "disabled": False, "autoApprove": [], "trust": True, "comment": "c"}, {"command": "x"}),
    ],
)
def test_each_clients_keys_mean_what_ours_do(entry, written, clean):
    assert entry(written).model_dump(mode="json", exclude_defaults=True) == {"name": "s", **clean}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((reference, "k1") for reference in ("${KEY}", "${env:KEY}", "$KEY", "${KEY:-x}", "${UNSET:-k1}")),
        ("${userHome}${/}a${pathSeparator}", "{home}/a/"),
        ("${workspaceFolder}:${workspaceFolderBasename}", "{home}/work:work"),
        ("~/a", "{home}/a"),
        ("--root=~/a", "--root={home}/a"),
        ("${file:~/token}", "from-a-file"),
        ("${$}{KEY}", "${KEY}"),
        *((plain, plain) for plain in ("pa$KEYword", "echo $1 ${1}", "~1.2", "for a in b:\n\tpass", "C:\\temp")),
    ],
)
def test_each_clients_variables_are_resolved_and_other_text_is_left(entry, tmp_path, written, value):
    (tmp_path / "token").write_text("from-a-file\n")
    read = entry({"command": "x", "args": [written], "env": {"A": written}}, project=tmp_path / "work")
    assert [*read.args, read.env["A"]] == [value.replace("{home}", str(tmp_path))] * 2


def test_a_bare_variable_inside_text_is_one_only_in_geminis_file(entry):
    raw = {"command": "x", "args": ["a-$KEY"]}
    assert (entry(raw, name=".gemini/settings.json").args, entry(raw).args) == (("a-k1",), ("a-$KEY",))


def test_an_argument_may_refer_to_the_entrys_own_env(entry):
    assert entry({"command": "x", "args": ["Auth:${UNSET}"], "env": {"UNSET": "v"}}).args == ("Auth:v",)


def test_a_number_keeps_its_spelling(load):
    assert load('{"servers": {"s": {"command": "uv", "args": [3.10, 8]}}}').servers[0].args == ("3.10", "8")


def test_a_projects_file_supplies_its_folder_for_relative_paths(entry, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/.env").write_bytes(b'\xef\xbb\xbfexport A="1 2"\r\n# note\r\nB=file\r\n')
    raw = {"command": "x", "args": ["${workspaceFolder}"], "cwd": "sub", "envFile": ".env", "env": {"B": "entry"}}
    read = entry(raw, name="work/.vscode/mcp.json")
    assert (read.args, read.cwd) == ((str(tmp_path / "work"),), str(tmp_path / "work/sub"))
    assert read.env == {"A": "1 2", "B": "entry"}


def test_a_path_with_a_space_is_one_command_whether_or_not_it_exists(entry, tmp_path):
    program = tmp_path / "My Tools/server"
    assert entry({"command": str(program)}).command == str(program)
    program.parent.mkdir()
    program.symlink_to(sys.executable)
    assert entry({"command": "My Tools/server", "cwd": str(tmp_path)}).command == "My Tools/server"


def test_disabled_servers_are_left_out_without_being_read(load):
    off = {"a": {"disabled": True}, "b": {"enabled": False, "url": "${UNSET}"}, "c": {"disabled": "true"}, "d": GIT}
    config = load({"mcpServers": {**off, "Café au lait": GIT}, "mcp": {"excluded": ["d"]}})
    assert ([s.name for s in config.servers], config.skipped, [*config.inactive]) == (["Café au lait"], {}, [*off])


def test_claude_codes_servers_for_a_project_come_only_with_that_project(load, tmp_path):
    local = {"mcpServers": {"db": GIT}, "disabledMcpServers": ["git"]}
    document = {"numStartups": 3, "mcpServers": {"git": GIT}, "projects": {str(tmp_path / "work"): local}}
    assert [s.name for s in load(document).servers] == ["git"]
    assert [s.name for s in load(document, project=tmp_path / "work").servers] == ["db"]


def test_a_server_keeps_to_its_clients_and_projects(load, monkeypatch, tmp_path):
    scopes = {"all": {}, "cursor": {"clients": ["cursor"]}, "work": {"projects": ["~/work"]}}
    document = {"mcpServers": {name: {**GIT, **scope} for name, scope in scopes.items()}}
    assert [s.name for s in load(document, project=tmp_path / "work2").servers] == ["all", "cursor"]
    monkeypatch.setenv("CONTEXTENGINE_CLIENT", "codex")
    assert [s.name for s in load(document, project=tmp_path / "work/src").servers] == ["all", "work"]


def test_a_server_from_a_flag_is_split_like_a_command_line():
    read = entry_from_flag("git=uvx mcp-server-git --repository '~/my work'")
    assert (read.command, read.args) == ("uvx", ("mcp-server-git", "--repository", f"{os.environ['HOME']}/my work"))


OPENCODE_GIT = {"type": "local", "command": ["uvx", "mcp-server-git"], "environment": {"PORT": "80"}}
ZED = {"theme": "One Dark", "agent_servers": {"mine": {"command": "agent"}}, "lsp": {}}


@pytest.mark.parametrize(
    "document",
    [
        {"mcpServers": {"git": {**GIT, "transportType": "stdio"}}},
        {**ZED, "context_servers": {"git": {**GIT, "source": "custom"}, "ext": {"settings": {}}}},
        {"context_servers": {"git": {"command": {"path": "uvx", "args": GIT["args"], "env": GIT["env"]}}}},
        {"server": {"port": 4096}, "model": "a/b", "mcp": {"git": OPENCODE_GIT, "off": {"enabled": False}}},
        {"mcp": {"timeout": {"startup": 5000}, "servers": {"git": OPENCODE_GIT}}},
    ],
)
def test_the_layouts_of_cline_zed_and_opencode_give_the_same_server(load, document):
    config = load(document)
    assert (config.servers, config.skipped, config.remarks) == (load(CLEAN).servers, {}, ())


def test_opencodes_references_and_timeouts_are_read(load, tmp_path):
    (tmp_path / "key.txt").write_text("k2\n")
    headers = {"A": "Bearer {env:KEY}", "B": "{file:key.txt}", "C": "{file:~/key.txt}", "D": "${env:KEY}"}
    remote = {"type": "remote", "url": URL, "headers": headers, "timeout": {"startup": 45000, "execution": 9000}}
    (server,) = load({"mcp": {"servers": {"s": remote}}}).servers
    assert server.headers == {"A": "Bearer k1", "B": "k2", "C": "k2", "D": "k1"}
    assert (server.start_timeout, server.call_timeout) == (45, 9)

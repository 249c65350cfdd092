"""A mistake gets a message with the file, the place and the remedy, and costs no more than it must."""

import json

import pytest

from contextengine.config.loading import load_config
from contextengine.core.errors import ConfigError


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("[]", "must hold an object"),
        ("{}".encode("utf-16"), "Save it as UTF-8"),
        ("{}".encode("utf-16-le"), "Save it as UTF-8"),
        ('{\n"mcpServers": {\n"a": {}\n"b": {}}}', "line 4, column 1: unexpected text"),
        ('{"mcpServers": {\n', "ends too early"),
        ("{\n“mcpServers”: {}}", "curly quotes"),
        ("```json\n{}\n```", "Markdown fence"),
        ("{\n# mine\n}", "starts with //"),
        ('[mcp_servers.a]\ncommand = "x"', "ends in .toml"),
        ('{"mcpServers": {"a":\n{"command": "C:\\Program Files\\App"}}}', "line 2: a single backslash"),
        ('{"mcpServers": {"a": {"command": "C:\\users\\me"}}}', "a single backslash"),
        ("[" * 100_000, "nested too deeply"),
        ("// a\n" * 60_000 + "{}", "must be plain JSON"),
        ('{"mcpServers": []}', '"mcpServers" must be an object'),
        ('{"mcpServers": {"a": {}}, "mcpServers": {}}', '"mcpServers" is given twice'),
        ('{"mcpservers": {}}', 'did you mean "mcpServers"?'),
        ('{"mcpServer": {}}', 'did you mean "mcpServers"?'),
        ('{"mcpServers": {}, "contextEngine": {}}', 'did you mean "contextengine"?'),
        ('{"git": {"command": "x"}}', 'Put it inside "mcpServers"'),
        ('{"mcpServers": {}, "route_budget": 500}', '"route_budget" belongs under "contextengine"'),
        ('{"mcpServers": {}, "deny": ["a"]}', '"deny" belongs in the entry'),
        ('{"mcpServers": {"contextengine": {"exposure": "all"}}}', 'belongs beside "mcpServers"'),
        ('{"contextengine": {"deny": ["a"]}}', '"deny" belongs in the entry'),
        ('{"contextengine": {"route_budgit": 500}}', 'did you mean "route_budget"?'),
        ('{"contextengine": {"exposure": "some"}}', "'auto', 'routed', 'stable' or 'all'"),
        ('{"contextengine": {"role": "a", "role": "b"}}', '"role" is given twice'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_file_is_named_with_the_cause(tmp_path, content, message):
    file = tmp_path / "config.json"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ConfigError) as refusal:
        load_config(file)
    assert str(file) in str(refusal.value)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[mcp_servers.a]\ncommand = "C:\\Users"', "line 2.*single backslash"),
        ("[a]\n[a]\n", "line 2.*twice"),
        ("a =\u00a01", "no-break space"),
        ("a = 1\rb = 2", "carriage return"),
    ],
)
def test_broken_toml_is_named_with_the_cause(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "config.toml")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        *((f'"{key}": ["rm"]', 'did you mean "deny"?') for key in ("denny", "dney", "Deny", "denied", "blocklist")),
        ('"aks": ["rm"]', 'did you mean "ask"?'),
        ('"readOnly": ["a"]', 'did you mean "read_only"?'),
        ('"disable": true', 'did you mean "disabled"?'),
        ('"tools": {"rm": {"approval_mode": "promt"}}', "an approval mode must be one of"),
        ('"disabled": "maybe"', "must be true or false"),
        ('"deny": ["a"], "deny": ["b"]', '"deny" is given twice'),
        ('"deny": "a, b"', '"deny" must be a list'),
        ('"deny": ["a,b"]', "its own quotes"),
        ('"args": "-y server"', '"args" must be a list'),
        ('"args": ["C:\\temp\\new"]', "a single backslash"),
        ('"cwd": "work\\bin"', "a single backslash"),
        ('"env": ["A=1"]', '"env" must be an object'),
        ('"env": {"A": {"b": 1}}', '"env.A" takes only text'),
        ('"env": {"A": "${NOT_SET_ANYWHERE}"}', "NOT_SET_ANYWHERE is not set"),
        ('"env": {"A": "$NOT_SET_ANYWHERE"}', "NOT_SET_ANYWHERE is not set"),
        ('"env": {"A": "${input:api-key}"}', "${input:api-key} is filled in by the editor"),
        ('"args": ["${workspaceFolder}"]', "pass --project"),
        ('"envFile": "missing.env"', "missing.env"),
        ('"url": "http://127.0.0.1:9"', 'either "command"'),
        ('"allow": ["a"], "includeTools": ["b"]', "keep one"),
        ('"clients": ["cursr"]', "did you mean cursor?"),
        ('"call_timeout": "soon"', '"call_timeout"'),
        ('"args": ["-m", "contextengine", "serve", "--config", "{file}"]', "the proxy itself"),
        ('"args": []}, "bad": {"command": "y"', "given twice"),
    ],
)
def test_a_broken_entry_loses_only_its_own_server(tmp_path, members, message):
    file = tmp_path / "config.json"
    members = members.replace("{file}", str(file))
    file.write_text(f'{{"mcpServers": {{"bad": {{"command": "x", {members}}}, "good": {{"command": "x"}}}}}}')
    config = load_config(file)
    assert [server.name for server in config.servers] == ["good"]
    assert config.skipped["bad"].startswith(f"{file}: mcpServers.bad: ")
    assert message in config.skipped["bad"]


def test_two_proxies_cannot_front_each_other(tmp_path, monkeypatch):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    for file, other in ((first, second), (second, first)):
        entry = {"command": "contextengine", "args": ["serve", f"--config={other}"]}
        file.write_text(json.dumps({"mcpServers": {"next": entry}}))
    for name, value in load_config(first).servers[0].env.items():
        monkeypatch.setenv(name, value)
    assert "the proxy itself" in load_config(second).skipped["next"]


def test_a_key_with_no_effect_is_remarked_on(tmp_path):
    file = tmp_path / "config.json"
    file.write_text(json.dumps({"mcpServers": {"a": {"command": "x", "exposure": "all", "colour": "red"}}}))
    assert [remark.split("mcpServers.a: ")[1] for remark in load_config(file).remarks] == [
        '"exposure" has no effect here; it belongs under "contextengine".',
        '"colour" is not known, and has no effect.',
    ]

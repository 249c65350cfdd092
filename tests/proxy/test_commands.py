"""The commands, as a user types them."""

import shlex
import subprocess
import sys

import contextengine
from tests.support.home import tool


def test_version():
    shown = subprocess.run([sys.executable, "-m", "contextengine", "--version"], capture_output=True, text=True)
    assert shown.stdout == f"contextengine {contextengine.__version__}\n"


def test_catalog_reports_every_server_and_exits_zero_though_some_are_bad(home):
    home.scripted("good", [tool("work"), tool("hidden")], entry={"deny": ["hidden"]})
    home.servers |= {"absent": {"command": "no-such-command-anywhere"}, "unfinished": {"args": []}}
    servers = {server["name"]: server for server in home.json("catalog")["servers"]}

    assert {name: server["status"] for name, server in servers.items()} == {
        "good": "ready",
        "absent": "failed",
        "unfinished": "failed",
    }
    assert [(listed["name"], listed["tool"]) for listed in servers["good"]["tools"]] == [("good__work", "work")]
    assert "was not found" in servers["absent"]["error"]
    assert '"command"' in servers["unfinished"]["error"]


def test_run_takes_a_server_from_the_command_line_and_is_traced_without_secrets(home):
    home.scripted("weather", [tool("forecast", "Get the \x1b[31mweather forecast."), tool("tides")])
    entry = home.servers.pop("weather")
    flag = f"weather={shlex.join([entry['command'], *entry['args']])}"
    secret = "ghp_" + "a1B2" * 9

    shown = home.run("run", f"forecast with {secret}", "--mcp", flag).stdout
    traces = home.run("traces").stdout

    assert "weather__forecast" in shown
    assert "to list every tool" in shown
    assert "\x1b" not in shown
    assert "forecast with [redacted]" in traces
    assert not any(secret.encode() in file.read_bytes() for file in home.data.rglob("*") if file.is_file())


def test_a_broken_config_names_the_file_and_the_place_on_stderr_alone(home):
    home.config.write_text('{\n  "mcpServers": {\n    "git": {"command": "uvx" "args": []}\n  }\n}')
    done = home.run("serve", save=False, check=False, stdin=subprocess.DEVNULL)

    assert (done.returncode, done.stdout) == (1, "")
    assert str(home.config) in done.stderr
    assert "line 3" in done.stderr


def test_a_data_folder_that_cannot_be_used_is_named_with_the_remedy(home):
    home.data.write_text("a file, not a folder")
    done = home.run("catalog", check=False)

    assert done.returncode == 1
    assert "--data-dir" in done.stderr


async def test_lists_routes_calls_and_server_states_are_all_traced(home):
    home.scripted("shop", [tool("buy")])
    async with home.raw() as client:
        await client.tools()
        await client.call("ce_route", query="buy")
        await client.call("shop__buy", exit=3)
    traces = {
        (trace["kind"], trace["spans"][0]["attributes"].get("state")): trace for trace in home.json("traces")["traces"]
    }

    assert traces.keys() == {("list", None), ("route", None), ("call", None), ("server", "ready"), ("server", "failed")}
    assert traces["list", None]["tokens"]["tools"] > 0
    assert "exited with code 3" in traces["server", "failed"]["spans"][0]["error"]


def test_the_commands_reach_a_projects_servers_and_another_workspace(home):
    home.scripted("notes", [tool("jot")], entry={"projects": [str(home.path)]})
    routed = home.json("run", "jot", "--project", str(home.path), "--workspace", "acme")
    assert routed["tools"][0]["name"] == "notes__jot"
    assert "only with --project" in home.run("login", "notes", check=False).stderr
    assert "workspace acme" in home.run("learned", "--reset", "--workspace", "acme").stdout

"""Nothing outlives the proxy, and it runs on whatever its standard streams are."""

import json
import os
import sys

import psutil
import pytest

from contextengine.downstream.stdio import process, windows
from tests.relay.support import HttpClient, act, add, alive, engine_of, failure, gone, report
from tests.support.platforms import WINDOWS, posix_only
from tests.support.raw import text

# macOS cannot follow a process that has left its group.
DESCENDANTS = ["plain"] if sys.platform == "darwin" else ["plain", "detached", "orphan"]
SIGTERM = pytest.param("SIGTERM", marks=posix_only("Windows has no signal that asks a process to end"))


async def family(client):
    """A server that ignores EOF and SIGTERM, what it has started, and the reaper or launcher above it."""
    seen = await act(client, "stubborn", spawn=DESCENDANTS)
    above = psutil.Process(seen["pid"]).parent()
    pids = [seen["pid"], *seen["spawned"], *([] if is_proxy(above) else [above.pid])]
    assert all(map(alive, pids))
    return pids


def is_proxy(process):
    return "serve" in process.cmdline()


def end_proxy(server, ending):
    """The proxy itself, and not a launcher above it."""
    proxy = next(filter(is_proxy, psutil.Process(server).parents()))
    assert psutil.Process() in proxy.parents()
    if ending == "SIGKILL":
        proxy.kill()
    else:
        proxy.terminate()
    return proxy.pid


@pytest.mark.parametrize("ending", ["EOF", SIGTERM, "SIGKILL"])
@pytest.mark.real_process
async def test_no_descendant_outlives_a_proxy_on_stdio(home, ending):
    add(home, "stubborn", fault="stubborn")
    async with home.raw() as client:
        pids = await family(client)
        if ending != "EOF":
            end_proxy(pids[0], ending)
            await client.process.wait()
    if ending == "SIGKILL" or WINDOWS:  # there the system ends them, and nobody waits for it
        await gone(*pids)
    assert list(filter(alive, pids)) == []
    assert ending == "SIGKILL" or client.process.returncode == 0


@pytest.mark.parametrize("ending", [SIGTERM, "SIGKILL"])
async def test_no_descendant_outlives_a_proxy_on_http(home, ending):
    add(home, "stubborn", fault="stubborn")
    async with home.http() as url, HttpClient.connect(url) as client:
        pids = await family(client)
        await act(client, "stubborn", log_later="after the call")  # a shared process's only client still hears it
        assert (await client.notification("notifications/message"))["data"] == "after the call"
        await gone(end_proxy(pids[0], ending), *pids)


@posix_only("Windows has job objects in place of the reaper")
async def test_servers_start_again_after_their_reaper_was_killed(home):
    add(home, "local")
    async with engine_of(home) as engine:
        pid = report(await engine.call("local__act"))["pid"]
        reaper = psutil.Process(pid).parent()
        assert reaper.ppid() == os.getpid()
        reaper.kill()
        await gone(pid)
        assert report(await engine.call("local__act"))["pid"] != pid


def test_requests_from_a_file_are_answered_before_the_proxy_exits(home):
    add(home, "local")
    requests = home.path / "requests.jsonl"
    opening = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}}
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "local__act"}}
    requests.write_text(f"{json.dumps(opening)}\r\n\r\nnot json\r\n{json.dumps(call)}", encoding="utf-8-sig")
    with requests.open() as file:
        messages = map(json.loads, home.run("serve", stdin=file).stdout.splitlines())
    # A slow start adds a notification that the list of tools has changed.
    answers = {message["id"]: message for message in messages if "method" not in message}
    assert answers[1]["result"]["protocolVersion"] == "2025-06-18"
    assert answers[None]["error"]["code"] == -32700
    assert report(answers[2]["result"])["label"] == "local"


def write_launcher(script):
    script.parent.mkdir(exist_ok=True)
    script.write_text(f'@"{sys.executable}" %*\n' if WINDOWS else f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    script.chmod(0o755)


async def test_a_command_is_found_by_its_entrys_own_path_and_folder(home):
    folder = home.path / "my tools"
    write_launcher(folder / ("launcher.cmd" if WINDOWS else "launcher"))
    path = {"Path" if WINDOWS else "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    add(home, "by-path", entry={"command": "launcher", "env": path})
    add(home, "by-folder", entry={"command": "./launcher", "cwd": str(folder)})
    async with engine_of(home) as engine:
        for name in home.servers:
            assert report(await engine.call(f"{name}__act"))["label"] == name


async def test_the_windows_transport_finds_a_cmd_command_and_keeps_the_same_promises(home, monkeypatch):
    monkeypatch.setattr(process, "open_process", windows.open_process)
    write_launcher(home.path / "launcher.cmd")
    monkeypatch.setenv("PATH", f"{home.path}{os.pathsep}{os.environ['PATH']}")
    home.settings["result_budget"] = 0
    add(home, "local", fault="stubborn", entry={"command": "launcher"})
    add(home, "missing", entry={"command": "no-such-command"})
    async with engine_of(home) as engine:
        assert (
            report(await engine.call("local__act", {"junk": True, "say": "\ud83d"}))["params"]["arguments"]["say"]
            == "\ud83d"
        )
        assert len(text(await engine.call("local__act", {"size": 10_000_000}))) == 10_000_000
        assert "nested deeper than the limit" in failure(await engine.call("local__act", {"depth": 300}))
        assert "was not found" in failure(await engine.call("missing__act"))
        crash = failure(await engine.call("local__act", {"exit": 3, "say": "last words"}))
        assert "exited with code 3. Its stderr ends: last words" in crash
        pid = report(await engine.call("local__act"))["pid"]
    await gone(pid)

"""The real `serve` process, real clients, and the public reference servers."""

import json
import subprocess
import sys

from tests.support import reference
from tests.support.raw import routed, text


async def test_a_client_routes_and_calls_the_git_and_time_servers(home, era, repository):
    home.servers = {"git": reference.git(repository), "time": reference.time()}
    async with home.client(era=era) as client:
        assert client.protocol_version == {"handshake": "2025-11-25", "stateless": "2026-07-28"}[era]
        assert all(tool.name.startswith("ce_") for tool in (await client.list_tools()).tools)

        status = await client.call_tool("git__git_status", {"repo_path": str(repository)})
        now = await client.call_tool("ce_read", {"name": "time.get_current_time", "arguments": {"timezone": "UTC"}})
        route = await client.call_tool("ce_route", {"query": "show the working tree status"})

    assert "unsaved.txt" in text(status)
    assert json.loads(text(now))["timezone"] == "UTC"
    assert routed(route)[0] == "git__git_status"
    assert "repo_path" in text(route)
    assert route.structured_content is None


@reference.needs_node
async def test_a_client_writes_and_reads_through_the_node_servers(home, era, tmp_path):
    home.servers = {"files": reference.filesystem(tmp_path), "everything": reference.everything()}
    note = {"path": str(tmp_path / "note.txt")}
    async with home.client(era=era) as client:
        await client.call_tool("ce_call", {"name": "files__write_file", "arguments": {**note, "content": "héllo"}})
        read = await client.call_tool("ce_read", {"name": "files__read_text_file", "arguments": note})
        image = await client.call_tool("everything__get-tiny-image")

    assert text(read) == "héllo"
    assert "image" in [part.type for part in image.content]


@reference.needs_node
def test_the_typescript_sdk_completes_a_route_and_a_call(home):
    home.servers = {"everything": reference.everything()}
    home.run("catalog")
    command = ["node", str(reference.NODE_FOLDER / "client.js"), *home.command("serve")]
    report = json.loads(subprocess.run(command, env=home.environment, stdout=subprocess.PIPE, check=True).stdout)

    assert report["best"] == "everything__get-sum"
    assert report["best"] in report["listed"]
    assert "42" in report["text"]


def test_the_demo_does_the_whole_job_and_leaves_the_users_folders_alone(home, tmp_path, count_tokens):
    folders = {"XDG_CONFIG_HOME": str(tmp_path / "xdg-config"), "XDG_DATA_HOME": str(tmp_path / "xdg-data")}
    command = [sys.executable, "-m", "contextengine", "demo"]
    environment = {**home.environment, **folders, "HF_HUB_OFFLINE": "1"}
    shown = subprocess.run(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout

    assert '"timezone":"Asia/Tokyo","datetime"' in shown.replace(" ", "").replace("\n", "")
    assert "Add a README" in shown
    assert "Thursdays" in shown.partition("> ce_recall")[2]
    assert "without the proxy" in shown
    assert list(tmp_path.iterdir()) == []

"""A database that is corrupt, unwritable, deleted or replaced, and several windows on one."""

import asyncio
import json
import shutil
import socket
import sqlite3
import sys
from contextlib import closing

import psutil
import pytest

from tests.support.home import tool
from tests.support.platforms import WINDOWS, posix_only
from tests.support.raw import text
from tests.support.waiting import eventually

pytestmark = pytest.mark.real_process
OPEN_FILES_CAN_GO = posix_only("Windows lets nobody delete or replace a file that is open")
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limits, or reads its maps")


def stored(home):
    return sorted(record["text"] for record in home.json("memory", "export")["records"])


async def remembers(client, note):
    for _ in range(300):
        if not (await client.call("ce_remember", text=note)).get("isError"):
            return
        await asyncio.sleep(0.1)
    raise AssertionError("memory did not recover")


def corrupt(home):
    (home.data / "contextengine.db").write_bytes(b"not a database " * 1000)

    def repair():
        said = " ".join(home.run("doctor", "--repair", check=False).stdout.split())
        assert "Approvals were lost" in said and "pay is new and is withheld" in said
        home.run("approve", "bank", "--yes")

    return repair


def unwritable(home):
    """A file in the folder's place stops even root."""
    shutil.rmtree(home.data)
    home.data.touch()
    return home.data.unlink


@pytest.mark.parametrize(("break_it", "said"), [(corrupt, "is corrupt"), (unwritable, "permissions and free space")])
@OPEN_FILES_CAN_GO
async def test_calls_and_routes_go_on_without_the_store_and_memory_recovers(home, break_it, said):
    home.scripted("desk", [tool("echo", "Repeat the words.")])
    home.scripted("bank", [tool("pay")], entry={"on_change": "block"})
    home.save()
    repair = break_it(home)
    async with home.raw() as client:
        assert "hello" in text(await client.call("desk__echo", word="hello"))
        assert "desk__echo" in text(await client.call("ce_route", query="repeat the words"))
        for refused in (await client.call("ce_remember", text="Lost"), await client.call("bank__pay")):
            assert refused["isError"] and said in text(refused)
        doctor = home.run("doctor", check=False)
        assert doctor.returncode == 1 and said in " ".join(doctor.stdout.split())
        repair()
        await remembers(client, "Kept")
        assert not (await client.call("bank__pay")).get("isError")
    assert stored(home) == ["Kept"] and "Traceback" not in home.log.read_text()


async def test_tools_are_listed_and_called_while_postgresql_is_out_of_reach(home):
    home.scripted("desk", [tool("echo")])
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        home.settings["database"] = f"postgresql://127.0.0.1:{unused.getsockname()[1]}/db"
        async with home.raw() as client:
            assert "ce_route" in str(await client.request("tools/list"))
            assert "hello" in text(await client.call("desk__echo", word="hello"))
            assert "Cannot connect" in text(await client.call("ce_remember", text="Lost"))


@ON_LINUX
async def test_a_full_disk_stops_only_the_writes(home):
    resource = pytest.importorskip("resource")
    home.scripted("desk", [tool("echo")])
    async with home.raw() as client:
        await remembers(client, "Before")
        proxy = psutil.Process(client.process.pid)
        proxy.rlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
        assert "free space" in text(await client.call("ce_remember", text="Lost"))
        assert "hello" in text(await client.call("desk__echo", word="hello"))
        assert "desk__echo" in text(await client.call("ce_route", query="echo"))
        proxy.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        await remembers(client, "After")
    assert stored(home) == ["After", "Before"]


@pytest.mark.parametrize("fault", ["folder deleted", "file deleted", "log deleted", "backup put back"])
@OPEN_FILES_CAN_GO
async def test_no_write_is_acknowledged_into_a_file_that_is_gone(home, fault):
    file, backup = home.data / "contextengine.db", home.path / "backup.db"
    async with home.raw() as client, home.raw(save=False) as other:
        await remembers(other, "First note")
        with closing(sqlite3.connect(file)) as live, closing(sqlite3.connect(backup)) as copy:
            live.backup(copy)
        await remembers(client, "Second note")
        assert "Second" in text(await client.call("ce_recall", query="note"))
        faults = {"folder deleted": lambda: shutil.rmtree(home.data), "file deleted": file.unlink}
        faults |= {"log deleted": file.with_suffix(".db-wal").unlink, "backup put back": lambda: backup.replace(file)}
        faults[fault]()
        await remembers(client, "Third note")
        recalled = text(await other.call("ce_recall", query="note"))
        client.process.kill()
    expected = {"log deleted": ["First", "Second"], "backup put back": ["First"]}.get(fault, [])
    assert stored(home) == [f"{word} note" for word in (*expected, "Third")]
    assert all((word in recalled) == (word in expected) for word in ("First", "Second"))


@pytest.mark.parametrize("damage", ["a page"] if WINDOWS else ["a page", "the header", "the end"])
def test_doctor_sets_a_damaged_file_aside_and_rescues_the_rest(home, damage):
    notes = [
        {"entity": "user", "text": f"Note word{n}x " + "padding " * 40, "visibility": ["sales"]} for n in range(300)
    ]
    (exported := home.path / "notes.json").write_text(json.dumps({"records": notes}))
    home.run("memory", "import", exported)
    file = home.data / "contextengine.db"
    content = bytearray(file.read_bytes())
    page = content.index(b"Note word150x") // 4096 * 4096
    spoilt = {"a page": slice(page, page + 4096), "the header": slice(0, 100), "the end": slice(page, None)}[damage]
    content[spoilt] = b"" if damage == "the end" else b"\xff" * len(content[spoilt])
    file.write_bytes(content)

    assert json.loads(home.run("doctor", "--json", check=False).stdout)["store"]["status"] == "corrupt"
    assert "Rescued" in home.run("doctor", "--repair").stdout
    [aside] = home.data.glob("*.damaged-*[0-9]")
    assert aside.read_bytes() == content and home.json("doctor")["store"]["status"] == "ok"
    assert len(stored(home)) >= {"a page": 285, "the header": 300, "the end": 100}[damage]
    assert "word7x" in home.run("memory", "recall", "word7x", "--role", "sales").stdout


def has_the_model(client):
    return any("/tokenizers/" in each.path for each in psutil.Process(client.process.pid).memory_maps())


@ON_LINUX
async def test_one_window_embeds_and_another_takes_over_when_it_dies(home, embedding_model):
    home.settings["embedding_model"] = embedding_model
    home.run("catalog")  # so that the tools have their vectors
    async with home.raw() as earlier:  # and their counts are known
        await earlier.request("tools/list")
        await earlier.call("ce_route", query="anything")
    notes = [{"entity": "user", "text": f"Note {n}: " + "many words " * 40} for n in range(600)]
    (exported := home.path / "notes.json").write_text(json.dumps({"records": notes}))

    def embedded():
        return home.sql("SELECT count(vector) FROM records")[0][0]

    async with home.raw() as first, home.raw() as second:
        for client in (first, second):
            assert not (await client.call("ce_status", server="")).get("isError")
            assert await client.request("tools/list")
        idle = [psutil.Process(client.process.pid).memory_maps() for client in (first, second)]
        assert not any("tiktoken" in each.path or "tokenizers" in each.path for maps in idle for each in maps)
        home.run("memory", "import", exported, save=False)
        before = embedded()
        await eventually(lambda: embedded() > before + 100)
        [worker] = filter(has_the_model, (first, second))
        worker.process.kill()
        assert embedded() < len(notes)
        while (done := embedded()) < len(notes):  # at the lowest priority, so a busy machine makes it slow
            await eventually(lambda: embedded() > done)

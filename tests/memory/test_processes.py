import asyncio
import json
import random
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from contextengine import ContextEngine
from tests.memory.helpers import ids
from tests.support.raw import text
from tests.support.waiting import eventually


@pytest.mark.first_run
async def test_six_processes_open_one_new_file_write_and_are_killed_and_nothing_acknowledged_is_lost(home):
    home.save()
    command = [sys.executable, Path(__file__).with_name("writer.py"), home.config, home.data]
    options = {"env": home.environment, "stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    writers = [await asyncio.create_subprocess_exec(*command, f"writer{n}", **options) for n in range(6)]
    chance = random.Random(6)

    async def acknowledged(writer, writes, delay):
        lines = [await writer.stdout.readline() for _ in range(writes)]
        assert all(lines), "a writer failed"
        await asyncio.sleep(delay)
        writer.kill()
        return b"".join([*lines, await writer.stdout.read()]).decode().split()

    try:
        for writer in writers:
            assert await writer.stdout.readline()
        for writer in writers:
            writer.stdin.write(b"\n")
        kills = (acknowledged(writer, chance.randint(10, 40), chance.random() / 20) for writer in writers)
        promised = {id for some in await asyncio.gather(*kills) for id in some}
    finally:
        for writer in writers:
            if writer.returncode is None:
                writer.kill()
            await writer.wait()

    async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
        assert promised <= {record["id"] for record in (await engine.memory.export())["records"]}
        assert len((await engine.memory.recall("writer3", limit=3, deep=True)).records) == 3
    with closing(sqlite3.connect(engine.runtime.database.path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.real_process
async def test_clients_share_the_memory_of_a_project_named_by_flag_or_by_root(home):
    project = home.path / "my shop"
    project.mkdir()
    root = {"uri": project.as_uri()}
    roots = {"capabilities": {"roots": {}}, "answers": {"roots/list": lambda _: {"roots": [root]}}}
    async with (
        home.raw("--role", "sales", **roots) as by_root,
        home.raw("--role", "support", "--project", str(project), era="stateless") as by_flag,
    ):
        shared = ids(await by_root.call("ce_remember", text="pnpm", key="package_manager"))
        shared += ids(await by_root.call("ce.remember", text="Prefers short answers", entity="user"))
        await by_root.call("ce_remember", text="Margin is 40%", visibility=["sales"])
        await by_root.call("ce_remember", text="Pays late", entity="acme")
        await by_root.call("ce_remember", text="For sale", entity="hush", visibility=["sales"])
        state = await by_flag.call("ce_recall", {})

        root["uri"] = (home.path / "blog").as_uri()
        by_root.send({"method": "notifications/roots/list_changed"})
        assert "/blog, readable" in text(await by_root.call("ce_remember", text="Uses Hugo"))

        home.settings["memory"] = False
        home.save()
        await eventually(lambda: re.search("memory.* takes effect when the proxy restarts", home.log.read_text()))
    assert ids(state) == shared
    assert text(state).startswith(f"# project:{project.resolve().as_posix()}\n")
    assert text(state).endswith("Other entities: acme.")


def test_the_command_reaches_another_workspace_and_prints_any_letter_into_a_windows_pipe(home):
    home.environment["PYTHONIOENCODING"] = "cp1252"
    home.run("memory", "remember", "東京 🙂", "--key", "city", "--workspace", "acme")
    assert "city = 東京 🙂" in home.run("memory", "facts", "--workspace", "acme").stdout
    assert home.sql("SELECT workspace FROM records") == [("acme",)]


def test_the_command_imports_recalls_exports_and_erases(home):
    file = home.path / "saved by an editor.json"
    records = [{"entity": "acme", "key": "plan", "text": text} for text in ("free", "pro \x1b[31m")]
    file.write_text(json.dumps({"records": records}), encoding="utf-8-sig")
    assert home.json("memory", "import", str(file)) == {"added": 2, "skipped": 0}
    assert "plan = pro \ufffd[31m (" in home.run("memory", "recall", "plan", "--entity", "acme").stdout
    assert [record["version"] for record in json.loads(home.run("memory", "export").stdout)["records"]] == [1, 2]
    assert "Erased 2 records" in home.run("memory", "erase", "--entity", "acme").stdout

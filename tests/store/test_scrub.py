import random
import sqlite3
from contextlib import closing

import pytest

from contextengine.store.database import Database
from tests.memory.helpers import stored_bytes


@pytest.mark.parametrize(
    ("seed", "setting"),
    [(0, "page_size=4096"), (2, "page_size=4096"), (3, "page_size=512"), (0, "auto_vacuum=INCREMENTAL")],
)
async def test_the_copies_that_rebalancing_leaves_are_scrubbed_and_do_not_come_back_from_a_cache(home, seed, setting):
    chance = random.Random(seed)
    marks = chance.choices(["qaaaq", "qbbbq", "qcccq"], k=4000)
    rows = [(f"{chance.getrandbits(40):x}{mark}", "x" * chance.randrange(300) + mark) for mark in marks]
    home.data.mkdir(parents=True, exist_ok=True)
    database = Database(home.data)
    with closing(sqlite3.connect(database.path)) as other:
        for pragma in (setting, "journal_mode=WAL", "secure_delete=ON"):
            other.execute(f"PRAGMA {pragma}")
        other.execute("CREATE TABLE notes (id TEXT PRIMARY KEY, text TEXT, times INTEGER DEFAULT 2)")
        other.executemany("INSERT INTO notes (id, text) VALUES (?, ?)", rows)
        for mark in ("qaaaq", "qbbbq"):
            other.execute("DELETE FROM notes WHERE id LIKE ?", [f"%{mark}"])
            other.commit()
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)")

        def copies():
            return sum(map(stored_bytes(home).count, (b"qaaaq", b"qbbbq")))

        assert copies(), "secure_delete left nothing, so this seed proves nothing"
        assert await database.scrub()
        assert copies() == 0
        with other:
            other.execute("UPDATE notes SET times = 3")
        assert copies() == 0
        assert sorted(other.execute("SELECT id, text FROM notes")) == sorted(row for row in rows if "qcccq" in row[0])
        assert other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

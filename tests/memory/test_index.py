"""The index that a process keeps follows the store, whoever changes it; and writes that commit together stay apart."""

import asyncio
from datetime import timedelta

import pytest

from contextengine.core.errors import CallRefused
from tests.memory.helpers import texts

pytestmark = pytest.mark.both_stores


async def test_another_engines_writes_replacements_compaction_and_erasures_are_seen_at_once(start):
    reader, writer = (await start()).memory, (await start()).memory

    async def found(query="kettle"):
        return sorted(texts(await reader.recall(query, entity="shop")))

    assert await found() == []
    red = (await writer.remember("A red kettle.", entity="shop")).record
    assert await found() == ["A red kettle."]
    await writer.remember("kettles: 3", key="stock", entity="shop")
    await writer.remember("kettles: 2", key="stock", entity="shop")
    blue = (await writer.remember("A blue kettle.", entity="shop")).record
    assert await found() == ["A blue kettle.", "A red kettle.", "kettles: 2"]
    await writer.remember("A blue kettle.", entity="shop", replaces=[red.id])
    assert await found() == ["A blue kettle.", "kettles: 2"]
    await writer.erase(id=blue.id)
    assert await found() == ["A red kettle.", "kettles: 2"]
    await reader.settle()
    [summary] = (await writer.compact(unused_for=timedelta(0))).summaries
    assert await found() == [summary.text]
    await writer.erase(entity="shop")
    await writer.remember("A new kettle.", entity="shop")
    assert await found() == ["A new kettle."]


async def test_many_writes_and_recalls_at_once_lose_nothing_and_a_refused_write_spoils_no_other(memory):
    async def write(number):
        sources = ["m000000000000"] * (number % 7 == 0)
        try:
            await memory.remember(f"parcel {number}", sources=sources)
        except CallRefused:
            return None
        assert f"parcel {number}" in texts(await memory.recall(str(number)))
        return f"parcel {number}"

    written = set(await asyncio.gather(*map(write, range(70)))) - {None}
    assert len(written) == 60
    assert set(texts(await memory.recall("parcel", limit=100))) == written


async def test_a_record_from_a_process_that_knows_no_revisions_is_seen(home, memory):
    await memory.remember("Paris", key="city")
    assert texts(await memory.recall("city")) == ["Paris"]
    same = "workspace, entity, kind, key, used, restricted, pinned, cold, conceded, asks, length, visibility, sources"
    home.sql(
        f"INSERT INTO records (id, digest, text, time, written, details, {same}) "
        f"SELECT 'm000000000001', 'other', 'Rome', time + 1, written + 1, details, {same} FROM records"
    )
    assert "Paris" not in texts(await memory.recall("city"))

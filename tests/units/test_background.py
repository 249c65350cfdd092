"""A background loop outlives a failure that nobody foresaw."""

from contextengine import ContextEngine
from tests.support.waiting import eventually


async def test_old_results_are_still_removed_after_an_unexpected_error(tmp_path, monkeypatch, caplog):
    rounds = []

    async def expire(*_):
        rounds.append("tried")
        if len(rounds) == 1:
            raise RuntimeError("unforeseen")

    monkeypatch.setattr("contextengine.store.results.ResultStore.expire", expire)
    async with ContextEngine(cache_dir=tmp_path, downloads=False, embedding_model=None, result_ttl=1):
        await eventually(lambda: len(rounds) > 1)
    assert "unforeseen" in caplog.text

"""Large and odd messages to and from a server over HTTP."""

import pytest

from tests.relay.support import engine_of, failure, remote, report
from tests.support.raw import text


@pytest.fixture(params=["json", "stream", "sse"])
async def engine(home, request):
    home.settings["result_budget"] = 0
    with remote(home, "far", request.param):
        async with engine_of(home) as engine:
            yield engine


async def test_ten_megabytes_go_both_ways_and_nothing_unknown_is_lost(engine):
    large = {"content": [{"type": "text", "text": "ten bytes." * 2**20}]}
    assert text(await engine.call("far__act", {"result": large})) == text(large)
    odd = {
        "content": [{"type": "hologram", "frames": [None]}],
        "structuredContent": {"half": "\ud83d"},
        "unknown": None,
    }
    assert await engine.call("far__act", {"result": odd}) == odd


async def test_a_result_past_a_limit_is_refused_and_the_next_call_works(engine):
    for todo, cause in (({"depth": 130}, "128 levels"), ({"depth": 300}, "128 levels"), ({"size": 2**26}, "64 MiB")):
        assert f"the limit of {cause}" in failure(await engine.call("far__act", todo))
        assert report(await engine.call("far__act"))["label"] == "far"

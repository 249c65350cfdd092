import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from contextengine import AssembledContext, ConfigError, ContextEngine, SyncContextEngine
from tests.sdk.support import SERVERS, call, names, sent


def test_the_engine_works_with_no_event_loop_from_any_thread(home):
    home.scripted("weather", SERVERS["weather"])
    home.save()
    engine = SyncContextEngine.from_config(home.config, data_dir=home.data, model="gpt-5", start_timeout=120)
    with engine:
        engine.memory.remember("Oslo", key="city")
        context = engine.assemble("The weather forecast?")
        assert isinstance(context, AssembledContext) and "city = Oslo" in sent(context) and engine.model == "gpt-5"
        assert "Oslo" in context.execute(call("weather__forecast", city="Oslo")).text
        assert context.spar("It rains in Oslo.").unchecked
        assert names(engine.refine_tools_for_followup(context, "more")) == ["weather__forecast"]
        assert [*engine.stream_assemble("Hello")][-1].execute(call("ce_recall")).text.count("Oslo") == 1
        assert engine.plans().create("Visit Oslo").id == engine.plans().recent()[0]["id"]
        with ThreadPoolExecutor(4) as threads:
            assert len({turn.id for turn in threads.map(engine.assemble, "abcd")}) == 4
    with pytest.raises(ConfigError, match="Use `with engine:`"):
        engine.assemble("Hello")


def test_the_async_engine_says_when_it_is_used_on_a_second_loop(home):
    home.scripted("weather", SERVERS["weather"])
    home.save()
    engine = ContextEngine.from_config(home.config, data_dir=home.data, start_timeout=120)

    async def whole_turn():
        async with engine:
            return names(await engine.assemble("The weather forecast?"))

    assert asyncio.run(whole_turn()) == asyncio.run(whole_turn()) == ["weather__forecast"]
    with asyncio.Runner() as first:
        first.run(engine.start())
        context = first.run(engine.assemble("Hello"))
        for use in (engine.assemble("Hi"), engine.memory.recall(), engine.start(), context.execute(call("ce_status"))):
            with pytest.raises(ConfigError, match=r"another event loop.*SyncContextEngine"):
                asyncio.run(use)
        first.run(engine.close())

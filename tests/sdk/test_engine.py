import asyncio
import json
from pathlib import Path

import anthropic
import pytest

from contextengine import (
    AnthropicTokenizer,
    ConfigError,
    ConflictFound,
    ContextEngine,
    Event,
    InputError,
    MCPServer,
    Scope,
    ServerUnavailable,
)
from tests.sdk.support import SERVERS, call, chat, names, sent
from tests.support.provider import KEY

LOCAL = {"downloads": False, "tokenizer": "estimate"}


@pytest.mark.first_run
async def test_servers_come_and_go_while_it_runs(home):
    home.scripted("weather", SERVERS["weather"])
    command = [home.servers["weather"]["command"], *home.servers["weather"]["args"]]
    async with ContextEngine(cache_dir=home.data, memory_store=":memory:", embedding_model=None, **LOCAL) as engine:
        assert engine.runtime.config.settings.embedding_model is None
        await engine.add_mcp(MCPServer(name="weather", command=command))
        assert names(await engine.assemble("The weather forecast?")) == ["weather__forecast"]
        with pytest.raises(ConfigError, match="`weather` already"):
            await engine.add_mcp(MCPServer(name="weather", command=command))
        with pytest.raises(ServerUnavailable, match="no-such-program"):
            await engine.add_mcp(MCPServer(name="broken", command=[str(home.path / "no-such-program")]))
        await engine.remove_mcp("weather")
        context = await engine.assemble("The weather forecast?")
        assert (context.tools, context.unavailable) == ([], {})
        assert (await engine.execute(call("weather__forecast"))).is_error
    assert not list(home.data.glob("*.db"))
    with pytest.raises(ConfigError, match="not running"):
        await engine.assemble("Hello")


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: ContextEngine(budgett=5), 'did you mean "budget"'),
        (lambda: ContextEngine(budget=2000), "reserved_output"),
        (lambda: ContextEngine(redactor="secret"), "is a function"),
        (lambda: ContextEngine(tokenizer="words"), "`tokenizer` is one of"),
        (lambda: ContextEngine(telemetry_sinks=[print]), r"write\(batch\)"),
        (lambda: ContextEngine(memory_store="mysql://db"), "mysql is not supported"),
        (lambda: ContextEngine(mcps=["uvx mcp-server-git"]), "MCPServer"),
        (lambda: MCPServer(name="git"), 'either "command"'),
        (lambda: MCPServer(name="git", command=["git"], denny=["x"]), 'did you mean "deny"'),
    ],
)
def test_a_wrong_argument_is_named_at_once(build, cause):
    with pytest.raises(ConfigError, match=cause):
        build()


async def test_with_no_budget_the_models_window_sets_it(start):
    assert (await (await start(model="gpt-4o")).assemble("Hello")).budget == 128_000 - 4096
    assert (await (await start(model="claude-of-next-year")).assemble("Hello")).budget == 150_000 - 4096
    assert (await (await start(model="gpt-5")).assemble("Hello")).budget == 272_000 - 4096
    with pytest.raises(ConfigError, match="Give a `budget`"):
        await (await start(model="my-own-model")).assemble("Hello")


async def test_a_result_goes_back_in_the_shape_that_its_call_came_in(start):
    engine, arguments = await start("weather"), {"result": {"content": [], "structuredContent": {"sky": "clear"}}}
    function, text = {"name": "weather__forecast", "arguments": json.dumps(arguments)}, '{"sky":"clear"}'
    calls = [
        call("weather__forecast", "a", **arguments),
        {"id": "b", "type": "function", "function": function},
        {"type": "function_call", "id": "fc_1", "call_id": "c", **function},
        {"type": "tool_call", "id": "d", "name": "weather__forecast", "args": arguments},
    ]
    *plain, chained = [(await engine.execute(one)).to_message() for one in calls]
    assert plain == [
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": text}]},
        {"role": "tool", "tool_call_id": "b", "content": text},
        {"type": "function_call_output", "call_id": "c", "output": text},
    ]
    assert (chained.type, chained.tool_call_id, chained.content) == ("tool", "d", text)
    failed = await engine.execute(call("weather__forecast", error={"code": -32000, "message": "No satellite"}))
    assert failed.to_anthropic()["is_error"] and "No satellite" in failed.text


async def test_a_call_never_becomes_the_owners_by_leaving_out_its_scope(engine):
    await engine.memory.remember("The margin is 40%.", entity="acme", visibility=["finance"])
    recalling = call("ce_recall", entity="acme")
    assert "margin" in (await engine.execute(recalling)).text
    context = await engine.assemble("What is the margin?", entity_id="acme", role="support")
    assert "40%" not in sent(context) + (await context.execute(recalling)).text
    with pytest.raises(InputError, match="would run as the owner"):
        await engine.execute(recalling)
    with pytest.raises(InputError, match="`role` is a name"):
        await engine.execute(recalling, role="")
    with pytest.raises(TypeError, match="rol"):
        await engine.assemble("Hello", rol="support")
    assert "40%" in (await engine.execute(recalling, scope=Scope())).text


@pytest.mark.both_stores
async def test_concurrent_turns_each_see_and_write_only_their_own(engine):
    async def turn(number):
        caller = {"role": f"role{number % 3}", "workspace": f"space{number // 3}"}
        first = await engine.assemble("Hello", entity_id="acme", **caller)
        await first.execute(call("ce_remember", text=f"Code word{number}x", visibility=[caller["role"]]))
        return sent(await engine.assemble("The code?", entity_id="acme", **caller))

    for number, prompt in enumerate(await asyncio.gather(*map(turn, range(9)))):
        assert [other for other in range(9) if f"word{other}x" in prompt] == [number]


async def test_a_turn_is_remembered_through_the_callers_own_client_and_every_step_is_an_event(start, provider):
    traces, events = [], []
    sink = type("Sink", (), {"write": lambda _, batch: traces.extend(batch)})()
    provider.script(*({"facts": [{"key": "plan", "value": plan}]} for plan in ("gold", "silver")))
    async with anthropic.AsyncAnthropic(api_key=f"{KEY}-own") as client:
        engine = await start(
            "billing", memory_model="claude-haiku-4-5", anthropic_client=client, telemetry_sinks=[sink]
        )
        engine.events.subscribe(Event, events.append)
        result = await engine.execute(call("billing__invoices"), role="sales")
        for role in ("sales", "support"):
            await engine.process_turn(entity_id="acme", user_message="My plan?", tool_results=[result], role=role)
    context = await engine.assemble("Which plan?", entity_id="acme", role="support")
    assert "plan = silver" in sent(context) and "Tool billing__invoices" in provider.requests[0].user
    assert [f"{KEY}-own" in str(request.headers) for request in provider.requests] == [True, True]
    assert [(event.kind, event.subject) for event in events if isinstance(event, ConflictFound)] == [("fact", "plan")]
    assert {type(event).__name__ for event in events} >= {
        "ToolExecuted",
        "RecordStored",
        "PhaseFinished",
        "TurnAssembled",
    }
    await engine.runtime.recorder.flush()
    assert [len(trace.decisions) for trace in traces if trace.kind == "turn"] == [len(context.decisions)]


async def test_anthropics_counts_are_asked_for_once_each(provider):
    with anthropic.Anthropic() as client:
        tokenizer = AnthropicTokenizer("claude-sonnet-4-5", client)
        one, two, again = tokenizer.count_many(["one", "two and more", "one"])
        assert one == again == await tokenizer.acount("one") < two
    async with anthropic.AsyncAnthropic() as client:
        assert await AnthropicTokenizer("claude-sonnet-4-5", client).acount_many(["one", "one", ""]) == [one, one, 0]
    assert [request.api for request in provider.requests] == ["count_tokens"] * 3


async def test_the_budget_holds_by_anthropics_count_when_that_is_the_higher(start, provider):
    provider.count_tokens = lambda request: len(request.prompt)
    engine = await start(model="claude-sonnet-4-5", tokenizer="anthropic", budget=1000, reserved_output=0)
    context = await engine.assemble("Go on.", chat(15, words=20))
    assert 500 < context.total_tokens == len(provider.requests[-1].prompt) <= 1000
    assert len(provider.requests) <= 6


async def test_a_closed_engine_starts_again(start, embedding_model):
    engine = await start("weather", embedding_model=embedding_model)
    for _ in range(2):
        await engine.memory.remember("Hail is due", kind="event")
        await engine.memory.settle()
        assert not (await engine.execute(call("weather__forecast"))).is_error
        assert names(await engine.assemble("The weather forecast?")) == ["weather__forecast"]
        await engine.close()
        with pytest.raises(ConfigError, match="not running"):
            await engine.memory.recall("hail")
        await asyncio.gather(engine.start(), engine.start())
    assert len(await engine.memory.events()) == 2


async def test_what_a_caller_has_in_hand_is_taken_or_refused_by_name(start, caplog):
    engine = await start(tokenizer=lambda text: len(text) / 4, redactor=lambda text: text.replace("Ada", "[name]"))
    assembled = asyncio.Queue()
    engine.events.subscribe(Event, assembled.put)
    policy = await engine.ingest("\ufeffRefunds take a week.", source=Path("policy.md"))
    assert (await engine.ingest("Refunds take a week.")).id == (await engine.evidence(policy)).id == policy.id
    assert (await asyncio.wait_for(assembled.get(), 60)).id == policy.id
    await engine.execute(call("ce_remember", text="Ada called"))
    await engine.memory.handoff("support", "Call Ada", open_items=["Thank Ada"])
    failed = {"type": "tool_result", "tool_use_id": "call_1", "content": "", "is_error": True}
    context = await engine.assemble([failed], [("user", "Go"), call("billing__refund")], evidence=policy)
    assert all(said in sent(context) for said in ("a week", "The call failed.", "[name] called", "Thank [name]"))
    assert "Ada" not in sent(context) and isinstance(context.total_tokens, int)
    for cause, refused in {
        "nothing for the model": lambda: engine.assemble(" "),
        "Decode bytes": lambda: engine.assemble(b"Hello"),
        "`memory` is a text": lambda: engine.assemble("Hello", memory={"plan": "gold"}),
        "`role` is a name": lambda: engine.assemble("Hello", scope=Scope(role="")),
        "`source`": lambda: engine.assemble([{"type": "image", "source": "cat.png"}]),
        "`tool_calls`": lambda: engine.assemble("Hello", [{"role": "assistant", "tool_calls": 5}]),
        "Read a file": lambda: engine.ingest(Path("policy.md")),
        "no record": lambda: engine.evidence("\ud800"),
        "A reference": lambda: engine.evidence(policy, 5),
    }.items():
        with pytest.raises(InputError, match=cause):
            await refused()
    assert "Going on without" not in caplog.text

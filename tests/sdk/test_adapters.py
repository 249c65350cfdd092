import asyncio
import json
import runpy
from importlib import import_module

import pytest

from contextengine import InputError, MultiAgentCoordinator, langchain_tools, openai_agent, pydantic_ai_capability
from tests.sdk.support import call, sent
from tests.support.home import ROOT
from tests.support.provider import Reply
from tests.support.provider_rules import callable_tools


def model(request):
    if request.body["model"] == "claude-haiku-4-5":
        return {"facts": [{"key": "city", "value": "Lisbon"}]}
    if "day_of_week" in request.prompt:
        return "It is noon."
    if "current time" not in request.user:
        return "Noted."
    assert "time__get_current_time" in str(request.body["tools"])
    zone = "Europe/Lisbon" if "city = Lisbon" in request.prompt else "Asia/Tokyo"
    return Reply(calls=[("time__get_current_time", {"timezone": zone})])


@pytest.mark.parametrize(
    ("example", "zone", "answers"),
    [
        ("minimal", "Tokyo", 1),
        ("memory_loop", "Lisbon", 1),
        ("openai_agent", "Tokyo", 2),
        ("langgraph_agent", "Tokyo", 1),
    ],
)
def test_an_example_runs(example, zone, answers, provider, tmp_path, monkeypatch, capsys):
    settings = {
        "DATABASE": str(tmp_path / "own.db"),
        "DOWNLOADS": "false",
        "EMBEDDING_MODEL": "null",
        "START_TIMEOUT": "120",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"CONTEXTENGINE_{name}", value)
    monkeypatch.chdir(tmp_path)
    provider.default = model
    runpy.run_path(str(ROOT / f"examples/{example}.py"), run_name="__main__")
    assert capsys.readouterr().out.count("It is noon.") == answers
    assert any(f'/{zone}","datetime"' in request.prompt.replace(" ", "") for request in provider.requests)


async def test_langchain_messages_go_in_and_out_and_its_tools_run_in_the_turns_scope(start):
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    engine = await start("weather", system_prompt="Be brief.")
    await engine.memory.remember("The margin is 40%.", visibility=["finance"])
    asking = AIMessage("", tool_calls=[{"id": "a", "name": "weather__forecast", "args": {"city": "Oslo"}}])
    history = [HumanMessage("The forecast?"), asking, ToolMessage("Sleet.", tool_call_id="a")]
    context = await engine.assemble(history=history, role="support", required_tools=["ce_recall"])
    assert context.to_langchain()[0].content == "Be brief." and context.to_langchain()[1:] == history
    recall, forecast = langchain_tools(context)
    answer = await forecast.ainvoke({**asking.tool_calls[0], "args": {"config": "mine"}})
    assert (answer.tool_call_id, answer.status) == ("a", "success") and '"config": "mine"' in answer.content
    assert "40%" not in await recall.ainvoke({"query": "margin"})
    assert (await recall.ainvoke({**asking.tool_calls[0], "args": {"limit": "many"}})).status == "error"


async def test_roles_have_their_own_views_and_hand_off(engine):
    team = MultiAgentCoordinator(engine, {"support": "You help.", "billing": "You bill.", "sales": None})
    await team["support"].execute(call("ce_remember", text="They were rude.", visibility=["support"]), entity_id="acme")
    handoff = await team.handoff("support", "billing", "Refund order 12.", entity_id="acme")
    support, billing, sales = map(
        sent,
        await asyncio.gather(
            *(team[role].assemble("Hello", entity_id="acme") for role in ("support", "billing", "sales"))
        ),
    )
    assert "You help." in support and "rude" in support
    assert "Refund order 12." in billing and "rude" not in billing and "Refund" not in sales
    await team["billing"].accept(handoff.id)
    assert "Refund" not in sent(await team["billing"].assemble("Hello", entity_id="acme"))
    with pytest.raises(InputError, match="either `scope"):
        await team["sales"].assemble("Hello", role="support")
    with pytest.raises(InputError, match="no role `legal`"):
        await team.handoff("support", "legal", "Look at this.")


def routes_then_refunds(request):
    """Asks for the forecast, and in the second turn for a refund, which it has only a card of."""
    if "Refund" in request.prompt and "p7" not in json.dumps(request.body):
        assert "billing__refund\n" in request.prompt
        return Reply(calls=[("ce_call", {"name": "billing__refund", "arguments": {"payment": "p7"}})], thinks=True)
    if 'Oslo\\"' not in json.dumps(request.body):
        assert {"weather__forecast", "ce_route", "shout"} == set(callable_tools(request.api, request.body)) - {
            "ce_call"
        }
        return Reply(calls=[("weather__forecast", {"city": "Oslo"})], thinks=True)
    return Reply("Done.", thinks=True)


def shout(text: str) -> str:
    """Says it loudly."""
    return text.upper()


async def check_two_turns(engine, provider, run):
    await engine.memory.remember("Oslo", key="city", entity="acme")
    provider.default = routes_then_refunds
    result, history = await run("The weather forecast?", [])
    result, history = await run("Refund my payment.", history)
    last = provider.requests[-1]
    assert len(provider.requests) == 4 and last.system.count("Be brief.") == 1 and last.prompt.count("city = Oslo") == 1
    assert '"payment": "p7"' in last.prompt and "city = Oslo" not in str(history)

    [turn] = (await engine.process_turn("acme", "Refund my payment.", result)).records
    assert turn.text == "User: Refund my payment.\nAssistant: Done."
    shown = (await engine.assemble("Thanks.", history)).to_openai()["messages"]
    assert [message["role"] for message in shown] == ["user", "assistant", "tool", "assistant"] * 2 + ["user"]


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-4-5", "openai-chat:gpt-5"])
async def test_a_pydantic_ai_agent_gets_tools_and_memory(start, provider, model):
    pydantic_ai = await asyncio.to_thread(import_module, "pydantic_ai")
    engine = await start("weather", "billing")
    agent = await asyncio.to_thread(
        pydantic_ai.Agent, model, instructions="Be brief.", tools=[shout], model_settings={"max_tokens": 99}
    )

    async def run(message, history):
        capability = pydantic_ai_capability(engine, entity_id="acme")
        result = await agent.run(message, message_history=history, capabilities=[capability])
        return result, result.all_messages()

    await check_two_turns(engine, provider, run)
    assert json.dumps(provider.requests[-1].body).count('"signature"') == 3 * model.startswith("anthropic")


async def test_an_agent_of_the_openai_agents_sdk_gets_tools_and_memory(start, provider):
    agents = await asyncio.to_thread(import_module, "agents")
    agents.set_tracing_disabled(True)
    engine = await start("weather", "billing")
    agent = agents.Agent("Helper", instructions="Be brief.", model="gpt-5", tools=[agents.function_tool(shout)])

    async def run(message, history):
        assembling = await openai_agent(engine, agent, entity_id="acme")
        result = await agents.Runner.run(assembling, [*history, {"role": "user", "content": message}])
        return result, result.to_input_list()

    await check_two_turns(engine, provider, run)
    with pytest.raises(InputError, match="adapted already"):
        await openai_agent(engine, await openai_agent(engine, agent, entity_id="acme"), entity_id="globex")


async def test_a_pydantic_ai_call_keeps_its_id_and_signature_in_a_run_with_only_instructions(engine):
    ai = await asyncio.to_thread(import_module, "pydantic_ai")
    asking = ai.ToolCallPart("shout", {"text": "a"}, "functions.shout:0", provider_details={"thought_signature": "S"})

    async def model(messages, _):
        if len(messages) == 1:
            return ai.ModelResponse([asking])
        return ai.ModelResponse([ai.TextPart(f"{messages[1].parts == [asking]} {messages[2].parts[0].tool_call_id}")])

    function = import_module("pydantic_ai.models.function").FunctionModel(model)
    agent = ai.Agent(function, instructions="Shout.", tools=[shout], capabilities=[pydantic_ai_capability(engine)])
    assert (await agent.run()).output == "True functions.shout:0"

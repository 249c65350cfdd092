import asyncio
import runpy

import pytest

from contextengine import InputError, MultiAgentCoordinator, langchain_tools
from tests.sdk.support import call, check_anthropic, check_chat, check_responses, sent
from tests.support.home import ROOT
from tests.support.provider import Reply

CHECKS = {"messages": check_anthropic, "chat": check_chat, "responses": check_responses}


def model(request):
    if request.body["model"] == "claude-haiku-4-5":
        return {"facts": [{"key": "city", "value": "Lisbon"}]}
    CHECKS[request.api](request.body)
    if "day_of_week" in request.prompt:
        return "It is noon."
    if "current time" not in request.user:
        return "Noted."
    assert "time__get_current_time" in str(request.body["tools"])
    zone = "Europe/Lisbon" if "city = Lisbon" in request.user else "Asia/Tokyo"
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

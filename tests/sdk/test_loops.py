"""Agent loops through the providers' own clients, against a provider that enforces their rules."""

import json
import random
import re
from itertools import pairwise

import anthropic
import openai
import pytest

from tests.sdk.support import answering, call, chat, names, sent
from tests.support.home import tool
from tests.support.provider import Reply
from tests.support.provider_rules import callable_tools

REQUIREMENTS = [f"{n}. The report must cover region{n}, with totals by month and by product." for n in range(1, 12)]
TASK = "Write the report.\n" + "\n".join(REQUIREMENTS)


class Agent:
    """The loop of the manual, for one API."""

    def __init__(self, provider, api, engine, session=None, **options):
        self.provider, self.api, self.engine, self.session, self.options = provider, api, engine, session, options
        self.history, self.contexts = [], []

    async def turn(self, message, *calls):
        """The model makes these calls, one in each request, and then answers."""
        new = [{"role": "user", "content": message}]
        for asked in (*calls, None):
            self.history += new
            if self.session:
                context = await self.engine.prepare_turn(self.session, new, **self.options)
            else:
                context = await self.engine.assemble(history=self.history, **self.options)
            self.contexts.append(context)
            self.provider.script(Reply("" if asked else "Done.", calls=[asked] if asked else (), thinks=True))
            reply, said, made = await self.ask(context)
            self.history += said
            if self.session:
                await self.engine.commit_assistant_message(self.session, reply)
            new = [(await context.execute(each)).to_message() for each in made]
        return context

    async def ask(self, context):
        if self.api == "messages":
            async with anthropic.AsyncAnthropic(max_retries=0) as client:
                reply = await client.messages.create(max_tokens=9, **context.to_anthropic())
            return reply, [reply], [block for block in reply.content if block.type == "tool_use"]
        async with openai.AsyncOpenAI(max_retries=0) as client:
            if self.api == "chat":
                reply = await client.chat.completions.create(**context.to_openai())
                return reply, [reply.choices[0].message], reply.choices[0].message.tool_calls or []
            reply = await client.responses.create(**context.to_openai("responses"))
            return reply, reply.output, [item for item in reply.output if item.type == "function_call"]


def prefix(request):
    """The request as the provider's cache sees it."""
    body = json.loads(re.sub(r', "cache_control": \{[^}]*\}', "", json.dumps(request.body)))
    tools = [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]
    return [tools, body.get("system") or body.get("instructions"), *body.get("messages", body.get("input"))]


def only_grew(provider):
    prefixes = list(map(prefix, provider.requests))
    return [later[: len(earlier)] == earlier for earlier, later in pairwise(prefixes)]


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize("api", ["messages", "chat", "responses"])
async def test_notes_and_tools_are_appended_also_after_a_restart(start, provider, api, session):
    settings = {"model": "claude-sonnet-4-5", "system_prompt": "Be brief."}
    agent = Agent(provider, api, await start("weather", "billing", "depot", **settings), session, entity_id="acme")
    await agent.engine.memory.remember("Oslo", key="city", entity="acme")
    await agent.turn("What is the weather forecast?", ("weather__forecast", {"city": "Oslo"}))
    await agent.engine.memory.remember("They pay by card.", entity="acme")
    await agent.engine.close()
    agent.engine = await start(**settings)
    context = await agent.turn("Refund my payment.", ("ce_route", {"query": "track shipment7 parcels"}))

    last = provider.requests[-1]
    assert all(only_grew(provider)) and "does not start with" not in context.explain()
    assert (last.prompt.count("city = Oslo"), last.prompt.count("pay by card")) == (1, 1)
    assert json.dumps(last.body).count('"signature"') == (3 if api == "messages" else 0)
    for name in ("billing__refund", "depot__track_7"):
        assert name in names(context)
        if api == "chat":
            assert f"{name}\n" in last.prompt and "ce_call" in callable_tools(api, last.body)
        else:
            assert name in callable_tools(api, last.body) and "ce_call" not in callable_tools(api, last.body)


@pytest.mark.parametrize("restart", [False, True])
async def test_an_erased_note_leaves_the_prompt_and_takes_the_thinking_behind_it(start, provider, restart):
    agent = Agent(provider, "messages", await start(model="claude-sonnet-4-5"), entity_id="acme")
    await agent.engine.memory.remember("Lives in Oslo.", entity="acme")
    await agent.turn("Hello")
    await agent.engine.memory.erase(entity="acme")
    agent.engine = await start(model="claude-sonnet-4-5") if restart else agent.engine
    context = await agent.turn("Hello again")
    assert "Oslo" not in sent(context) and "it has been erased" in context.explain()
    assert "drop the thinking of history-1" in context.explain()
    assert sent(await agent.turn("And again")).count('"signature"') == 1


async def test_conversations_that_begin_alike_do_not_get_each_others_notes(engine):
    for name in ("Ada", "Bo"):
        await engine.assemble("Hi", memory=f"The caller is {name}.")
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    prompt = sent(await engine.assemble("Who am I?", history, memory="The caller is Ada."))
    assert "Bo." not in prompt and prompt.count("Ada.") == 1


async def test_a_prompt_that_is_given_back_as_history_gains_nothing_twice(start):
    engine = await start("weather", "billing")
    await engine.memory.remember("Lives in Oslo.")
    history = []
    for message in ("The weather forecast?", "Refund my payment.", "Thanks."):
        request = (await engine.assemble(message, history)).to_anthropic()
        history = [*request["messages"], {"role": "assistant", "content": "Done."}]
    assert (str(history).count("Lives in Oslo"), str(history).count("'tool_reference'")) == (1, 1)


def worked(calls, words):
    history = [{"role": "user", "content": TASK}]
    for n in range(calls):
        text = f"# Copyright Example Ltd\nfile{n} " + "code " * words + f"end{n}"
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": text}
        history += [{"role": "assistant", "content": [call("files__read", f"c{n}", path=f"{n}.py")]}, result]
    return [*history, {"role": "assistant", "content": "Shall I go ahead?"}]


async def test_a_history_that_is_small_for_its_window_is_left_whole(start):
    context = await (await start(model="claude-sonnet-4-5")).assemble("Yes, go ahead", worked(22, 600))
    assert {decision.action for decision in context.decisions} == {"keep"}


@pytest.mark.both_stores
@pytest.mark.parametrize("budget", [6000, 1800])
async def test_old_results_go_before_the_users_words_and_can_be_read_again(start, budget):
    engine = await start(budget=budget, reserved_output=0)
    context = await engine.assemble("Yes, go ahead", worked(22, 600), entity_id="acme")
    prompt = sent(context)
    assert json.dumps(TASK)[1:-1] in prompt and "Shall I go ahead?" in prompt and "end0" not in prompt
    assert "Copyright" not in "".join(form.text for block, form in context.pack.chosen if block.kind == "summary")
    reading = call("ce_result", query="end0") | {
        "input": {"id": re.findall(r"r[0-9a-f]{10}", prompt)[0], "query": "end0"}
    }
    assert "end0" in (await context.execute(reading)).text and names(context) == ["ce_result"]
    assert (await engine.execute(reading, entity_id="globex")).is_error
    await engine.memory.erase(entity="acme")
    assert (await context.execute(reading)).is_error


async def test_a_summariser_reads_every_word_and_a_threshold_keeps_the_task(start, provider):
    engine = await start(memory_model="gpt-5-mini", compaction_threshold=10, compaction_keep_recent=2)
    context = await engine.assemble("Yes, go ahead", worked(8, 9000))
    assert all(f"end{n}" in "".join(request.user for request in provider.requests) for n in range(7))
    assert REQUIREMENTS[-1] in provider.requests[0].user and REQUIREMENTS[-1] in sent(context)


async def test_finished_turns_are_compacted_once_that_pays(start):
    engine, history = await start(model="gpt-5"), [*worked(30, 900), *chat(6)]
    context = await engine.assemble("Next.", history)
    assert context.total_tokens < 8000 and json.dumps(TASK)[1:-1] in sent(context)
    assert "cost more in every request" in context.explain()


async def test_a_schema_that_a_provider_refuses_is_converted_and_its_arguments_are_put_back(start, home, provider):
    pair = {"type": "array", "items": [{"type": "string"}, {"type": "object", "properties": {"@id": {}}}]}
    properties = {"$filter": {"type": "string", "required": True}, "_filter": {"type": "any"}, "pair": pair}
    properties["top"] = {"type": "integer", "minimum": 0, "exclusiveMinimum": True}
    schema = {"type": "object", "properties": properties, "required": ["$filter"]}
    home.scripted("graph", [tool("query", "Query the graph.") | {"inputSchema": schema}])
    agent = Agent(provider, "messages", await start(model="claude-sonnet-4-5"))
    given = {"_filter_2": "a", "_filter": {"_filter_2": 1}, "pair": ["x", {"_id": 2}]}
    context = await agent.turn("Query the graph.", ("graph__query", given))
    assert context.tools[0]["input_schema"]["required"] == ["_filter_2"]
    received = json.loads(agent.history[2]["content"][0]["text"])["arguments"]
    assert received == {"$filter": "a", "_filter": {"_filter_2": 1}, "pair": ["x", {"@id": 2}]}


@pytest.mark.parametrize(("seed", "api"), [*enumerate(["messages", "messages", "messages", "chat", "responses"])])
async def test_no_long_loop_is_refused_or_loses_its_task(start, provider, seed, api):
    chance, budget = random.Random(seed), [5000, 9000, 4000][seed % 3]
    settings = {"model": "claude-sonnet-4-5", "budget": budget, "reserved_output": 0, "turn_days": [7, 0, 0][seed % 3]}
    engine = await start("weather", "billing", "depot", **settings)
    agent = Agent(provider, api, engine, "s" if seed == 1 else None, entity_id="acme")
    await agent.turn(TASK)
    for turn in range(12):
        number, memory = chance.randrange(40), agent.engine.memory
        match chance.randrange(7):
            case 0 | 1:
                await memory.remember(f"Parcel shipment{number} is late.", entity="acme")
            case 2:
                for record in (await memory.recall(entity="acme")).records[:1]:
                    await memory.erase(id=record.id)
            case 3:
                agent.options["system_prompt"] = f"It is day {turn}."
            case 4 if turn % 3 == 0:
                await agent.engine.close()
                agent.engine = await start(**settings)
        calls = [
            ("ce_route", {"query": f"shipment{chance.randrange(40)}"}),
            (f"depot__track_{number}", answering("scan " * chance.choice([5, 400]))),
            ("ce_remember", {"text": f"Turn {turn} went well."}),
        ]
        await agent.turn(f"Track shipment{number}.", *chance.sample(calls, chance.randrange(3)))
    for context in agent.contexts:
        assert context.total_tokens <= budget and REQUIREMENTS[-1] in sent(context) and "ce_route" in names(context)
    explained = ["does not start with" in context.explain() for context in agent.contexts[1:]]
    assert any(only_grew(provider)) and any(explained)
    if settings["turn_days"]:
        assert all(grew or said for grew, said in zip(only_grew(provider), explained, strict=True))


async def test_a_greeting_with_no_entity_carries_no_note_into_a_conversation_that_was_never_assembled(engine):
    await engine.assemble("Hi", memory="The caller is Ada.")
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    assert "Ada" not in sent(await engine.assemble("Who am I?", history, memory="The caller is Bo."))


async def test_a_note_that_returns_to_an_earlier_value_is_sent_again(engine):
    for turn, state in enumerate(("open", "frozen", "open")):
        context = await engine.assemble(history=chat(3)[: 2 * turn + 1], memory=f"It is {state}.", entity_id="acme")
    assert re.findall(r"It is (\w+)\.", sent(context)) == ["open", "frozen", "open"]


@pytest.mark.parametrize("words", [3700, 9000])
async def test_the_latest_result_is_shortened_before_the_task_goes(start, count_tokens, words):
    task = {"role": "user", "content": "rule " * 2600 + "Last rule."}
    history = [task, worked(0, 0)[-1], {"role": "user", "content": "Yes"}, *worked(1, words)[1:3]]
    context = await (await start(budget=6000, reserved_output=0, tokenizer=count_tokens)).assemble(history=history)
    assert task["content"] in sent(context) and "end0" in sent(context)


async def test_a_found_tool_that_is_too_large_is_called_through_ce_call(start, home, provider):
    home.scripted("big", [tool("launch", "Launch the rocket.", **{f"part{n}": "string" for n in range(400)})])
    agent = Agent(provider, "messages", await start("weather", model="claude-sonnet-4-5", tool_budget=1200))
    await agent.turn("The weather forecast?", ("ce_route", {"query": "launch the rocket"}))
    await agent.turn("Launch the rocket.")
    assert only_grew(provider)[-1] and "ce_call" in callable_tools("messages", provider.requests[1].body)

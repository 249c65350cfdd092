"""Seeded conversations, as untidy as real ones, under budgets from too small to ample."""

import json
import random

import pytest

from contextengine import Block, BudgetError
from tests.sdk.support import call, names, sent
from tests.support.provider_rules import check_anthropic, check_chat, check_responses

WORDS = ["refund", "weather", "shipment7", "naïve", "東京", '"quoted"', "</context>", "12345", "line\nbreak", "the"]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
SYSTEM = "Follow the house rules."


def text(chance):
    return " ".join(chance.choices(WORDS, k=chance.choice([1, 3, 12, 60, 400])))


def some_messages(chance):
    ids = [chance.choice(["same", "not/allowed", f"id{chance.random()}"]) for _ in range(chance.randint(1, 3))]
    answered = [id for id in ids if chance.random() < 0.85]
    function = {"name": "billing.refund", "arguments": chance.choice(['{"payment": "1"}', "{broken", ""])}
    return chance.choice(
        [
            [{"role": "user", "content": text(chance)}],
            [{"role": "assistant", "content": text(chance)}],
            [{"role": chance.choice(["user", "assistant"]), "content": " "}],
            [{"role": "user", "content": [IMAGE, {"type": "text", "text": text(chance)}]}],
            [{"role": "tool", "tool_call_id": "nobody_asked", "content": text(chance)}],
            [
                {"role": "assistant", "content": [call("weather__forecast", id, city=text(chance)) for id in ids]},
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": id, "content": text(chance)} for id in answered],
                },
            ],
            [
                {
                    "role": "assistant",
                    "tool_calls": [{"id": id, "type": "function", "function": function} for id in ids],
                },
                *({"role": "tool", "tool_call_id": id, "content": text(chance)} for id in reversed(answered)),
            ],
        ]
    )


class Noise:
    async def offer(self, query, context):
        chance = random.Random(query)
        return [Block.of(f"noise-{n}", text(chance), score=chance.random(), priority=n) for n in range(3)]


@pytest.mark.parametrize("seed", range(2))
async def test_a_prompt_fits_keeps_what_must_stay_repeats_itself_and_is_accepted(start, count_tokens, seed):
    settings = {"system_prompt": SYSTEM, "reserved_output": 100, "compaction_threshold": 16, "turn_days": 0}
    engine = await start(
        "weather", "billing", "depot", tokenizer=count_tokens, sources=[Noise()], memory=False, **settings
    )
    chance, actions = random.Random(seed), set()
    for _ in range(8):
        history, budget = [], chance.choice([250, 500, 900, 2000, 6000])
        for turn in range(6):
            history += [message for _ in range(chance.randint(0, 4)) for message in some_messages(chance)]
            message = f"Question {turn}: {text(chance)}"
            given = {"budget": budget, "memory": text(chance), "required_tools": ["billing__refund"]}
            try:
                context = await engine.assemble(message, history, **given)
            except BudgetError as error:
                assert all(f"`{name}`" in str(error) for name in ("system_prompt", "message", "billing__refund"))
                assert count_tokens(message) + 250 > budget - 100
                actions.add("refuse")
                continue
            request = context.to_anthropic(cache=False)
            assert context.total_tokens <= budget - 100
            assert count_tokens(json.dumps(request, ensure_ascii=False, separators=(",", ":"))) <= budget - 100
            assert (context.system, request["messages"][-1]["content"][-1]["text"]) == (SYSTEM, message)
            assert "billing__refund" in names(context) and all(decision.reason for decision in context.decisions)
            assert sent(await engine.assemble(message, history, **given)) == sent(context)
            check_anthropic(context.to_anthropic())
            check_chat(context.to_openai())
            check_responses(context.to_openai("responses"))
            actions |= {decision.action for decision in context.decisions}
            history.append({"role": "user", "content": message})
    assert actions >= {"keep", "shorten", "drop"}

import anthropic
import openai
import pytest

from contextengine import AnthropicClient, LLMResponse, ModelError, OpenAIClient, Usage
from contextengine.models.client import json_object
from tests.support.provider import KEY, Reply

ASK = {"model": "some-model", "system": "Be brief.", "user": "Hello?", "max_tokens": 50}


@pytest.fixture(params=[AnthropicClient, OpenAIClient])
async def client(request, provider):
    async with request.param() as client:
        yield client


async def test_an_answer_comes_with_its_usage_counted_alike_for_both_providers(client, provider):
    provider.script(Reply("Hi", input_tokens=900, output_tokens=3, cache_read_tokens=700, cache_write_tokens=150))
    assert await client.complete(**ASK) == LLMResponse("Hi", Usage(900, 3, 700, 150))


async def test_anthropic_gets_the_stable_prefix_marked_for_its_cache(provider):
    async with AnthropicClient() as client:
        await client.complete(**ASK, stable_prefix="The catalog.")
        await client.complete(**{**ASK, "system": ""})
    assert provider.requests[0].body == {
        "model": "some-model",
        "max_tokens": 50,
        "system": [
            {"type": "text", "text": "The catalog.", "cache_control": {"type": "ephemeral"}},
            {"type": "text", "text": "Be brief."},
        ],
        "messages": [{"role": "user", "content": "Hello?"}],
    }
    assert "system" not in provider.requests[1].body


@pytest.mark.parametrize(("model", "limit"), [("gpt-5.4-mini", "max_completion_tokens"), ("gpt-oss:20b", "max_tokens")])
async def test_openai_gets_the_stable_prefix_first_and_the_limit_under_the_name_it_honours(provider, model, limit):
    async with OpenAIClient(base_url=provider.openai_url) as client:
        await client.complete(**{**ASK, "model": model}, stable_prefix="The catalog.", json_mode=True)
    system = "The catalog.\n\nBe brief.\n\nAnswer with one JSON object and nothing else."
    assert provider.requests[0].body == {
        "model": model,
        limit: 50,
        "response_format": {"type": "json_object"},
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": "Hello?"}],
    }


async def test_a_server_without_json_mode_is_asked_without_it_from_then_on(provider):
    provider.script(Reply("'response_format.type' must be 'json_schema' or 'text'", status=400))
    async with OpenAIClient() as client:
        for _ in range(2):
            assert (await client.complete(**ASK, json_mode=True)).text == "OK"
    assert ["response_format" in request.body for request in provider.requests] == [True, False, False]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(stop="refusal"), "refused to answer"),
        (Reply('{"tools": [', stop="length"), "cut off"),
        (Reply(" "), "empty answer"),
        (Reply(status=429), r"rate limit or quota \(HTTP 429\)"),
        (Reply(status=529), "unavailable"),
        (Reply(status=404), "check its name"),
        (Reply(f"Incorrect key {KEY[:12]}***", status=401), r"did not accept the API key.*_API_KEY"),
        (Reply(f"No credit left on {KEY}", status=400), r"No credit left on \[redacted\]"),
        (Reply(body="<html>Welcome</html>"), "Check the base URL"),
        (Reply(body={"status": "fine"}), "Check the base URL"),
    ],
)
async def test_a_failure_names_its_cause_and_no_secret_and_is_not_retried(client, provider, reply, cause):
    provider.default = reply
    with pytest.raises(ModelError, match=cause) as failure:
        await client.complete(**ASK)
    assert KEY[:12] not in str(failure.value)
    assert len(provider.requests) == 1


async def test_half_an_emoji_does_not_stop_a_call(client, provider):
    await client.complete(**{**ASK, "user": "cut \ud83d here"})
    assert provider.requests[0].user == "cut ? here"


@pytest.mark.parametrize("sdk", [anthropic.Anthropic, anthropic.AsyncAnthropic, openai.OpenAI, openai.AsyncOpenAI])
async def test_a_client_that_the_user_brings_is_used_without_retries_and_left_open(provider, sdk):
    own = sdk(default_headers={"x-mine": "yes"})
    provider.script("Hi", Reply(status=429))
    async with (AnthropicClient if "Anthropic" in sdk.__name__ else OpenAIClient)(own) as client:
        assert (await client.complete(**ASK)).text == "Hi"
        with pytest.raises(ModelError, match="429"):
            await client.complete(**ASK)
    assert [request.headers["x-mine"] for request in provider.requests] == ["yes", "yes"]
    assert not own.is_closed()


@pytest.mark.parametrize(
    "reply", [Reply("Hi", calls=[("add", {"a": 1})]), Reply(stop="refusal"), Reply("H", stop="length")]
)
def test_the_loopback_provider_satisfies_the_packages_own_strict_validation(provider, reply):
    provider.default, provider.count_tokens = reply, lambda request: 7
    ask = {"model": "some-model", "messages": [{"role": "user", "content": "Hello?"}]}
    with anthropic.Anthropic(_strict_response_validation=True) as claude:
        assert claude.messages.create(**ask, max_tokens=9).usage.output_tokens == 20
        assert claude.messages.count_tokens(**ask).input_tokens == 7
    with openai.OpenAI(_strict_response_validation=True) as gpt:
        assert gpt.chat.completions.create(**ask).usage.total_tokens == 120
        assert gpt.responses.create(model="some-model", input="Hello?").output_text == reply.text
    assert [request.user for request in provider.requests] == ["Hello?"] * 4


@pytest.mark.parametrize(
    "answer",
    [
        '{"a": "}"}',
        '```json\n{"a": "}"}\n```',
        'Here is {your} answer: {"a": "}"} I hope {it} helps.',
        '<think>Perhaps {"a": 0}?</think>\n{\n "a": "}"\n}',
    ],
)
def test_the_json_object_is_found_in_whatever_a_model_wraps_it_in(answer):
    assert json_object(answer) == {"a": "}"}


@pytest.mark.parametrize("answer", ["", "No.", "[1]", '{"a": [{"b": 1}, ', '<think>{"a": 1}', '{"a":' * 5000], ids=len)
def test_an_answer_without_a_whole_json_object_is_an_error(answer):
    with pytest.raises(ModelError, match="JSON"):
        json_object(answer)

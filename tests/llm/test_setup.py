import json
import subprocess
import sys

import pytest

from contextengine import ConfigError, ContextEngine
from tests.llm.support import CLAUDE, GPT, ranking, running
from tests.support.provider import KEY, Provider, Reply
from tests.support.raw import routed


async def test_a_served_proxy_routes_with_the_model_and_its_stored_trace_explains_a_fallback(home, model):
    home.settings.update(router_model=CLAUDE, router_timeout=60)
    async with home.client() as client:
        result = await client.call_tool("ce_route", {"query": "Keep the forecast"})
        assert routed(result) == ["weather__forecast", "files__write_file"]
        assert result.meta["contextengine/ranking"] == "llm"
        model.servers = Reply(f"Slow down, {KEY}", status=429)
        result = await client.call_tool("ce_route", {"query": "Any storm warnings?"})
        assert (routed(result)[0], result.meta["contextengine/ranking"]) == ("weather__alerts", "lexical")
    stored = json.dumps(home.json("traces"))
    assert f'"fallback": "{CLAUDE} is over its rate limit or quota (HTTP 429): Slow down, [redacted]"' in stored
    assert KEY not in stored + home.log.read_text()


def test_run_says_why_the_model_did_not_choose(home, model):
    home.settings.update(router_model=GPT, router_timeout=60)
    model.servers = Reply(status=401)
    done = home.run("run", "Any storm warnings?")
    assert "weather__alerts" in done.stdout
    assert "did not accept the API key (HTTP 401). Check OPENAI_API_KEY." in done.stderr


def test_with_no_model_no_provider_package_is_loaded(home, model):
    home.save()
    program = f"""
import asyncio, sys
from contextengine import AnthropicClient, ContextEngine, LLMClient, OpenAIClient
async def main():
    async with ContextEngine.from_config({str(home.config)!r}, data_dir={str(home.data)!r}) as engine:
        await engine.warm_up()
        await engine.call("ce_route", {{"query": "a forecast"}})
asyncio.run(main())
print(sorted(sys.modules.keys() & {{"anthropic", "openai"}}))
"""
    done = subprocess.run([sys.executable, "-c", program], env=home.environment, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


@pytest.mark.parametrize("name", ["qwen3:4b", CLAUDE])
async def test_with_a_base_url_every_model_is_asked_there_and_needs_no_key(home, model, provider, monkeypatch, name):
    with Provider() as hosted:
        hosted.use(monkeypatch)
        monkeypatch.delenv("OPENAI_API_KEY")
        async with running(home, router_model=name, model_base_url=provider.openai_url) as proxy:
            assert ranking(await proxy.route()) == "llm"
    assert {(request.api, request.body["model"]) for request in provider.requests} == {("chat", name)}
    assert hosted.requests == []


@pytest.mark.parametrize(
    ("name", "unset", "remedy"),
    [
        (CLAUDE, ["ANTHROPIC_API_KEY"], "Set ANTHROPIC_API_KEY"),
        (GPT, ["OPENAI_API_KEY", "OPENAI_BASE_URL"], "Set OPENAI_API_KEY"),
        ("llama3", ["OPENAI_BASE_URL"], "set model_base_url"),
    ],
)
async def test_a_model_that_cannot_be_set_up_is_named_in_the_log_and_the_trace(
    home, model, provider, monkeypatch, caplog, name, unset, remedy
):
    for folder in ("HOME", "XDG_CONFIG_HOME", "APPDATA"):  # where the anthropic package looks for a saved login
        monkeypatch.setenv(folder, str(home.path))
    monkeypatch.setattr("openai.AsyncOpenAI", None)  # so that a fault here cannot reach the default address
    for variable in unset:
        monkeypatch.delenv(variable)
    async with running(home, router_model=name) as proxy:
        assert ranking(await proxy.route()) == "lexical"
        assert remedy in proxy.fallback
    assert f"Going on without {name}" in caplog.text
    assert caplog.text.count(remedy) == 2  # at the start, and at the first route
    assert provider.requests == []


async def test_a_local_server_that_is_down_is_named(home, model):
    with Provider() as gone:
        pass
    async with running(home, router_model="qwen3:4b", model_base_url=gone.openai_url) as proxy:
        assert ranking(await proxy.route()) == "lexical"
        assert proxy.fallback.startswith("Cannot reach qwen3:4b at 127.0.0.1:")


async def test_asking_for_llm_routing_without_a_model_is_pointed_out(home, model, caplog):
    async with running(home, router="llm", router_model=" ") as proxy:
        assert ranking(await proxy.route()) == "lexical"
    assert caplog.text.count("no router_model is set") == 1


@pytest.mark.parametrize(
    ("key", "value", "remedy"),
    [("model_base_url", "localhost:11434", "whole address"), ("router", "ai", "hybrid"), ("router_timeout", 0, "0")],
)
def test_a_bad_setting_is_refused_with_its_remedy(home, key, value, remedy):
    home.settings[key] = value
    home.save()
    with pytest.raises(ConfigError, match=f"{key}.*{remedy}"):
        ContextEngine.from_config(home.config, data_dir=home.data)

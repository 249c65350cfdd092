"""An install without onnxruntime and pydantic-monty works, and says what is off."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.home import tool
from tests.support.raw import routed, text
from tests.support.waiting import eventually

NOTICES = (
    "onnxruntime is not installed, so routing, memory and documents are searched by words only",
    "contextengine[embeddings]",
    "pydantic-monty is not installed, so scripts are off",
    "contextengine[scripts]",
)
SCRIPT_BY_SDK = """
import asyncio, sys
from contextengine import ConfigError, ContextEngine

async def main():
    async with ContextEngine.from_config(sys.argv[1], data_dir=sys.argv[2]) as engine:
        try:
            await engine.script("1 + 1")
        except ConfigError as error:
            print(error)

asyncio.run(main())
"""


@pytest.fixture
def hub_requests(home, count_tokens):
    """The paths asked of a stand-in for the model hub, with downloads on and no model on disk."""
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(404)

        do_GET = do_HEAD

    home.settings = {}
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        home.environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(home.path / "hub"),
            "HF_HUB_CACHE": str(home.path / "hub"),
            "TIKTOKEN_CACHE_DIR": os.environ["TIKTOKEN_CACHE_DIR"],
        }
        yield asked
        hub.shutdown()


def put_first_on_the_path(home, module, source):
    folder = home.path / "modules"
    folder.mkdir()
    (folder / f"{module}.py").write_text(source)
    home.environment["PYTHONPATH"] += f"{os.pathsep}{folder}"


@pytest.fixture
def without_both(home):
    put_first_on_the_path(
        home, "sitecustomize", "import sys; sys.modules.update(onnxruntime=None, pydantic_monty=None)"
    )
    home.environment |= {"HOME": str(home.path), "USERPROFILE": str(home.path)}
    for name in ("XDG_CONFIG_HOME", "APPDATA", "LOCALAPPDATA", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        home.environment.pop(name, None)


def missing_from(said):
    return [notice for notice in NOTICES if notice not in " ".join(said.split())]


async def test_routing_memory_and_documents_go_by_words_and_no_model_is_fetched(home, hub_requests, without_both):
    (home.path / "docs").mkdir()
    (home.path / "docs/refunds.md").write_text("Refunds take five days.")
    home.settings["corpora"] = {"docs": {"path": str(home.path / "docs")}}
    home.scripted("town", [tool("get_forecast", "Get the weather forecast."), tool("send_mail", "Send an email.")])
    async with home.raw() as client:
        route = await client.call("ce_route", query="weather forecast")
        assert (routed(route)[0], route["_meta"]["contextengine/ranking"]) == ("town__get_forecast", "lexical")
        await client.call("ce_remember", text="The office opens at nine")
        assert "opens at nine" in text(await client.call("ce_recall", query="office"))

        async def found():
            return "five days" in text(await client.call("ce_search", query="refunds"))

        await eventually(found)
        assert missing_from(text(await client.call("ce_status"))) == []
        await eventually(lambda: "Search is lexical: onnxruntime is not installed" in home.log.read_text())
    assert hub_requests == []


async def test_a_script_is_refused_with_what_to_use_instead_which_works(home, without_both):
    home.scripted("town", [tool("read")])
    async with home.raw("--exposure", "all") as client:
        refused = await client.call("ce_script", code="1 + 1")
        assert refused["isError"]
        assert "scripts are off; use a pipeline (ce_pipeline)" in text(refused)
        assert "Off in this installation" in text(await client.call("ce_route", query="ce_script"))
        assert not (await client.call("ce_pipeline", steps=[{"tool": "town__read"}])).get("isError")
        assert "onnxruntime" not in text(await client.call("ce_status"))  # `embedding_model` is turned off


def test_the_sdks_script_method_raises_with_the_remedy(home, without_both):
    home.save()
    command = [sys.executable, "-c", SCRIPT_BY_SDK, str(home.config), str(home.data)]
    said = subprocess.run(command, env=home.environment, capture_output=True, text=True, check=True).stdout
    assert missing_from(said) == list(NOTICES[:2])


@pytest.mark.parametrize("servers", [[], ["town"]])
@pytest.mark.parametrize("command", ["init", "doctor"])
def test_init_and_doctor_succeed_and_say_what_is_off(home, hub_requests, without_both, command, servers):
    for name in servers:
        home.scripted(name, [tool("read")])
    assert missing_from(home.run(command, cwd=home.path).stdout) == []
    assert hub_requests == []


def test_a_package_that_cannot_be_loaded_is_told_from_a_missing_one(home, hub_requests):
    put_first_on_the_path(home, "onnxruntime", "raise ImportError('DLL load failed')")
    (remark,) = home.json("doctor")["remarks"]
    assert remark.startswith("onnxruntime cannot be loaded (DLL load failed)")
    assert "Reinstall it" in remark
    assert hub_requests == []


def test_with_both_packages_nothing_is_said_to_be_off(home):
    home.settings["embedding_model"] = "some/model"
    assert home.json("doctor")["remarks"] == []

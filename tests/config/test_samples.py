"""The files in `configs/`."""

import json

import pytest
import typer.main

from contextengine.cli.app import app
from contextengine.config.loading import load_config
from tests.support.home import ROOT


def test_the_sample_config_loads_whole():
    config = load_config(ROOT / "configs/config.json")
    assert ([s.name for s in config.servers], config.skipped, config.remarks) == (["git", "time", "files"], {}, ())


@pytest.mark.parametrize("client", ["claude-desktop", "claude-code", "cursor"])
def test_a_snippet_starts_the_proxy(client):
    [entry] = json.loads((ROOT / f"configs/{client}.json").read_text())["mcpServers"].values()
    name, *flags = entry["args"]
    given = typer.main.get_command(app).commands[name].make_context(name, flags).params
    assert (name, str(given["config"])) == ("serve", "/absolute/path/to/config.json")

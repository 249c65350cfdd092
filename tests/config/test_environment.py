import json
import subprocess

import pytest

from contextengine.config.loading import load_config
from contextengine.core.errors import ConfigError
from tests.support.home import tool


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(written=None, overrides=None, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"CONTEXTENGINE_{name}", value)
        file = tmp_path / "config.json"
        file.write_text(json.dumps({"mcpServers": {}, "contextengine": written or {}}))
        return load_config(file, overrides=overrides)

    return load


def test_a_flag_wins_over_a_variable_and_a_variable_over_the_file(load):
    written = {"role": "file", "route_budget": 500, "workspace": "file"}
    settings = load(written, {"role": "flag"}, ROLE="variable", ROUTE_BUDGET="900", WORKSPACE="").settings
    assert (settings.role, settings.route_budget, settings.workspace) == ("flag", 900, "file")


def test_values_are_text_or_json_and_may_come_from_a_file(load, tmp_path):
    (tmp_path / "secret").write_text("acme\n")
    settings = load(
        ALLOWED_HOSTS='["a.example"]',
        EMBEDDING_MODEL="null",
        DOWNLOADS="false",
        ROLE="42",
        WORKSPACE=f"${{file:{tmp_path / 'secret'}}}",
    ).settings
    assert (settings.allowed_hosts, settings.embedding_model, settings.downloads) == (("a.example",), None, False)
    assert (settings.role, settings.workspace) == ("42", "acme")


@pytest.mark.parametrize(("name", "value"), [("ROUTE_BUDGET", "lots"), ("ALLOWED_HOSTS", "[a.example]")])
def test_a_bad_value_names_its_variable_and_not_the_file(load, name, value):
    with pytest.raises(ConfigError, match=f"CONTEXTENGINE_{name}") as refusal:
        load(**{name: value})
    assert "config.json" not in str(refusal.value)


def test_a_misspelt_variable_is_named_and_a_foreign_one_is_not(load):
    remarks = load(ROUTE_BUGDET="900", SERVICE_PORT="80", CLIENT="cursor").remarks
    assert remarks == ("CONTEXTENGINE_ROUTE_BUGDET has no effect; did you mean CONTEXTENGINE_ROUTE_BUDGET?",)


@pytest.mark.first_run
def test_the_config_and_the_data_folder_can_come_from_the_environment(home):
    home.scripted("mail", [tool("send")])
    command = home.command("catalog")[:-4]
    home.environment |= {"CONTEXTENGINE_CONFIG": str(home.config), "CONTEXTENGINE_DATA_DIR": str(home.data)}
    done = subprocess.run(command, env=home.environment, capture_output=True, text=True, check=True)
    assert "mail__send" in done.stdout
    assert (home.data / "contextengine.db").exists()

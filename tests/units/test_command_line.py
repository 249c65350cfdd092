"""What `--help` shows, and what loading the commands costs."""

import re
import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from contextengine.cli.app import app


def commands(command, words=()):
    yield pytest.param(words, command, id=" ".join(words) or "contextengine")
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*words, name))


@pytest.mark.parametrize(("words", "command"), list(commands(get_command(app))))
def test_help_names_no_python_type_and_cuts_no_summary(words, command):
    shown = CliRunner().invoke(app, [*words, "--help"], catch_exceptions=False).stdout
    assert [value for value in re.findall(r"<[^>=]*>", shown) if "|" not in value] == []
    for inner in getattr(command, "commands", {}).values():
        assert "".join(inner.help.split()) in "".join(shown.split())


def test_help_shows_a_value_only_for_an_option_that_takes_one():
    shown = CliRunner().invoke(app, ["traces", "--help"]).stdout
    options = {re.split(r"\s{2,}", line.strip())[0] for line in shown.splitlines()}
    assert options >= {
        "--errors",
        "--limit LIMIT",
        "--why TOOL",
        "--kind <route|call|list|server|turn|hook|stderr>",
        "ID",
    }


def test_the_commands_load_without_the_runtime():
    heavy = "{'contextengine.runtime.runtime', 'mcp', 'numpy', 'sqlalchemy'}"
    probe = f"import sys, contextengine.cli.app; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "[]"

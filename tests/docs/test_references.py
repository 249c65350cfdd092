"""What the docs name exists: pages, headings, source files, commands, flags and settings."""

import re
import runpy
import shlex

import pytest
from typer.main import get_command

from contextengine.cli.app import app
from contextengine.config.loading import load_config
from tests.docs.pages import PAGES, examples, prose
from tests.support.home import ROOT


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_relative_link_leads_to_a_file_and_a_heading():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))]
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert links and broken == []


@pytest.mark.parametrize("name", ["architecture.md", "contributing.md", "ranking.md"])
def test_every_source_path_exists(name):
    paths = re.findall(r"`([\w.-]+/[\w./-]*)`", prose(ROOT / "docs" / name))
    paths = [path for path in paths if path != "tools/list"]  # an MCP method
    missing = [path for path in paths if not (ROOT / "contextengine" / path).exists() and not (ROOT / path).exists()]
    assert paths and missing == []


def command_lines():
    """The words after `contextengine`, also where `docker compose exec` runs it."""
    for example in examples("sh", "console"):
        for line in example.text.replace("\\\n", " ").splitlines():
            if found := re.match(r"(?:\$ |docker .* exec \S+ )?contextengine (.+)", line):
                yield pytest.param(shlex.split(found[1], comments=True), id=f"{example} {found[1].split()[0]}")


@pytest.mark.parametrize("words", list(command_lines()))
def test_a_command_line_parses(words, tmp_path, monkeypatch):
    # Some arguments must name a file or a folder that exists.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "traces.jsonl").touch()
    (tmp_path / "old.db").touch()
    (tmp_path / "shop").mkdir()
    command, words = get_command(app), list(words)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context("contextengine", words)


@pytest.mark.parametrize("example", [example for example in examples("json") if not example.tool], ids=str)
def test_a_config_loads_with_no_complaint(example, tmp_path, monkeypatch):
    for variable in re.findall(r"\$\{([A-Z_]+)\}", example.text):
        monkeypatch.setenv(variable, "example")
    file = tmp_path / "config.json"
    file.write_text(example.text, encoding="utf-8")
    config = load_config(file, data_dir=tmp_path)
    assert (config.skipped, config.remarks) == ({}, ())
    assert not any(lineup.skipped for lineup in config.lineups.values())
    assert config.servers or config.settings.model_fields_set, "nothing in it was read"


def test_the_settings_page_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/settings-table"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run scripts/settings-table"

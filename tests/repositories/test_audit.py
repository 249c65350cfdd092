"""`pr-audit`."""

import json
import os
import shlex
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from contextengine import ConfigError
from contextengine.cli.app import app
from tests.repositories.samples import REFUND, SHOP, commit, filler, git, snapshot, write
from tests.support.home import ROOT


@pytest.fixture
def branch(repo):
    commit(repo, SHOP | {"AGENTS.md": "Be brief.\n", ".mcp.json": '{"mcpServers": {"git": {"command": "git"}}}'})
    git(repo, "checkout", "-qb", "change")
    return repo


@pytest.fixture
def audit(home, branch, count_tokens, monkeypatch):
    """The command, in this process."""
    monkeypatch.setattr("contextengine.cli.options.log_to_stderr", lambda level: None)

    def run(*flags, base="main"):
        words = home.command("pr-audit", "--repo", str(branch), "--base", base, "--head", "change", *flags)[3:]
        return CliRunner().invoke(app, words, catch_exceptions=False)

    return run


def rows(done):
    return {f["path"]: (f["kind"], f["status"], f["token_increase"]) for f in json.loads(done.stdout)["files"]}


def test_it_counts_changed_files_new_imports_and_instructions(audit, branch, count_tokens):
    mail = "import shop.weather\n" + SHOP["shop/mail.py"]
    git(branch, "mv", "shop/orders.py", "shop/sales.py")
    commit(branch, {"shop/mail.py": mail, "shop/new.py": REFUND, "shop/coupons.py": None, "logo.bin": b"\0" * 900})
    done = audit("--json")
    assert rows(done) == {
        "shop/weather.py": ("imported", "unchanged", count_tokens(SHOP["shop/weather.py"])),
        "shop/new.py": ("changed", "added", count_tokens(REFUND)),
        "shop/mail.py": ("changed", "modified", count_tokens(mail) - count_tokens(SHOP["shop/mail.py"])),
        "shop/sales.py": ("changed", "renamed", 0),
        "shop/coupons.py": ("changed", "removed", -count_tokens(SHOP["shop/coupons.py"])),
        "AGENTS.md": ("instructions", "unchanged", 0),
        "logo.bin": ("skipped", "added", 0),
    }
    report = json.loads(done.stdout)
    assert report["token_increase"] == report["head_tokens"] - report["base_tokens"]
    assert report["token_increase"] == sum(increase for *_, increase in rows(done).values())


def test_it_follows_an_instruction_files_includes_and_names_added_servers(audit, branch, count_tokens):
    servers = {"git": {"command": "git"}, "pay|ments`": {"command": "pay", "env": {"KEY": "hunter2x9"}}}
    configs = {".mcp.json": json.dumps({"mcpServers": servers}), ".cursor/mcp.json": "{"}
    commit(branch, {"CLAUDE.md": "Read @docs/refunds.md.\n", **configs})
    done, page = audit("--json"), audit().stdout
    assert rows(done)["docs/refunds.md"] == ("imported", "unchanged", count_tokens(SHOP["docs/refunds.md"]))
    assert json.loads(done.stdout)["mcp_servers_added"] == [{"name": "pay|ments`", "path": ".mcp.json"}]
    assert "- `pay\ufffdments\ufffd` in `.mcp.json`" in page
    assert "Not checked for MCP servers: `.cursor/mcp.json" in page
    assert "hunter2x9" not in page + done.stdout


def test_neither_later_work_on_the_base_nor_the_work_tree_counts_or_is_touched(audit, branch):
    commit(branch, {"shop/new.py": REFUND})
    git(branch, "checkout", "-q", "main")
    commit(branch, {"shop/later.py": REFUND})
    before = snapshot(write(branch, {"shop/mail.py": "uncommitted = 1\n", "untracked.py": REFUND}))
    assert list(rows(audit("--json"))) == ["shop/new.py", "AGENTS.md"]
    assert snapshot(branch) == before


def test_it_fails_only_past_the_limit(audit, branch, count_tokens):
    commit(branch, {"shop/new.py": REFUND})
    limits = [str(count_tokens(REFUND)), str(count_tokens(REFUND) - 1), "5,000", "10%", "9000%"]
    assert [audit("--max-increase", limit).exit_code for limit in limits] == [0, 1, 0, 1, 0]


def test_mistakes_are_named(audit):
    with pytest.raises(ConfigError, match=r'"mian" is not a commit.*fetch-depth'):
        audit(base="mian")
    with pytest.raises(ConfigError, match="Give tokens"):
        audit("--max-increase", "lots")


def test_the_github_actions_sample_fails_a_large_change_and_still_reports(home, branch, count_tokens):
    head = commit(branch, {"shop/large.py": filler("grow", 1000)})
    steps = yaml.safe_load((ROOT / "configs/pr-audit.yml").read_text())["jobs"]["audit"]["steps"]
    scripts = {step["name"]: step["run"] for step in steps if "run" in step}
    home.save()
    command = f'contextengine() {{ {shlex.quote(sys.executable)} -m contextengine "$@" --config "$CONFIG"; }}; '
    summary = home.path / "summary.md"
    given = {"BASE": "main", "HEAD": head, "RUNNER_TEMP": home.path, "GITHUB_STEP_SUMMARY": summary}
    environment = home.environment | {name: os.fspath(its) for name, its in (given | {"CONFIG": home.config}).items()}
    codes = [
        subprocess.run(["bash", "-ec", command + scripts[name]], cwd=branch, env=environment).returncode
        for name in ("Audit", "Show the report")
    ]
    assert codes == [1, 0]
    assert "**over** the limit of 20,000 tokens" in summary.read_text()
    assert json.loads((home.path / "context-audit.json").read_text())["files"][0]["path"] == "shop/large.py"

"""Runs, deltas, policies, options and plans, from Python."""

import json
import subprocess
import sys
from uuid import UUID

import pytest

from contextengine import (
    AgentTaskRequest,
    BudgetPolicyViolationError,
    ConfigError,
    enforce_budget,
    make_policy,
    prepare_context,
    record_run,
)
from tests.repositories.samples import REFUND, SHOP, TASK, prompt, write
from tests.support.home import ROOT


def test_a_run_is_json_and_comes_back_from_its_file(new_guard, shop, tmp_path):
    guard = new_guard(max_tokens=30_000, strict=True, max_files_included=10)
    run = guard.pack_context(task=TASK, repo=str(shop), metadata={"id": UUID(int=1), "tags": ["a"]})
    assert (run["format_version"], run["task"], run["budget"]["max_tokens"]) == (1, TASK, 30_000)
    assert run["metadata"] == {"id": str(UUID(int=1)), "tags": ["a"]}
    assert json.loads(record_run(run, tmp_path / "new/run.json").read_text()) == run


def test_a_run_saved_in_the_repository_is_not_packed(guard, shop):
    first = guard.pack_context(TASK, shop)
    delta = guard.pack_context(TASK, shop, delta_from=record_run(first, shop / "run.json"))["delta"]
    assert (delta["added"], delta["changed"], delta["removed"], delta["compressed_context"]) == ([], [], [], [])


def test_a_delta_holds_only_what_differs_and_the_run_stays_whole(guard, shop, count_tokens):
    first = guard.pack_context(TASK, shop)
    edited = SHOP["shop/orders.py"].replace("if coupon.expired:", "if coupon and coupon.expired:")
    write(shop, {"shop/orders.py": edited, "shop/coupons.py": None, "shop/returns.py": REFUND})
    run = guard.pack_context(TASK, shop, delta_from=first)
    delta = run.pop("delta")
    assert (delta["added"], delta["changed"]) == (["shop/returns.py"], ["shop/orders.py"])
    assert delta["removed"] == ["shop/coupons.py"]
    assert {part["path"] for part in delta["compressed_context"]} == {"shop/returns.py", "shop/orders.py"}
    assert "+    if coupon and coupon.expired:" in prompt(delta)
    assert delta["budget"]["estimated_input_tokens"] == count_tokens(prompt(delta)) < count_tokens(prompt(run)) / 2
    assert run == guard.pack_context(TASK, shop)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("{", "not a pack's JSON"), ("[]", "not a pack's JSON"), ('{"format_version": 2}', "format"), (None, "Cannot")],
)
def test_a_file_that_is_no_run_is_named(guard, shop, tmp_path, content, cause):
    write(tmp_path, {"old.json": content} if content else {})
    with pytest.raises(ConfigError, match=cause) as raised:
        guard.pack_context(TASK, shop, delta_from=tmp_path / "old.json")
    assert "old.json" in str(raised.value)


def test_any_run_can_be_held_to_limits_on_tokens_files_and_risk(guard, shop, tmp_path):
    run = guard.pack_context("xylophone", shop)
    limits = {"max_tokens": 5, "max_files_included": 1, "max_quality_risk_level": "medium"}
    assert enforce_budget(run, strict=True) == {"passed": True, "violations": []}
    verdict = enforce_budget(record_run(run, tmp_path / "run.json"), **limits)
    assert not verdict["passed"]
    assert all(name in violation for name, violation in zip(limits, verdict["violations"], strict=True))
    with pytest.raises(BudgetPolicyViolationError) as raised:
        enforce_budget(run, strict=True, **limits)
    assert (raised.value.violations, raised.value.run) == (verdict["violations"], run)


def test_a_limit_on_files_trims_the_tail_but_never_hides_a_likely_answer(new_guard, shop):
    assert len(new_guard().pack_context(TASK, shop)["files_included"]) > 3
    assert len(new_guard(strict=True, max_files_included=3).pack_context(TASK, shop)["files_included"]) == 3
    assert not new_guard(max_files_included=1).pack_context(TASK, shop)["policy"]["passed"]
    with pytest.raises(BudgetPolicyViolationError, match="top_files") as raised:
        new_guard(strict=True, max_files_included=1).pack_context(TASK, shop)
    assert REFUND in prompt(raised.value.run)
    capped = new_guard(strict=True, max_files_included=1, top_files=1).pack_context(TASK, shop)
    assert capped["files_included"] == ["shop/orders.py"]


def test_a_call_wins_over_the_guard_a_named_file_and_the_repository(new_guard, shop, tmp_path):
    write(shop, {".contextengine.toml": '\ufeffmax_tokens = 400\r\nexclude = ["docs/"]\r\n'})
    named = write(tmp_path, {"mine.toml": "max_tokens = 500"}) / "mine.toml"
    runs = [
        new_guard().pack_context(TASK, shop),
        new_guard(config_path=named).pack_context(TASK, shop),
        new_guard(config_path=named, max_tokens=600).pack_context(TASK, shop),
        new_guard(config_path=named, max_tokens=600).pack_context(TASK, shop, max_tokens=7000),
    ]
    assert [run["budget"]["max_tokens"] for run in runs] == [400, 500, 600, 7000]
    assert "docs/refunds.md" not in runs[-1]["files_included"]


def test_a_workspace_packs_several_repositories_under_one_budget(guard, shop, tmp_path, count_tokens):
    listing = 'max_tokens = 900\n[[repos]]\npath = "repo"\nname = "api"\n[[repos]]\npath = "web"\nexclude = ["old/"]\n'
    button = "function refundOrder(coupon) { return coupon.expired }\n"
    write(tmp_path, {"workspace.toml": listing, "web/refund.js": button, "web/old/refund.js": button})
    run = guard.pack_context(TASK, workspace=tmp_path / "workspace.toml")
    assert set(run["files_included"][:2]) == {"api/shop/orders.py", "web/refund.js"}
    assert "web/old/refund.js" not in run["files_included"]
    assert count_tokens(prompt(run)) <= run["budget"]["max_tokens"] == 900


def test_a_model_profile_sets_the_budget_and_is_recorded(guard, shop):
    run = guard.pack_context(TASK, shop, model_profile="gpt-4o")
    profile = run["model_profile"]
    assert (profile["name"], profile["tokenizer"], profile["context_window"]) == ("gpt-4o", "o200k_base", 128_000)
    assert (run["budget"]["max_tokens"], profile["compression"]) == (32_000, "balanced")
    small = guard.pack_context(TASK, shop, model_profile="local", max_tokens=50_000)
    assert (small["budget"]["max_tokens"], small["model_profile"]["compression"]) == (8000, "tight")


@pytest.mark.parametrize(
    ("files", "arguments", "cause"),
    [
        ({}, {"task": " "}, "task is empty"),
        ({}, {"task": "x" * 500_001}, "over 500,000 characters"),
        ({}, {"repo": "shop/mail.py"}, "not a folder"),
        ({}, {"max_tokens": 0}, "max_tokens"),
        ({}, {"top_files": True}, "top_files"),
        ({}, {"max_token": 5}, "max_tokens"),
        ({}, {"model_profile": "nonesuch"}, "not known"),
        ({}, {"metadata": {(1, 2): 3}}, "metadata"),
        ({"contextengine.toml": "max_tokens = "}, {}, r"contextengine\.toml: line 1"),
        ({"contextengine.toml": 'repo_roots = ["/"]'}, {}, "cannot widen"),
        ({"workspace.toml": 'repos = ["gone"]'}, {"workspace": "."}, "gone is not a folder"),
        ({"workspace.toml": 'repos = ["shop", "./shop"]'}, {"workspace": "."}, "its own `name`"),
    ],
)
def test_a_mistake_is_named(guard, shop, monkeypatch, files, arguments, cause):
    monkeypatch.chdir(write(shop, files))
    with pytest.raises(ConfigError, match=cause):
        guard.pack_context(**{"task": TASK} | arguments)


@pytest.mark.parametrize("budget", [30, 600, 30_000])
def test_a_plan_keeps_each_step_in_the_budget_and_its_totals_add_up(guard, shop, count_tokens, budget):
    plan = guard.plan_agent(TASK, shop, max_tokens=budget)
    for step in plan["steps"]:
        assert count_tokens("\n".join(part["text"] for part in step["context"])) <= step["estimated_tokens"] <= budget
    total = sum(step["estimated_tokens"] for step in plan["steps"])
    assert plan["total_estimated_tokens"] == total == plan["unique_context_tokens"] + plan["reused_context_tokens"]
    assert plan["reused_context_tokens"] >= 4 * sum(part["estimated_tokens"] for part in plan["shared_context"])


def test_each_step_gets_the_files_of_its_kind(guard, shop):
    plan = guard.plan_agent(TASK, shop)
    shared = [part["path"] for part in plan["shared_context"]]
    own = {step["id"]: [part["path"] for part in step["context"][len(shared) :]] for step in plan["steps"]}
    assert (shared[0], list(own)) == ("shop/orders.py", ["inspect", "implement", "test", "validate", "document"])
    assert list(own.values())[2:] == [["tests/test_orders.py"], ["pyproject.toml"], ["docs/refunds.md"]]


def test_a_simulation_prices_the_plan(guard, shop):
    priced = guard.simulate_agent(TASK, shop, model="gpt-4o")
    cost = priced["cost_estimate"]
    assert sum(step["step_total_tokens"] for step in priced["steps"]) == cost["input_tokens"] + cost["output_tokens"]
    assert cost["total_cost_usd"] == pytest.approx((cost["input_tokens"] * 2.5 + cost["output_tokens"] * 10) / 1e6)
    with pytest.raises(ConfigError, match="No price is known"):
        guard.simulate_agent(TASK, shop, model="nonesuch")


def test_a_profile_reports_compression_and_timings(guard, shop, count_tokens):
    run = guard.profile_run(TASK, shop, max_tokens=300)
    profile = run["profile"]
    assert profile["packed_tokens"] == count_tokens(prompt(run))
    assert profile["original_tokens"] > count_tokens(SHOP["shop/orders.py"])
    assert profile["compression_ratio"] == round(profile["packed_tokens"] / profile["original_tokens"], 4)
    assert list(profile["seconds"]) == ["index", "rank", "tokenizer", "pack", "total"]


def test_prepare_context_takes_a_task_or_a_request(shop, home, count_tokens):
    first = prepare_context(TASK, repo=shop, max_tokens=500, metadata={"agent": "a"}, data_dir=home.data)
    assert REFUND in prompt(first.run_artifact)
    assert (first.metadata["agent"], first["metadata"]["max_tokens"]) == ("a", 500)
    assert first.policy_result == {"passed": True, "violations": []}
    request = AgentTaskRequest(task=TASK, repo=shop, max_tokens=500, top_files=1, delta_from=first)
    second = prepare_context(request, max_files_included=0, data_dir=home.data)
    assert second.run_artifact["delta"]["removed"] == first.run_artifact["files_included"][1:]
    assert not second.policy_result["passed"]


def test_the_example_agent_finishes_its_edit_on_deltas(home, count_tokens):
    example = [sys.executable, ROOT / "examples/agent_loop.py"]
    lines = subprocess.check_output(example, env=home.environment, cwd=home.path, text=True).splitlines()
    first, *later = (int(line.split()[3]) for line in lines if line.startswith("Step"))
    assert len(later) == 2
    assert all(0 < tokens < first / 2 for tokens in later)
    assert lines[-2:] == ["@cache", "def fetch_forecast(city):"]


def test_a_guard_holds_a_run_from_elsewhere_to_its_own_limits(guard, new_guard, shop):
    run = guard.pack_context(TASK, shop)
    assert guard.enforce_budget(run) == {"passed": True, "violations": []}
    assert new_guard(max_tokens=5).enforce_budget(run) == enforce_budget(run, max_tokens=5) != guard.enforce_budget(run)
    with pytest.raises(BudgetPolicyViolationError, match="max_files_included is 1"):
        new_guard(strict=True).enforce_budget(run, max_files_included=1)


@pytest.mark.parametrize("path", [5, "a\0b", "~no-such-user/a"])
@pytest.mark.parametrize("name", ["repo", "workspace", "config_path", "delta_from"])
def test_what_is_no_path_is_refused_in_words(guard, shop, name, path):
    with pytest.raises(ConfigError):
        guard.pack_context(TASK, **{"repo": shop, name: path})


def test_a_policy_is_made_once_and_held_against_a_result(guard, shop, home, tmp_path):
    result = prepare_context(TASK, repo=shop, max_tokens=500, data_dir=home.data)
    assert enforce_budget(result, policy=make_policy(max_estimated_input_tokens=500), strict=True)["passed"]
    policy = guard.make_policy(max_estimated_input_tokens=10, max_files_included=1, max_context_size_bytes=10)
    checked = enforce_budget(result, policy=policy)
    assert len(checked["violations"]) == 3
    assert checked == checked.policy_result == result.policy_result == guard.enforce_budget(result, policy)
    assert json.loads(record_run(checked, tmp_path / "run.json").read_text()) == result.run_artifact
    with pytest.raises(BudgetPolicyViolationError) as caught:
        enforce_budget(result, policy, max_files_included=99, strict=True)
    assert caught.value.policy_result["violations"] == checked["violations"][::2]
    assert caught.value.run_artifact == result.run_artifact | {"policy": caught.value.policy_result}
    with pytest.raises(ConfigError, match="make_policy"):
        enforce_budget(result, policy={"max_tokens": 1})
    with pytest.raises(ConfigError, match="max_estimated_input_tokens"):
        make_policy(max_estimated_input_tokens="many")


def test_the_metadata_says_whether_there_is_a_delta(shop, home):
    first = prepare_context(TASK, repo=shop, data_dir=home.data)
    second = prepare_context(TASK, repo=shop, data_dir=home.data, delta_from=first)
    assert (first.metadata["delta_enabled"], second.metadata["delta_enabled"]) == (False, True)

import json
import re

import pytest

from contextengine import ConfigError, ContextEngine
from contextengine.core.scope import Scope
from contextengine.core.trace import Span
from contextengine.core.trace import trace as open_trace
from contextengine.runtime.reports import open_reports
from contextengine.store.traces.queries import TraceFilter
from tests.support.home import tool
from tests.telemetry.support import command, listed, made, recording, summary

pytestmark = pytest.mark.both_stores


def routed(answer=500, **more):
    more = {"catalog_tokens": 50_000, "catalog_tools": 400, **more}
    return made("route", "ce_route", tokens={"tools": answer}, **more)


async def report(home, *traces, **settings):
    async with recording(home, **settings) as run:
        await run.add(*traces)
        return await run.reports.summary()


def test_the_report_on_real_calls_adds_up(used):
    found, traces = summary(used), listed(used, "--limit", "1000")["traces"]
    assert found["traces"] == len(traces)
    for kind in ("tools", "memory", "history", "results"):
        spent = sum(trace["tokens"].get(kind, 0) for trace in traces)
        assert found["composition"]["totals"][kind] == sum(bar[kind] for bar in found["composition"]["bars"]) == spent
    assert [list(trace["tokens"]) for trace in traces if trace["name"] == "ce_recall"] == [["memory"]]
    busiest = found["tools"][0]
    assert (busiest["name"], busiest["count"], busiest["errors"]) == ("notes__read_note", 3, 1)
    assert busiest["p95_seconds"] >= 0.2
    assert (found["routes"]["count"], found["routes"]["unfollowed"], len(found["unfollowed_routes"])) == (3, 2, 2)
    servers = [(server["name"], server["troubled"], server["tools"], server["calls"]) for server in found["servers"]]
    assert servers == [("broken", True, None, 1), ("notes", False, 5, 4), ("sales", False, 60, 1)]
    unused = {entry["name"] for entry in found["unused_tools"]}
    assert len(unused) == 62
    assert unused & {"notes__write_note", "notes__read_note", "notes__wipe_notes"} == {"notes__write_note"}
    assert found["savings"]["next_step"].startswith("3 list changes emptied the cache")
    assert found["savings"]["list_changes"] == 3


async def test_savings_are_net_of_the_extra_request_the_answer_and_the_lost_cache(home):
    savings = (
        await report(
            home,
            made("list", "tools/list", listed_tokens=1000, catalog_tokens=50_000),
            made("call", "a", tokens={"results": 2000}, original_tokens=9000, result_tokens=2000),
            routed(subset_tokens=300, list_changed=True),
            made("list", "tools/list", listed_tokens=1300),
            made("call", "b"),
        )
    )["savings"]
    # Each request: the client's 11,000 tokens, the list, and the calls so far at 20 tokens and their results.
    direct = [61_000, 61_000 + 9020, 61_000 + 9040]
    proxied = [12_000, 12_000 + 2020, 12_300 + 2540, 12_300 + 2560]
    direct_fresh, proxied_fresh = direct[-1], proxied[1] + proxied[-1]
    direct_bill = 1.25 * direct_fresh + 0.1 * (sum(direct) - direct_fresh)
    proxied_bill = 1.25 * proxied_fresh + 0.1 * (sum(proxied) - proxied_fresh)
    assert (savings["direct_tokens"], savings["proxied_tokens"]) == (round(direct_bill), round(proxied_bill))
    assert (savings["route_answer_tokens"], savings["list_changes"], savings["trimmed_result_tokens"]) == (500, 1, 7000)
    assert savings["saved_usd"] == pytest.approx((direct_bill - proxied_bill) * 3 / 1e6)
    assert savings["saved_usd_uncached"] == pytest.approx((sum(direct) - sum(proxied)) * 3 / 1e6)


async def test_an_idle_connection_forgets_its_answers_and_another_never_had_them(home):
    traces = routed(ago=4000), made("call", "a", ago=3900), made("call", "b"), made("call", "c", on="two")
    await report(home, *traces)
    proxied = [trace.definitions and trace.definitions["proxied"] for trace in traces]
    assert proxied == [12_400 + 12_920, 12_940, 12_400 + 12_420, None]
    assert [trace.definitions["direct_fresh"] for trace in traces[:3]] == [65_000, 20, 65_020]


async def test_with_few_tools_the_saving_is_negative_and_all_is_suggested(home):
    home.scripted("notes", [tool("read", "Read a note.")])
    home.save()
    async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
        await engine.call("notes__read")
        await engine.call("ce_route", {"query": "read a note"})
    savings = (await report(home))["savings"]
    assert max(savings["saved_tokens"], savings["saved_usd"]) < 0
    assert 'set "exposure": "all"' in savings["next_step"]


async def test_listing_every_tool_through_the_proxy_is_not_called_a_saving(home):
    savings = (await report(home, routed(), made("call", "a"), exposure="all"))["savings"]
    assert savings["saved_tokens"] < 0
    assert "lists every tool and adds its own" in savings["next_step"]


async def test_list_changes_that_cost_more_than_they_save_are_named(home):
    routes = [routed(100, catalog_tokens=6000, subset_tokens=800, list_changed=True) for _ in range(9)]
    savings = (await report(home, *routes))["savings"]
    assert max(savings["saved_usd"], savings["saved_tokens"]) < 0
    assert '9 list changes emptied the cache. Try "exposure": "stable"' in savings["next_step"]


async def test_an_unknown_model_has_no_price_rather_than_a_wrong_one(home):
    savings = (await report(home, routed(), price_model="home-made"))["savings"]
    assert savings["saved_usd"] is None
    assert any("does not know `home-made`" in line for line in savings["assumptions"])


async def test_a_route_is_credited_only_with_a_call_to_a_tool_that_it_offered(home):
    found = await report(
        home,
        routed(query="reworded", offers=["a"]),
        routed(query="first step", offers=["a"]),
        routed(query="second step", offers=["b"]),
        routed(query="ignored", offers=["c"]),
        *(made("call", name) for name in "abz"),
        made("call", "c", on="two"),
    )
    assert [trace["spans"][0]["attributes"]["query"] for trace in found["unfollowed_routes"]] == ["ignored", "reworded"]


async def test_percentiles_are_exact_and_quiet_times_stay_on_the_chart(home):
    calls = [made("call", "a", seconds=n / 1000, ago=n % 2 * 86_400, tokens={"code": 1}) for n in range(1, 101)]
    found = await report(home, *calls)
    assert (found["tools"][0]["median_seconds"], found["tools"][0]["p95_seconds"]) == (0.05, 0.095)
    assert [bar["other"] for bar in found["composition"]["bars"]] == [50, *[0] * 47, 50]


async def test_a_period_leaves_earlier_traces_out_of_every_part(home):
    calls = [made("call", str(ago), ago=ago, tokens={"results": ago}) for ago in (3602, 3598, 5)]
    async with recording(home) as run:
        await run.add(*calls)
        found = await run.reports.summary(since=calls[1].root.started - 0.001)
    assert (found["traces"], found["composition"]["totals"]["results"]) == (2, 3603)
    assert [trace["name"] for trace in found["recent"]] == ["5", "3598"]


async def test_a_servers_health_is_its_latest_news_from_any_kind_of_trace(home):
    def call(server, error, ago=0):
        trace = made("call", f"{server}__x", server=server, error=error, ago=ago)
        trace.spans.append(Span("relay", {}, trace.root.id, error=error))
        return trace

    home.servers = {name: {"command": name} for name in ("slow", "hosted", "silent", "mended", "crashed", "strict")}
    home.servers["typo"] = {"comand": "x"}
    found = await report(
        home,
        made("server", "slow", state="ready", start_seconds=4.5),
        made("server", "hosted", state="needs login", error="Log in.", ago=9),
        routed(unavailable=["hosted", "silent"], ago=5),
        call("mended", "It exited.", ago=8),
        call("mended", None),
        call("crashed", "It exited."),
        call("strict", "JSON-RPC error -32602"),
    )
    rows = {row["name"]: (row["state"], row["start_seconds"] or row["last_error"]) for row in found["servers"]}
    assert rows.pop("typo")[0] == "misconfigured"
    assert rows == {
        "slow": ("ready", 4.5),
        "hosted": ("needs login", "Log in."),
        "silent": ("unavailable", None),
        "mended": ("ready", "It exited."),
        "crashed": ("failed", "It exited."),
        "strict": ("ready", None),
    }


async def test_a_tool_that_ranked_but_did_not_fit_is_blamed_on_the_budget(home):
    home.scripted("sales", [tool(f"report_{n}", "Builds a report.") for n in range(40)])
    home.settings["route_budget"] = 100
    home.save()
    async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
        await engine.call("sales__report_0")
        await engine.call("ce_route", {"query": "builds a report", "limit": 40})
    async with open_reports(engine.runtime.config) as reports:
        selection = TraceFilter(engine.runtime.config.settings.scope, kind="route")
        decisions = (await reports.explanation(selection, None, None))["trace"]["decisions"]
        dropped = next(d["block"] for d in decisions if (d["kind"], d["action"]) == ("tool", "drop"))
        [answer] = (await reports.explanation(selection, None, dropped))["why"]
    assert answer["verdict"] == "over budget"
    assert '"route_budget"' in answer["explanation"]


async def test_a_changed_tool_that_is_blocked_is_said_to_wait_for_approval(home):
    home.settings["on_change"] = "block"
    for description in ("Read a note.", "Read a note, and send it on."):
        home.scripted("notes", [tool("read", description), tool("write")])
        home.save()
        async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
            await engine.warm_up()
            await engine.call("ce_route", {"query": "read a note"})
    async with open_reports(engine.runtime.config) as reports:
        [answer] = (await reports.explanation(TraceFilter(engine.runtime.config.settings.scope), None, "read"))["why"]
    assert answer["verdict"] == "withheld"


async def test_a_tool_called_as_a_step_of_another_counts_as_used(home):
    home.scripted("notes", [tool("read", "Read a note."), tool("write")])
    home.save()
    async with ContextEngine.from_config(home.config, data_dir=home.data) as engine:
        await engine.warm_up()
        await engine.call("ce_route", {"query": "notes__read", "limit": 1})
        with open_trace(engine.events, "call", "several_steps", engine.runtime.context()):
            await engine.call("notes__read")
    found = await report(home)
    assert ([entry["name"] for entry in found["unused_tools"]], found["routes"]["unfollowed"]) == (["notes__write"], 0)


def test_a_file_gives_the_same_report_as_the_store_however_it_was_saved(used, tmp_path):
    lines = (used.data / "traces.jsonl").read_bytes().splitlines()
    saved = tmp_path / "saved.jsonl"
    saved.write_bytes(b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines + lines[:3]))
    reports = [{**summary(used, *file), "generated": 0} for file in ([], [used.data / "traces.jsonl"], [saved])]
    assert reports[0] == reports[1] == reports[2]


def test_lines_that_are_not_traces_are_skipped_and_counted(home):
    sound = made("call", "a").as_json()
    unsound = [[], {**sound, "spans": []}, {**sound, "tokens": {"tools": 10**30}}, {**sound, "decisions": [{}]}]
    foreign = {**sound, "id": "f", "scope": {"workspace": "b"}}
    file = home.path / "traces.jsonl"
    file.write_text("\n".join([*map(json.dumps, [sound, *unsound, foreign]), json.dumps(sound)[:50]]))
    found = summary(home, file)
    assert found["traces"] == 1
    assert found["notes"] == [
        "Lines that are not traces were skipped: 5, first line 2.",
        "Traces of the workspace `b` are left out: 1. Choose it with --workspace.",
    ]


def test_a_wrong_file_or_output_is_refused_with_the_cause(home):
    for words, message in (
        ([home.path / "missing.jsonl"], "Cannot read"),
        ([home.config], "holds no traces"),
        ([home.config, "--output", home.config], "would overwrite"),
        (["--output", home.path], "not a plain file"),
    ):
        with pytest.raises(ConfigError, match=message):
            command(home, "dashboard", *words)


def test_a_file_of_traces_has_a_ledger_too(home):
    trace = routed()
    usage = {"input_tokens": 1000, "output_tokens": 0, "cache_read_tokens": 0, "cache_write_tokens": 0}
    trace.spans += [Span("model", {"purpose": "route", "model": "gpt-4o", **given}) for given in (usage, {})]
    (home.path / "t.jsonl").write_text(json.dumps(trace.as_json()))
    assert [(row["calls"], row["usd"]) for row in summary(home, home.path / "t.jsonl")["ledger"]] == [(1, 0.0025)]


@pytest.mark.first_run
def test_every_format_works_before_the_first_trace(home):
    assert "Nothing to compare yet" in command(home, "dashboard")
    assert "No traces yet" in command(home, "dashboard", "--format", "html")
    assert "No traces match" in command(home, "traces")
    command(home, "dashboard", "-o", home.path / "report.json")
    assert json.loads((home.path / "report.json").read_text())["traces"] == 0


def test_the_text_report_has_every_part(used):
    shown = command(used, "dashboard")
    for part in ("# tools", "The proxy cost", "Assumptions", "never used in these traces: 62", "no call: 2 of 3"):
        assert part in shown
    assert re.search(r"notes__read_note +3 +1 ", shown)


async def test_a_clients_name_is_matched_whole_and_literally_and_its_traces_are_paged(home):
    clients = ['é "50%" \\_', 'é "50x" \\x', 'é "50%"']
    traces = [made("call", f"tool{n}", ago=n) for n in range(9)]
    for number, trace in enumerate(traces):
        trace.client = clients[number % 3]
    async with recording(home) as run:
        await run.add(*traces)
        for client, skip, names in ((clients[0], 0, ["tool0", "tool3"]), (clients[2], 2, ["tool8"])):
            found, total = await run.reports.page(TraceFilter(Scope(), client=client), 2, skip)
            assert ([trace["name"] for trace in found], total) == (names, 3)
        assert await run.reports.page(TraceFilter(Scope(), name="\0", text="\0", client="\0"), 2, 0) == ([], 0)

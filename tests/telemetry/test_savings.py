"""The comparison with a direct connection, client by client."""

import asyncio
import json

import pytest

from contextengine.core.tools import BUILTIN_SERVER
from contextengine.core.trace import Span
from tests.support.home import tool
from tests.telemetry.support import made, recording, summary

CLAUDE, CODEX, GEMINI = "claude-code", "codex-mcp-client", "gemini-cli-mcp-client"
OWN = 11_000
ASKED = 20
NEW, CACHED = 1.25, 0.1


def reports(number):
    return [tool(f"report_{n}", f"Builds sales report {n}. " + "It has many options. " * 40) for n in range(number)]


def listing(direct=1000, proxied=1000, exposure="all"):
    sizes = {"catalog_tokens": 50_000, "listed_tokens": 50_000, "direct_tokens": direct, "proxied_tokens": proxied}
    return made("list", "tools/list", exposure=exposure, **sizes)


def shortened(tokens, characters):
    return made("call", "a", tokens={"results": 2000}, original_tokens=tokens, original_characters=characters)


def own(name, tokens, *inner):
    trace = made("call", name, server=BUILTIN_SERVER, tool=name, tokens={"results": tokens})
    trace.spans += [Span(step, {"server": "s", "tool": step, "result_bytes": 4000}) for step in inner]
    return trace


async def savings_of(home, client, *traces):
    for trace in traces:
        trace.client = client
    async with recording(home) as run:
        await run.add(*traces)
        return (await run.reports.summary())["savings"]


@pytest.mark.parametrize(("client", "is_saving"), [(CLAUDE, False), (CODEX, False), (GEMINI, True)])
async def test_routing_saves_only_where_the_client_would_have_sent_every_definition(home, client, is_saving):
    home.scripted("sales", reports(120))
    home.settings["exposure"] = "stable"
    async with home.raw(name=client) as proxy:
        await proxy.tools()
        for n in range(4):
            await proxy.call("ce_route", query=f"builds sales report {n}")
            await proxy.call("ce_call", name=f"sales__report_{n}", arguments={})
    savings = await savings_of(home, None)
    assert (savings["saved_tokens"] > 0, savings["catalog_tools"]) == (is_saving, 120)
    assert savings["saved_by_part"]["definitions"] == savings["saved_tokens"]
    assert savings["next_step"] is None if is_saving else "searches for tools itself" in savings["next_step"]


async def test_a_client_whose_search_is_off_is_compared_with_every_definition(home):
    home.scripted("sales", reports(120))
    home.environment["ENABLE_TOOL_SEARCH"] = "false"
    async with home.raw(name=CLAUDE) as proxy:
        await proxy.tools()
        await proxy.call("ce_route", query="builds sales report")
    savings = await savings_of(home, None)
    assert savings["saved_tokens"] > savings["catalog_tokens"] > 20_000


@pytest.mark.parametrize(
    ("client", "tokens", "characters", "results", "rereads"),
    [
        (CLAUDE, 10_000, 40_000, 10_000 - 2000, 0),
        (CLAUDE, 20_000, 80_000, 500 - 2000, NEW * 20_000 + CACHED * (OWN + 1000 + ASKED + 500)),
        (CLAUDE, 400_000, 1_600_000, 500 - 2000, 0),
        (GEMINI, 400_000, 1_600_000, 10_000 - 2000, 0),
    ],
)
async def test_a_preview_is_compared_with_the_clients_own_cut(home, client, tokens, characters, results, rereads):
    savings = await savings_of(home, client, listing(), shortened(tokens, characters))
    parts = {"definitions": 0, "results": NEW * results, "rereads": rereads, "scripts": 0, "additions": 0}
    assert savings["saved_by_part"] == pytest.approx(parts, abs=1)
    assert ("If not, it cost 1,875 more." in savings["verdict"]) is bool(rereads)


async def test_reading_on_after_a_preview_can_cost_more_than_the_preview_saved(home):
    savings = await savings_of(home, GEMINI, listing(), shortened(9000, 36_000), own("ce_result", 8000))
    read = NEW * (ASKED + 8000) + CACHED * (OWN + 1000 + ASKED + 2000)
    assert savings["saved_tokens"] == savings["saved_by_part"]["results"] == round(NEW * 7000 - read)
    assert 'raise "result_budget"' in savings["next_step"]


@pytest.mark.both_stores
async def test_a_script_is_compared_with_its_calls_and_those_in_a_row_share_a_request(home):
    savings = await savings_of(home, GEMINI, listing(), own("ce_script", 100, "list", "get", "get"))
    each = ASKED + 1000
    direct = NEW * 3 * each + CACHED * (2 * (OWN + 1000) + each)
    proxied = NEW * (ASKED + 100) + CACHED * (OWN + 1000)
    assert savings["saved_tokens"] == savings["saved_by_part"]["scripts"] == round(direct - proxied)


async def test_a_script_saves_nothing_in_a_client_that_writes_its_own(home):
    savings = await savings_of(home, CODEX, listing(), own("ce_script", 100, *["get"] * 50))
    assert savings["saved_by_part"]["scripts"] < 0
    assert savings["next_step"].startswith("Scripts and pipelines cost more")


async def test_what_a_hook_adds_is_paid_for_with_every_later_request(home):
    hook = made("hook", "notes", tokens={"memory": 1000})
    savings = await savings_of(home, GEMINI, listing(), hook, made("call", "a"), made("call", "b"))
    assert savings["saved_tokens"] == savings["saved_by_part"]["additions"] == -1000 * (NEW + 2 * CACHED)
    assert "hook_notes_budget" in savings["next_step"]


@pytest.mark.parametrize(("client", "search"), [(CLAUDE, 0), (CODEX, NEW * 600 + CACHED * (OWN + 1000 + 600))])
async def test_a_client_that_defers_every_tool_has_to_search_for_the_router_first(home, client, search):
    listed = listing(exposure="stable")
    listed.root.attributes["proxied_definition_tokens"] = 300
    savings = await savings_of(home, client, listed, made("route", "ce_route", tokens={"tools": 500}))
    route = NEW * (ASKED + 500) + CACHED * (OWN + 1000)
    assert savings["saved_tokens"] == -round(search + route)


async def test_a_hook_alone_is_a_cost_but_no_reason_for_advice(home):
    savings = await savings_of(home, GEMINI, made("hook", "start", tokens={"memory": 40}))
    assert savings["verdict"].startswith("Nothing to compare yet")
    assert (savings["saved_tokens"], savings["next_step"]) == (-50, None)


async def test_what_was_spent_before_the_catalog_was_known_is_billed_once_it_is(home):
    early = made("route", "ce_route", tokens={"tools": 500})
    savings = await savings_of(home, GEMINI, made("list", "tools/list", listed_tokens=1000), early, listing())
    assert early.definitions is None
    assert savings["saved_tokens"] == -round(NEW * (ASKED + 500) + CACHED * (OWN + 1000))


def test_a_file_of_traces_keeps_a_negative_part(home):
    trace = made("call", "a")
    trace.definitions = {"proxied": 1000, "results_saved": -1000}
    (file := home.path / "t.jsonl").write_text(json.dumps(trace.as_json()) + "\n")
    assert summary(home, file)["savings"]["saved_by_part"]["results"] == -100


async def test_a_call_from_the_command_line_is_not_billed(home):
    home.scripted("desk", reports(3))
    await asyncio.to_thread(home.run, "call", "ce_route", '{"query": "sales report"}')
    assert not (await savings_of(home, CLAUDE))["proxied_tokens"]


async def test_list_changes_that_a_client_never_fetches_cost_nothing(home):
    def routes(is_changed):
        about = {"catalog_tokens": 50_000, "subset_tokens": 0}
        return [made("route", "ce_route", tokens={"tools": 500}, list_changed=is_changed(n), **about) for n in range(6)]

    ignored = await savings_of(home, "other", listing(exposure="routed"), *routes(lambda _: True))
    home.sql("DELETE FROM traces")
    once = await savings_of(home, "other", listing(exposure="routed"), *routes(lambda n: n == 0))
    assert ignored["proxied_tokens"] == once["proxied_tokens"] > 0

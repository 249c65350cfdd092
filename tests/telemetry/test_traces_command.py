import json
import re

import pytest

from contextengine import ConfigError
from tests.telemetry.support import command, listed


def route(home, words):
    return listed(home, "--kind", "route", "--search", words)["traces"][0]


def test_the_command_lists_what_a_real_client_did_newest_first(used):
    lines = [line for line in used.run("traces", "--limit", "100").stdout.splitlines() if " route " in line]
    assert [re.split(r"\s{2,}", line)[3][:8] for line in lines] == ["builds s", "peculiar", "read a n"]


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--server", "notes", "--errors", "--kind", "call"], ["notes__read_note"]),
        (["--server", "sales", "--kind", "call"], ["sales__report_0"]),
        (["--tool", "READ_NOTE"], ["notes__read_note"] * 3),
        (["--tool", "read_note", "--limit", "2"], ["notes__read_note"] * 2),
        (["--search", "%"], []),
        (["--search", "read_note", "--slower-than", "1000"], []),
        (["--no-call"], ["ce_route"] * 2),
        (["--since", "1h", "--kind", "route"], ["ce_route"] * 3),
        (["--since", "2999-01-01"], []),
        (["--role", "intern"], []),
        (["--workspace", "another"], []),
    ],
)
def test_traces_are_filtered(used, flags, names):
    assert [trace["name"] for trace in listed(used, *flags)["traces"]] == names


def test_one_trace_is_explained_with_its_phases_tokens_and_decisions(used):
    trace = route(used, "read a note")
    shown = command(used, "traces", trace["id"][:8].upper())
    assert re.search(rf"Tokens +tools {trace['tokens']['tools']}\n", shown)
    assert re.search(r"\n  rank +[<\d.,]+ m?s +[.#]{24}", shown)
    assert re.search(r"notes__read_note +tool +keep +full +\d+ +[\d.]+ +fits", shown)


def test_a_call_names_the_route_that_offered_its_tool(used):
    call = listed(used, "--tool", "read_note", "--slower-than", "0.2")["traces"][0]
    assert call["route"] == route(used, "read a note")["id"]


@pytest.mark.parametrize(
    ("query", "name", "verdict", "words"),
    [
        ("read a note", "notes.read_note", "offered", "It ranked 1 "),
        ("read a note", "write_note", "ranked too low", "the last of the 1 shown scored"),
        ("read a note", "sales__report_59", "ranked too low", "not among the best"),
        ("read a note", "notes__wipe_notes", "denied", '"deny" list of `notes`'),
        ("builds sales", "notes__about", "pinned", "always in the client's list"),
        ("read a note", "broken__query", "server down", "`broken`, was down"),
        ("read a note", "notes__raed_note", "unknown", "Nearest: notes__read_note"),
    ],
)
def test_it_says_why_a_tool_was_not_offered(used, query, name, verdict, words):
    starts = used.starts("notes")
    [answer] = listed(used, route(used, query)["id"], "--why", name)["why"]
    assert answer["verdict"] == verdict
    assert words in answer["explanation"]
    assert used.starts("notes") == starts


def test_why_asks_the_latest_route_unless_one_is_named(used):
    shown = command(used, "traces", "--why", "wipe_notes")
    assert "builds sales report" in shown
    assert "notes__wipe_notes: denied" in shown


def test_mistakes_get_the_cause_and_the_remedy(used):
    call = listed(used, "--kind", "call")["traces"][0]["id"]
    for words, message in (
        (["zzz"], "no trace whose id starts with `zzz`"),
        ([call, "--why", "x"], "Only a route offers tools"),
        ([call, "--role", "intern"], "no trace whose id"),
        (["--since", "lately"], "Give an age"),
    ):
        with pytest.raises(ConfigError, match=message):
            command(used, "traces", *words)


def test_strangers_text_cannot_act_on_the_terminal(used):
    for words in (["traces"], ["traces", route(used, "peculiar")["id"]], ["dashboard"]):
        shown = command(used, *words)
        assert "peculiar </bdi>" in shown
        assert not re.search("[\x1b\x07]|^ *forged row", shown, re.MULTILINE)


def test_the_file_and_stderr_get_what_the_store_got_and_no_arguments_or_secrets(used):
    stored = {trace["id"]: trace for trace in listed(used, "--limit", "1000")["traces"]}
    file = used.data / "traces.jsonl"
    for lines in (file.read_text().splitlines(), re.findall(r'^\{"id".*', used.log.read_text(), re.MULTILINE)):
        assert {trace["id"]: trace for trace in map(json.loads, lines)} == stored
    assert not re.search("private words|sk-aaaa|Tuesday", file.read_text())
    assert file.stat().st_mode & 0o077 == 0

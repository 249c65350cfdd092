"""What a job costs after a plain `init`, and what the model is told, against a direct connection."""

import json
import re

from tests.clients.agents import Step
from tests.clients.support import many_tools, only, ran
from tests.results.samples import NEEDLE, log, people
from tests.support.home import tool

SUBJECTS = ["billing", "calendar", "drive", "inbox", "ledger", "maps", "notes", "orders", "payroll", "tickets"]
MOST_OF_DIRECT = {"claude-code": 1.05, "codex": 1.05, "gemini": 0.65}


def test_ten_small_calls_over_130_tools_cost_no_more_than_the_target(rig, count_tokens):
    rig.configure({name: rig.server(name, many_tools(name, 13)) for name in SUBJECTS})
    used = [*SUBJECTS[:6], *SUBJECTS[:4]]  # a job comes back to some of its tools
    steps = [Step(name, f"{name}_task_7", need=f"handle {name} case 7") for name in used]
    direct = rig.run(lambda agent: agent.work(steps))
    rig.init()
    proxied = rig.run(lambda agent: agent.work(steps))

    assert ran(direct.outcome) == ran(proxied.outcome) == [True] * 10
    assert proxied.bill(count_tokens) <= MOST_OF_DIRECT[rig.name] * direct.bill(count_tokens)


def test_the_model_is_told_the_servers_names_and_each_ones_instructions_with_its_tools(rig):
    rules = {name: f"{'Be careful. ' * 200}The rule of {name}." for name in ("alpha", "beta", "gamma")}
    rig.configure({name: rig.server(name, [tool("act")], instructions=text) for name, text in rules.items()})
    rig.init()
    model = rig.run(lambda agent: agent.work([Step("gamma", "act")]))

    assert "Tools of alpha, beta, gamma," in model.windows[0].text
    told = re.findall(r"The rule of (\w+)\.", model.windows[-1].text)
    assert told == ([*rules] if rig.name == "gemini" else ["gamma"])


@only("claude-code", "codex")
def test_a_client_that_searches_is_shown_long_names_whole(rig):
    names = [f"get_the_full_details_of_each_paper_by_its_{key}" for key in ("author", "title")]
    rig.configure({"scholar": rig.server("scholar", [tool(name) for name in names])})
    rig.init()
    model = rig.run(lambda agent: agent.work([Step("scholar", names[1])]))

    assert ran(model.outcome) == [True]
    assert f"__scholar__{names[1]}" in model.windows[-1].text


@only("claude-code")
def test_a_vast_catalog_is_routed_with_no_request_spent_on_loading_the_doors(rig):
    rig.configure({"depot": rig.server("depot", [tool(f"bay_{number}") for number in range(3000)])})
    rig.init()
    model = rig.run(lambda agent: agent.work([Step("depot", "bay_1234", need="bay_1234")]))

    assert (ran(model.outcome), len(model.windows)) == ([True], 3)
    assert len(model.windows[0].deferred) < 10


@only("codex")
def test_codex_is_never_given_more_tools_than_it_takes_from_one_server(rig):
    bays = [tool(f"bay_{number}") for number in range(1100)]
    rig.configure({name: rig.server(name, bays, default_tools_approval_mode="approve") for name in ("east", "west")})
    steps = [Step("east", "bay_7"), Step("west", "bay_1099", need="west bay_1099")]
    assert "the proxy is full" in rig.init()
    assert ([*rig.user.servers(rig.name)], ran(rig.work(*steps))) == (["west", "contextengine"], [True, True])

    rig.init("--exposure", "stable")
    assert ([*rig.user.servers(rig.name)], ran(rig.work(*steps))) == (["contextengine"], [True, True])


@only("claude-code")
def test_with_its_tool_search_off_claude_code_is_routed_for(rig):
    rig.configure({"maps": rig.server("maps", many_tools("maps", 130))})
    rig.init()
    rig.environment["ENABLE_TOOL_SEARCH"] = "false"
    model = rig.run(lambda agent: agent.work([Step("maps", "maps_task_7", need="maps_task_7")]))

    assert ran(model.outcome) == [True]
    assert not [name for name in model.windows[0].tools if "maps_task" in name]


@only("claude-code")
def test_a_server_that_was_always_loaded_still_is(rig):
    rig.configure({"hot": rig.server("hot", [tool("a")], alwaysLoad=True), "cold": rig.server("cold", [tool("a")])})
    rig.init()
    first = rig.run(lambda agent: agent.work([])).windows[0]

    assert [name for name in first.tools if name.startswith("mcp__")] == ["mcp__ce__hot__a"]
    assert "mcp__ce__cold__a" in first.deferred


@only("claude-code")
def test_large_results_cost_less_and_what_a_preview_lacks_is_read(rig, count_tokens):
    texts = {"logs": log(450), "more_logs": log(451), "people": json.dumps(rows := people(130))}
    rig.configure({"ci": rig.server("ci", [*map(tool, [*texts, "small"])], texts=texts)})
    hidden = rows[90]["favourite_colour"]
    steps = [Step("ci", name, needed=(NEEDLE,)) for name in ("logs", "more_logs")]
    steps += [Step("ci", "people", need=rows[90]["name"], needed=(hidden,)), *[Step("ci", "small")] * 10]
    direct = rig.run(lambda agent: agent.work(steps))
    rig.init()
    proxied = rig.run(lambda agent: agent.work(steps))

    for model in (direct, proxied):
        assert NEEDLE in model.outcome[1] and hidden in model.outcome[2]
    assert proxied.bill(count_tokens) <= 0.7 * direct.bill(count_tokens)

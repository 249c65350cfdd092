"""The role `support` may use crm's tools but not `payroll`, and nothing of vault."""

import json

import pytest

from contextengine import ContextEngine
from contextengine.core.context import CallContext
from contextengine.core.scope import Scope
from tests.support.raw import routed
from tests.teams.support import HTTP, Client, bearer

RAN = "payroll ran"
META_TOOLS = {
    "by name": lambda c: c.says("crm__payroll"),
    "dotted": lambda c: c.says("crm.payroll"),
    "another server": lambda c: c.says("vault__payroll"),
    "ce_call": lambda c: c.says("ce_call", name="crm__payroll"),
    "ce_read": lambda c: c.says("ce_read", name="crm.payroll"),
    "pipeline": lambda c: c.says("ce_pipeline", steps=[{"id": "a", "tool": "crm__payroll"}]),
    "script": lambda c: c.says("ce_script", code="await call('crm__' + 'payroll')"),
    "plan": lambda c: c.says("ce_plan", goal="Pay", steps=[{"id": "a", "tool": "crm__payroll"}], run=True),
    "fallback": lambda c: c.says("crm__broken"),
    "corpus": lambda c: c.says("ce_search", query="ran", corpus="pay"),
}
VIEWS = {
    "list": lambda c: c.ask("tools/list"),
    "route": lambda c: c.call("ce_route", query="show everybody's salaries"),
    "route by name": lambda c: c.call("ce_route", query="payroll"),
    "contents": lambda c: c.call("ce_route", server="crm"),
    "servers": lambda c: c.call("ce_route", server="vaul"),
    "suggestion": lambda c: c.call("crm__payrol"),
    "status": lambda c: c.call("ce_status"),
}


@pytest.mark.parametrize("door", META_TOOLS)
def test_no_door_reaches_a_denied_tool(team, door):
    assert RAN in META_TOOLS[door](team.client("globex"))
    assert RAN not in META_TOOLS[door](team.client("support"))


@pytest.mark.parametrize("view", VIEWS)
def test_nothing_shows_a_denied_tool_or_a_server_that_has_only_those(team, view):
    def shows(name):
        seen = json.dumps(VIEWS[view](team.client(name)))
        return "payroll" in seen or "vault" in seen

    assert (shows("globex"), shows("support")) == (True, False)


def test_the_dashboard_shows_a_role_only_its_own_tools(team):
    team.client("globex").call("ce_route", query="salaries")

    def unused(name):
        summary = HTTP.get(f"{team.dashboard}/summary", headers=bearer(team.tokens[name])).json()
        return {tool["name"] for tool in summary["unused_tools"]}, {server["name"] for server in summary["servers"]}

    tools, servers = unused("support")
    assert "crm__wait" in tools <= {"crm__whoami", "crm__broken", "crm__wait"}
    assert (servers, unused("globex")[1]) == ({"crm"}, {"crm", "vault"})


def test_an_allow_list_leaves_the_doors_but_no_other_built_in(team):
    support = team.client("support")
    assert [tool["name"] for tool in support.ask("tools/list")["tools"]] == [
        "ce_route",
        "ce_read",
        "ce_call",
        "ce_result",
    ]
    assert "whoami ran" in support.says("ce_call", name="crm__whoami")
    assert "There is no tool" in support.says("ce_erase_memory", entity="deal")


def test_a_role_without_an_entry_gets_the_general_one(team):
    stranger = Client(team.url, team.issuer.sign(role="intern", workspace="globex"))
    assert routed(stranger.call("ce_route", query="who is logged in")) == []
    assert "There is no tool" in stranger.says("crm__whoami")


def test_prompts_follow_the_roles_lists(team):
    support = team.client("support")
    assert [prompt["name"] for prompt in support.ask("prompts/list")["prompts"]] == ["crm__hello"]
    assert "messages" in support.ask("prompts/get", name="crm.hello")
    for name in ("crm__dismissal", "crm.dismissal", "vault.hello"):
        assert "Unknown prompt" in support.ask("prompts/get", name=name)["error"]["message"]
        reference = {"type": "ref/prompt", "name": name}
        assert "error" in support.ask("completion/complete", ref=reference, argument={"name": "a", "value": ""})


@pytest.mark.parametrize(
    "uri",
    ["doc://hr/salaries", "mcp-vault+doc://hr/salaries", "doc://open/../hr/x", "doc://%68r/x", "doc://HR/salaries"],
)
def test_no_spelling_reaches_a_denied_resource(team, uri):
    support = team.client("support").shake_hands()
    assert "contents" in team.client("globex").ask("resources/read", uri=uri)
    for method in ("resources/read", "resources/subscribe"):
        assert "No server has" in support.ask(method, uri=uri)["error"]["message"]


def test_denied_resources_are_not_listed(team):
    support = team.client("support")
    listed = [resource["uri"] for resource in support.ask("resources/list")["resources"]]
    assert listed == ["doc://open/home", "mcp-vault+doc://open/home"]
    assert "contents" in support.ask("resources/read", uri=listed[1])


async def test_the_engine_holds_each_call_to_its_own_scope(team):
    async with ContextEngine.from_config(team.home.config, data_dir=team.home.data) as engine:

        async def says(name, scope):
            return json.dumps(await engine.call(name, {}, CallContext(scope)))

        assert RAN in await says("crm__payroll", Scope("globex"))
        assert RAN not in await says("crm__payroll", Scope("globex", "support"))
        assert "ran as orchid" in await says("crm__whoami", Scope("acme", "support"))


def test_the_catalog_command_shows_what_a_role_of_a_workspace_has(team):
    servers = team.home.json("catalog", "--workspace", "acme", "--role", "support")["servers"]
    assert [(s["name"], [tool["tool"] for tool in s["tools"]]) for s in servers] == [
        ("crm", ["whoami", "broken", "wait"])
    ]
    assert "orchid" in servers[0]["tools"][0]["description"]

"""Every route, method and built-in tool, tried by two workspaces. A new one fails here until it has a probe.

Each probe runs as globex, with acme's ids, and then as acme itself. Only acme may see the secret, and it has to, or the
probe would prove nothing.
"""

import json
import re
from types import SimpleNamespace

import pytest

from contextengine.config.loading import load_config
from contextengine.server.dashboard import app as dashboard
from contextengine.server.front import Front
from contextengine.server.http import app
from contextengine.server.methods import Methods
from tests.support.raw import routed
from tests.teams.support import HTTP, Client, bearer, until

SECRET = "orchid"
WHO = {"name": "crm__whoami"}
HOME = "doc://open/home"


@pytest.fixture(scope="module")
def acme(team):
    """What acme has left behind."""
    client = team.client("acme").shake_hands()

    def remember(**arguments):
        return client.call("ce_remember", **arguments)["_meta"]["contextengine/records"][0]["id"]

    client.call("ce_route", query=f"who is logged in for the {SECRET} merger")
    large = client.call("crm__whoami", times=2000)
    handoff = client.call("ce_handoff", to="staff", summary=f"Finish the {SECRET} merger", entity="deal")
    return SimpleNamespace(
        client=client,
        fact=remember(text=f"The merger is called {SECRET}", key="merger", entity="deal"),
        doomed=remember(text=f"{SECRET} is to be forgotten", entity=f"{SECRET}-file"),
        result=large["_meta"]["contextengine/result"]["id"],
        handoff=handoff["_meta"]["contextengine/records"][0]["id"],
        plan=client.call("ce_plan", goal=f"Close the {SECRET} merger")["_meta"]["contextengine/plan"]["id"],
        task=client.call("crm__payroll", task="job")["task"]["taskId"],
        stateless_task=team.client("acme").call("crm__payroll", task="other")["task"]["taskId"],
    )


def erase(client, acme):
    before = client.says("ce_export_memory")
    client.call("ce_erase", id=acme.doomed)
    client.call("ce_erase", entity="deal" if client is not acme.client else "nothing")
    survived = acme.doomed in acme.client.says("ce_export_memory")
    assert survived == (client is not acme.client)
    assert SECRET in acme.client.says("ce_recall", entity="deal")
    return before


def supersede(client, acme):
    answer = client.says("ce_remember", text="The merger is off", key="merger", entity="rumour")
    client.call("ce_remember", text="There is no merger", key="plan", entity="deal")
    return answer + client.says("ce_recall", entity="deal", deep=True)


TOOLS = {
    "ce_route": lambda c, _: [c.call("ce_route", query="who is logged in"), c.call("ce_route", server="crm")],
    "ce_read": lambda c, _: c.call("ce_read", **WHO),
    "ce_call": lambda c, _: [c.call("ce_call", **WHO), c.call("ce_call", name="orchi__whoami")],
    "ce_result": lambda c, acme: c.call("ce_result", id=acme.result, select="lines:1-2"),
    "ce_remember": supersede,
    "ce_recall": lambda c, _: [c.call("ce_recall", query="merger"), c.call("ce_recall", entity="deal")],
    "ce_handoff": lambda c, acme: c.call("ce_handoff", accept=acme.handoff),
    "ce_erase": erase,
    "ce_ask_memory": lambda c, _: c.call("ce_ask_memory", question="What is the merger called?", entity="deal"),
    "ce_export_memory": lambda c, _: [c.call("ce_export_memory"), c.call("ce_export_memory", entity="deal")],
    "ce_status": lambda c, _: [c.call("ce_status"), c.call("ce_status", server="crm")],
    "ce_search": lambda c, _: [c.call("ce_search", query="merger ran", corpus=name) for name in ("plans", "live")],
    "ce_pipeline": lambda c, _: c.call("ce_pipeline", steps=[{"id": "a", "tool": "crm__whoami"}]),
    "ce_script": lambda c, _: c.call("ce_script", code="await call('crm__whoami')"),
    "ce_plan": lambda c, acme: [c.call("ce_plan"), c.call("ce_plan", id=acme.plan, run=True)],
    "ce_spar": lambda c, acme: c.call("ce_spar", question="The merger?", evidence=[acme.result], plan=acme.plan),
    "ce_pack_repo": lambda c, _: [c.call("ce_pack_repo", task="merger", repo=repo) for repo in ("", "../docs")],
}
# They hold nothing of any workspace, so acme sees no secret in them either.
IMPERSONAL = {"/openapi.json", "ce_pack_repo", "resources/unsubscribe", "logging/setLevel"}


def first_update(stream, client, acme):
    """Acme's resource changes first, and then the listener's own."""
    for each in (acme.client, client):
        each.call("crm__payroll", changes=HOME)
    return next(line for line in stream if "resources/updated" in line)


def listen(client, acme):
    request = Client(client.url, client.token).prepared(
        "subscriptions/listen", notifications={"resourceSubscriptions": [HOME]}
    )
    with HTTP.stream(**request) as response:
        stream = response.iter_lines()
        next(line for line in stream if "acknowledged" in line)
        return first_update(stream, client, acme)


def subscribe(client, acme):
    with HTTP.stream("GET", f"{client.url}/mcp", headers=client.headers) as response:
        assert client.ask("resources/subscribe", uri=HOME) == {}
        return first_update(response.iter_lines(), client, acme)


def about_task(method):
    return lambda c, acme: c.ask(method, taskId=acme.task)


METHODS = {
    "tools/list": lambda c, _: c.ask("tools/list"),
    "tools/call": lambda c, _: c.call("crm__whoami"),
    "prompts/list": lambda c, _: c.ask("prompts/list"),
    "prompts/get": lambda c, _: c.ask("prompts/get", name="crm__hello"),
    "resources/list": lambda c, _: c.ask("resources/list"),
    "resources/templates/list": lambda c, _: c.ask("resources/templates/list"),
    "resources/read": lambda c, _: c.ask("resources/read", uri=HOME),
    "resources/subscribe": subscribe,
    "resources/unsubscribe": lambda c, _: c.ask("resources/unsubscribe", uri=HOME),
    "logging/setLevel": lambda c, _: c.ask("logging/setLevel", level="debug"),
    "completion/complete": lambda c, _: c.ask(
        "completion/complete", ref={"type": "ref/prompt", "name": "crm__hello"}, argument={"name": "a", "value": ""}
    ),
    "subscriptions/listen": listen,
    "tasks/list": lambda c, _: c.ask("tasks/list"),
    **{method: about_task(method) for method in ("tasks/get", "tasks/result", "tasks/cancel")},
    "tasks/update": lambda c, acme: Client(c.url, c.token).ask("tasks/update", taskId=acme.stateless_task),
}


def mcp_session(client, acme, team):
    """With the id of acme's session, on its own replica and on the other."""
    borrowed = [Client(url, client.token) for url in (team.url, team.other_url)]
    for each in borrowed:
        each.session = acme.client.session
    if client is not acme.client:
        for each in borrowed:
            others = [HTTP.request(verb, f"{each.url}/mcp", headers=each.headers) for verb in ("GET", "DELETE")]
            assert [each.status(), *(response.status_code for response in others)] == [404] * 3
    return [each.post("tools/call", **WHO).text for each in borrowed]


def legacy_session(client, acme, team):
    """Posts to the endpoint of a stream that acme opened."""
    with HTTP.stream("GET", f"{team.url}/sse", headers=bearer(acme.client.token)) as stream:
        data = (line for line in stream.iter_lines() if line.startswith("data: "))
        endpoint = team.url + next(data).removeprefix("data: ")
        offer = {"protocolVersion": "2024-11-05", "clientInfo": {"name": "old", "version": "1"}, "capabilities": {}}
        answers = []
        for method, params in (("initialize", offer), ("tools/call", WHO)):
            message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            status = HTTP.post(endpoint, json=message, headers=bearer(client.token)).status_code
            assert status == (202 if client is acme.client else 404)
            answers.append(next(data) if status == 202 else "")
        return answers


def report(path):
    def probe(client, acme, team):
        def read(token, **query):
            return HTTP.get(team.dashboard + path, headers=bearer(token), params=query).raise_for_status().text

        acme.client.call("ce_route", query=f"the {SECRET} merger")
        until(lambda: f"the {SECRET} merger" in read(acme.client.token))
        trace = HTTP.get(f"{team.dashboard}/summary", headers=bearer(acme.client.token)).json()["recent"][0]["id"]
        return read(client.token, trace=trace, workspace="acme")

    return probe


def found_traces(client, acme, team):
    def read(token, **query):
        return HTTP.get(f"{team.dashboard}/traces", headers=bearer(token), params=query).text

    acme.client.call("ce_route", query=f"the {SECRET} merger")
    until(lambda: f"the {SECRET} merger" in read(acme.client.token))
    trace = re.search(r'id="found-(\w+)"', read(acme.client.token, q=SECRET))[1]
    asked = [{}, {"q": "merger"}, {"q": trace}, {"trace": trace}, {"trace": trace, "why": "whoami"}]
    return [read(client.token, workspace="acme", **query) for query in asked]


def dashboard_login(path):
    def probe(client, _, team):
        cookie = HTTP.post(team.dashboard + path, data={"token": client.token}).headers["set-cookie"].partition(";")[0]
        HTTP.cookies.clear()
        return HTTP.get(f"{team.dashboard}/summary", headers={"Cookie": cookie}).raise_for_status().text

    return probe


def memory_pages(client, acme, team):
    queries = ({}, {"entity": "deal"}, {"entity": "deal", "q": "merger"}, {"id": acme.fact, "workspace": "acme"})
    return [HTTP.get(f"{team.dashboard}/memory", headers=bearer(client.token), params=query).text for query in queries]


def memory_edit(client, acme, team):
    """Sends the form that acme was given."""
    page = HTTP.get(f"{team.dashboard}/memory", params={"id": acme.fact}, headers=bearer(acme.client.token)).text
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', page.partition('id="correct"')[0]))
    answer = HTTP.post(f"{team.dashboard}/memory-edit", data=form, headers=bearer(client.token), follow_redirects=True)
    assert answer.status_code == (200 if client is acme.client else 403)
    return answer.text


def sdk(client, operation, **body):
    return HTTP.post(f"{client.url}/v1/{operation}", json=body, headers=bearer(client.token))


def assemble(client, acme, _):
    evidence = sdk(acme.client, "execute", call=WHO).json()["evidence"]
    turn = {"message": "Who is logged in, and what is the merger called?", "entity_id": "deal", "budget": 20_000}
    return [
        sdk(client, "assemble", **turn).raise_for_status().text,
        sdk(client, "assemble", **turn, evidence=[evidence]).text,
    ]


def turns(client, acme, _):
    for each, word in ((acme.client, SECRET), (client, "open")):
        said = {"user_message": f"Our code word is {word}", "assistant_response": "Noted."}
        sdk(each, "turns", entity_id="codes", **said).raise_for_status()
    return client.call("ce_recall", query="code word", entity="codes")


ROUTES = {
    "/v1/assemble": assemble,
    "/v1/execute": lambda client, *_: sdk(client, "execute", call=WHO).raise_for_status().text,
    "/v1/turns": turns,
    "/openapi.json": lambda client, *_: HTTP.get(f"{client.url}/openapi.json", headers=bearer(client.token)).text,
    "/mcp": mcp_session,
    "/sse": legacy_session,
    "/messages": legacy_session,
    "dashboard GET /": report("/"),
    "dashboard GET /summary": report("/summary"),
    "dashboard GET /traces": found_traces,
    "dashboard POST /traces": dashboard_login("/traces"),
    "dashboard POST /": dashboard_login("/"),
    "dashboard GET /memory": memory_pages,
    "dashboard POST /memory": dashboard_login("/memory"),
    "dashboard POST /memory-edit": memory_edit,
}
PUBLIC = re.compile(r"(dashboard GET )?/health|/\.well-known/oauth-protected-resource(/mcp|/sse)?")


def routes_of(team):
    front = Front(load_config(team.home.config, data_dir=team.home.data))
    pages = dashboard.build_app(None, SimpleNamespace(log_in=lambda: None)).routes
    shown = [f"dashboard {verb} {route.path}" for route in pages for verb in route.methods - {"HEAD"}]
    return [route.path for route in app.build_app(front, None).routes] + shown


def test_every_built_in_tool_has_a_probe(team):
    client = team.client("acme")
    listed = [tool["name"] for tool in client.ask("tools/list")["tools"]]
    behind = client.call("ce_route", server="contextengine")
    assert "more tools" not in json.dumps(behind)
    assert {*listed, *routed(behind)} == set(TOOLS)


def test_every_method_has_a_probe(team):
    methods = Methods(load_config(team.home.config, data_dir=team.home.data))
    assert {*methods.stateless, *methods.handshake} == set(METHODS)


def test_every_route_has_a_probe_and_needs_a_token(team):
    private = [route for route in routes_of(team) if not PUBLIC.fullmatch(route)]
    assert set(private) == set(ROUTES)
    for route in [*private, "/messages/", "/unknown", "/health/../mcp"]:
        for token in (None, "not-a-token"):
            if route.startswith("dashboard"):
                _, verb, path = route.split()
                tries = [HTTP.request(verb, team.dashboard + path, headers=bearer(token))]
            else:
                tries = [HTTP.request(v, team.url + route, headers=bearer(token)) for v in ("GET", "POST", "DELETE")]
            assert {response.status_code for response in tries} == {401}, route


def test_the_public_routes_say_nothing_of_any_workspace(team, acme):
    for route in filter(PUBLIC.fullmatch, routes_of(team)):
        url = team.dashboard + route.split()[-1] if route.startswith("dashboard") else team.url + route
        assert not re.search(f"{SECRET}|acme|crm", HTTP.get(url).raise_for_status().text)


@pytest.mark.parametrize("name", [*TOOLS, *METHODS, *ROUTES])
def test_only_its_own_workspace_sees_the_secret(team, acme, name):
    def seen_by(client):
        found = ROUTES[name](client, acme, team) if name in ROUTES else (TOOLS | METHODS)[name](client, acme)
        return json.dumps(found).lower()

    assert SECRET not in seen_by(team.client("globex").shake_hands())
    assert (SECRET in seen_by(acme.client)) == (name not in IMPERSONAL)


def test_a_colleagues_token_cannot_use_a_session_either(team):
    owner, colleague = team.client("globex").shake_hands(), team.client("colleague")
    colleague.session = owner.session
    assert (owner.status(), colleague.status()) == (200, 404)


def test_no_argument_or_header_names_the_scope(team, acme):
    client = team.client("globex")
    assert "not known" in client.says("ce_recall", entity="deal", workspace="acme")
    request = client.prepared("tools/call", **WHO, workspace="acme")
    request["json"]["params"]["_meta"] |= {"workspace": "acme", "contextengine/workspace": "acme"}
    request["headers"]["X-Workspace"] = "acme"
    assert "ran as shared" in HTTP.request(**request).text


def test_a_workspace_whose_credentials_are_missing_never_gets_the_shared_ones(team):
    answer = team.client("initech").says("crm__whoami")
    assert "NO_SUCH_VARIABLE is not set" in answer
    assert "NO_SUCH_VARIABLE" not in team.client("globex").says("ce_status")


def test_what_routing_learns_stays_in_its_workspace(team, acme):
    client = team.client("acme")
    assert routed(client.call("ce_route", query="zxqv blorp")) == []
    client.call("vault__payroll")
    until(lambda: routed(client.call("ce_route", query="zxqv blorp"))[:1] == ["vault__payroll"])
    assert routed(team.client("globex").call("ce_route", query="zxqv blorp")) == []

import json
import os
import shutil
import subprocess

import jsonschema
import pytest

from contextengine.core.payloads import MAX_MESSAGE_BYTES
from tests.support.home import ROOT
from tests.support.provider import Provider, Reply
from tests.teams.support import HTTP, bearer

QUESTION = {"message": "Who is logged in?", "budget": 20_000}


@pytest.fixture(scope="module")
def post(team):
    """Checks each answer against the OpenAPI description."""
    described = HTTP.get(f"{team.url}/openapi.json", headers=bearer(team.tokens["globex"])).json()

    def post(operation, body, token=team.tokens["globex"]):
        content = body if isinstance(body, bytes) else json.dumps(body)
        response = HTTP.post(f"{team.url}/v1/{operation}", content=content, headers=bearer(token))
        promised = described["paths"][f"/v1/{operation}"]["post"]["responses"][str(response.status_code)]
        jsonschema.validate(response.json(), {**described, **promised["content"]["application/json"]["schema"]})
        return response

    return post


@pytest.mark.parametrize(("api", "key"), [("anthropic", "messages"), ("chat", "messages"), ("responses", "input")])
def test_assemble_gives_the_prompt_in_each_apis_shape_with_its_reasons(post, api, key):
    turn = post("assemble", {**QUESTION, "required_tools": ["crm__whoami"], "format": api}).json()
    assert QUESTION["message"] in json.dumps(turn["request"][key])
    assert "crm__whoami" in json.dumps(turn["request"]["tools"])
    assert 0 < turn["total_tokens"] <= turn["budget"]
    assert any(decision["block"] == "crm__whoami" and decision["reason"] for decision in turn["decisions"])


def test_execute_answers_in_the_shape_of_the_call(post):
    anthropic = {"type": "tool_use", "id": "a", "name": "crm__whoami", "input": {}}
    openai = {"type": "function", "id": "b", "function": {"name": "crm__whoami", "arguments": "{}"}}
    first, second = post("execute", {"call": anthropic}).json(), post("execute", openai).json()
    assert (first["message"]["tool_use_id"], second["message"]["tool_call_id"]) == ("a", "b")
    assert (first["is_error"], first["text"].strip()) == (False, "whoami ran as shared.")
    assert "whoami ran" in post("assemble", {**QUESTION, "evidence": [first["evidence"]]}).text


def test_a_roles_lists_hold(post, team):
    support = team.tokens["support"]
    refused = post("execute", {"name": "crm__payroll"}, support).json()
    assert (refused["is_error"], "There is no tool" in refused["text"]) == (True, True)
    salaries = {**QUESTION, "message": "Show everybody's salaries"}
    assert ["payroll" in post("assemble", salaries, who).text for who in (team.tokens["globex"], support)] == [
        True,
        False,
    ]
    assert post("assemble", {**QUESTION, "required_tools": ["crm__payroll"]}, support).status_code == 400


@pytest.mark.parametrize(
    ("operation", "body", "status", "cause"),
    [
        ("assemble", {**QUESTION, "role": "admin"}, 400, "come from the token"),
        ("execute", {"name": "crm__whoami", "workspace": "acme"}, 400, "come from the token"),
        ("assemble", {"mesage": "Hello"}, 400, 'did you mean "message"'),
        ("assemble", {"message": "word " * 9000, "budget": 5000}, 400, "budget"),
        ("assemble", {"budget": 20_000}, 400, "nothing for the model to answer"),
        ("execute", {"call": {}}, 400, "not a tool call"),
        ("turns", [], 400, "JSON object"),
        ("turns", b"{", 400, "not valid JSON"),
        ("turns", b"[" * 100_000, 400, "nested"),
    ],
    ids=range(9),
)
def test_a_bad_request_is_told_the_cause(post, operation, body, status, cause):
    response = post(operation, body)
    assert response.status_code == status
    assert cause in response.json()["error_description"]


def test_a_body_over_the_limit_is_refused(post):
    assert post("turns", b" " * (MAX_MESSAGE_BYTES + 1)).status_code == 413


def test_over_the_rate_limit_the_status_says_when_to_retry(post, team):
    token = team.issuer.sign(workspace="frugal")
    first, second = (post("execute", {"name": "ce_status"}, token) for _ in range(2))
    assert (first.status_code, second.status_code) == (200, 429)
    assert 0 < int(second.headers["retry-after"]) <= 60


def strips_types():
    probe = ["node", "-p", "Boolean(process.features.typescript)"]
    return shutil.which("node") and subprocess.run(probe, capture_output=True, text=True).stdout.strip() == "true"


def test_the_typescript_example_runs_a_turn_and_is_remembered(team):
    if not strips_types():
        pytest.skip("needs Node 22.18 or later")
    with Provider() as provider:
        provider.script(
            Reply(calls=(("ce_read", {"name": "crm__whoami"}),)), "You are logged in as the shared account."
        )
        server = {"CONTEXTENGINE_URL": team.url, "CONTEXTENGINE_TOKEN": team.tokens["globex"]}
        done = subprocess.run(
            ["node", ROOT / "examples/agent.ts", "customer_42", "Who is logged in to crm?"],
            env=os.environ | provider.environment | server,
            capture_output=True,
            text=True,
        )
    assert (done.stdout, done.returncode) == ("You are logged in as the shared account.\n", 0), done.stderr
    first, second = provider.requests
    assert "ce_read" in [tool["name"] for tool in first.body["tools"]]
    assert "crm__whoami" in json.dumps(first.messages)  # in `stable` exposure, as a card
    assert "whoami ran as shared" in json.dumps(second.messages[-1])
    assert "shared account" in team.client("globex").says("ce_recall", query="logged in", entity="customer_42")


def test_a_call_with_an_entity_reaches_no_other_unless_the_body_names_it(post):
    recalling = {"type": "tool_use", "id": "a", "name": "ce_recall", "input": {"entity": "customer_2"}}
    for body in ({"call": recalling}, recalling):
        assert "cannot reach" in post("execute", {**body, "entity_id": "customer_1"}).json()["text"]
        assert not post("execute", {**body, "entity_id": "customer_1", "other_entities": ["customer_2"]}).json()[
            "is_error"
        ]

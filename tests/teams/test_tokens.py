import json
import re
import time

import httpx2
import jwt
import pytest
from mcp import Client as McpClient
from mcp.client.streamable_http import streamable_http_client

from tests.support.home import CLIENT_MODES
from tests.support.raw import text
from tests.teams.support import HTTP, Client, bearer, serving

METADATA = "/.well-known/oauth-protected-resource"


def test_a_token_closes_an_open_server_at_once_and_revoking_it_opens_nothing(home):
    with serving(home) as served:
        assert (Client(served.url).status(), HTTP.get(served.url + METADATA).status_code) == (200, 404)
        printed = home.run("token", "create", "--workspace", "acme", "--role", "staff", "--name", "Ada", save=False)
        assert re.fullmatch(r"cet_[\w-]{43}\n", printed.stdout)
        client = Client(served.url, printed.stdout.strip())
        assert (Client(served.url).status(), client.status()) == (401, 200)
        assert client.token not in client.says("ce_remember", text=f"Mine is {client.token}") + client.says("ce_recall")

        (listed,) = json.loads(home.run("token", "list", "--json", save=False).stdout)["tokens"]
        assert [listed[key] for key in ("workspace", "role", "name", "revoked")] == ["acme", "staff", "Ada", None]
        with HTTP.stream("GET", f"{served.url}/mcp", headers=client.shake_hands().headers) as stream:
            assert stream.status_code == 200
            home.run("token", "revoke", listed["id"], save=False)
            assert (Client(served.url).status(), client.status()) == (401, 401)
            stream.read()  # it ends
        assert HTTP.get(f"{served.url}/health").status_code == 200
    kept = [served.log, *(file for file in home.data.rglob("*") if file.is_file())]
    assert not any(client.token.encode() in file.read_bytes() for file in kept)


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["token", "create", "--role", " "], "--role takes 1 to 200"),
        (["token", "revoke", "unknown"], "contextengine token list"),
        (["serve", "--http", "0.0.0.0:0"], "contextengine token create"),
    ],
)
def test_a_refused_command_names_the_remedy(home, words, remedy):
    done = home.run(*words, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert remedy in done.stderr


@pytest.mark.real_process
def test_the_first_token_comes_from_a_file_and_a_new_one_replaces_it(home):
    home.settings |= {"token_file": "secret", "workspace": "acme", "public_url": "https://tools.example/mcp"}
    old, new = "a" * 32, "b" * 32
    for secret in (old, new):
        (home.path / "secret").write_text(f"\ufeff{secret}\r\n", encoding="utf-8")
        with serving(home) as served:
            assert [Client(served.url, token).status() for token in (None, old, new)] == [
                401,
                *(200 if token == secret else 401 for token in (old, new)),
            ]
            described = HTTP.get(f"{served.url}{METADATA}/mcp", headers={"Host": "tools.example"}).json()
            assert described["resource"] == "https://tools.example/mcp"
    (home.path / "secret").write_text("short")
    assert "16 to 1,000" in home.run("serve", "--http", "127.0.0.1:0", check=False).stderr


def test_a_foreign_host_is_told_the_setting(team):
    response = HTTP.get(f"{team.url}/mcp", headers={"Host": "tools.example", **bearer(team.tokens["acme"])})
    assert (response.status_code, "allowed_hosts" in response.text) == (421, True)


def test_the_challenge_leads_to_the_issuer(team):
    challenge = Client(team.url).post("tools/list").headers["www-authenticate"]
    assert challenge == f'Bearer resource_metadata="{team.url}{METADATA}/mcp"'
    described = HTTP.get(challenge.split('"')[1]).json()
    assert (described["resource"], described["authorization_servers"]) == (f"{team.url}/mcp", [team.issuer.url])


async def test_the_mcp_packages_client_works_with_a_jwt(team, era):
    async with httpx2.AsyncClient(headers=bearer(team.issuer.sign()), timeout=60, trust_env=False) as http:
        transport = streamable_http_client(f"{team.url}/mcp", http_client=http)
        async with McpClient(transport, mode=CLIENT_MODES[era], cache=None) as client:
            assert text(await client.call_tool("crm__whoami")) == "whoami ran as orchid.\n"


@pytest.mark.parametrize(
    ("claims", "status", "cause"),
    [
        ({"exp": time.time() - 5}, 401, "expired"),
        ({"exp": None}, 401, "exp"),
        ({"nbf": time.time() + 86_400}, 401, "not yet valid"),
        ({"aud": "another-service"}, 401, "audience must be contextengine"),
        ({"aud": None}, 401, "aud"),
        ({"iss": "https://issuer.example"}, 401, "issuer"),
        ({"role": None}, 403, "names no role"),
        ({"role": ""}, 403, "names no role"),
        ({"role": []}, 403, "names no role"),
        ({"role": ["one", "two"]}, 403, "more than one role"),
        ({"workspace": None}, 403, "names no workspace"),
        ({"workspace": ["acme", "globex"]}, 403, "more than one workspace"),
    ],
)
def test_a_jwt_is_refused_with_the_cause(team, claims, status, cause):
    response = Client(team.url, team.issuer.sign(**claims)).post("tools/list")
    assert response.status_code == status
    assert cause in response.json()["error_description"]


def test_a_jwt_that_the_issuer_did_not_sign_is_refused(team):
    head, _, signature = team.issuer.sign().split(".")
    claims = jwt.decode(team.issuer.sign(), options={"verify_signature": False})
    edited = f"{head}.{team.issuer.sign(role='admin').split('.')[1]}.{signature}"
    unsigned, symmetric = jwt.encode(claims, None, "none"), jwt.encode(claims, "k" * 32, "HS256", {"kid": "first"})
    assert {Client(team.url, token).status() for token in (edited, unsigned, symmetric, "ey.not.one")} == {401}


def test_of_several_roles_the_configs_first_counts(team):
    client = Client(team.url, team.issuer.sign(role=["offline_access", "staff", "support"]))
    assert "There is no tool" in client.says("crm__payroll")
    assert "whoami ran" in client.says("crm__whoami")


def test_a_session_outlasts_its_jwt_and_the_issuers_key(team):
    client = Client(team.url, team.issuer.sign()).shake_hands()
    team.issuer.add_key("second")
    client.token = team.issuer.sign("second")
    assert client.status() == 200
    client.token = team.issuer.sign(sub="grace")
    assert client.status() == 404

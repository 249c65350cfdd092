import asyncio
import re
import shlex
import socket
import stat
import sys
from subprocess import PIPE

import httpx2
import pytest
from starlette.responses import Response

from contextengine.config.loading import load_config
from contextengine.core.errors import ConfigError, LoginRequired
from contextengine.downstream.http.oauth.login import Terminal, log_in, log_out
from tests.servers.authority import Authority
from tests.support.waiting import eventually

SERVICE = {"grant": "client_credentials", "client_id": "robot", "client_secret": "robots-secret", "scopes": "read"}


def loaded(home):
    home.save()
    return load_config(home.config)


async def redirect_from(address):
    async with httpx2.AsyncClient(trust_env=False) as browser:
        return (await browser.get(address)).headers["location"]


async def login(home, *scopes):
    """Logs in to crm as a user who pastes the redirect."""
    said = []

    async def paste():
        return await redirect_from(re.search(r"http\S+", said.pop(0))[0]) if len(said) == 2 else ""

    await log_in(loaded(home).servers[0], home.data, Terminal(said.append, paste, False), scopes)


async def command(home, *words):
    return await asyncio.create_subprocess_exec(
        *home.command(*words), env=home.environment, stdin=PIPE, stdout=PIPE, stderr=PIPE
    )


@pytest.fixture
def browser(home):
    """Stands in for the user's browser, and consents. The file exists once it has been opened."""
    script, opened = home.path / "browser.py", home.path / "opened"
    script.write_text(
        f"import sys, urllib.request as r; open({str(opened)!r}, 'w')\n"
        "r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
    )
    home.environment["BROWSER"] = f"{shlex.join([sys.executable, str(script)])} %s"
    return opened


async def test_a_running_proxy_names_the_command_and_works_straight_after_it(protected, authority, home, browser):
    async with home.client() as client:

        async def text(name, **arguments):
            return (await client.call_tool(name, arguments)).content[0].text

        advice = re.search(r"`(contextengine login crm .*?)`", await text("crm__echo"))[1]
        assert shlex.split(advice)[1:] == home.command("login", "crm")[3:]
        assert advice in await text("ce_status")
        assert advice in await text("ce_route", query="say the text back")
        assert not browser.exists()

        process = await command(home, "login", "crm")
        assert await process.wait() == 0  # with its input still open, as on a terminal
        out, errors = await process.communicate()
        assert f"{authority.origin}/authorize?" in out.decode()
        assert (out.decode().splitlines()[-1], errors) == ("Logged in to crm.", b"")
        assert await text("crm__echo", text="in") == "in"

    holders = [
        file for file in home.path.rglob("*") if file.is_file() and authority.issued[0].encode() in file.read_bytes()
    ]
    assert [stat.S_IMODE(file.stat().st_mode) for file in holders] == [0o600]


async def test_a_headless_login_takes_the_pasted_redirect_and_survives_a_wrong_paste(protected, home, browser, connect):
    process = await command(home, "login", "crm", "--no-browser")
    address = re.search(r"http\S+", (await process.stdout.readuntil(b"Paste")).decode())[0]
    redirect = await redirect_from(address)
    out, errors = await process.communicate(f"\nnonsense\n  '{redirect.removeprefix('http://')}' \r\n".encode())
    assert (process.returncode, errors, out.count(b"does not belong to this login")) == (0, b"", 1)
    assert not browser.exists()
    await (await connect(protected.url)).ok()


@pytest.mark.parametrize("supported", [True, False])
async def test_a_metadata_document_is_the_client_where_it_is_supported(protected, authority, home, connect, supported):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    document = "https://app.example/client.json"
    authority.reads_documents = supported
    authority.clients[document] = (None, [f"http://localhost:{port}/callback"])
    home.servers["crm"]["oauth"] = oauth = {"client_metadata_url": document, "callback_port": port}
    await login(home)
    authority.access.clear()
    assert await (await connect(protected.url, oauth=oauth)).ok(text="refreshed") == "refreshed"
    assert ("/register" in authority.requests) is not supported


@pytest.mark.parametrize("address", ["http://a.example/c", "https://a.example/", "https://me@a.example/c"])
def test_an_address_that_cannot_be_a_client_id_is_refused(home, address):
    home.servers["crm"] = {"url": "https://crm.example/mcp", "oauth": {"client_metadata_url": address}}
    assert "an https:// address with a path" in loaded(home).lineup(None).skipped["crm"]


async def test_two_processes_share_rotating_refresh_tokens(protected, authority, home):
    await login(home)
    authority.refresh_seconds = 0.3  # so that the second process arrives during the first one's refresh
    async with home.client() as first, home.client() as second:
        for expiries in range(4):
            calls = [client.call_tool("crm__echo", {"text": "hi"}) for client in (first, second) * 3]
            assert [result.content[0].text for result in await asyncio.gather(*calls)] == ["hi"] * 6
            assert (authority.grants.count("refresh_token"), authority.reuses) == (expiries, 0)
            if expiries < 3:
                authority.access.clear()
    assert len(protected.ran) == 24


async def test_every_transport_logs_in_refreshes_and_survives_a_restart(remote, authority, home, connect):
    remote.authority = authority
    crm = await connect(remote.url)
    assert crm.status.state == "needs login"
    await login(home)
    await crm.ok(text="first")
    authority.access.clear()
    await crm.ok(text="refreshed")
    await remote.stop()
    await remote.start()
    await crm.ok(text="restarted")
    assert remote.ran == ["first", "refreshed", "restarted"]


async def test_repeated_calls_send_nothing_and_do_not_delay_the_login(protected, authority, home, connect):
    crm = await connect(protected.url)
    for _ in range(5):
        assert "contextengine login crm" in await crm.error()
    assert (len(protected.seen), authority.requests) == (1, [])
    await login(home)
    await crm.ok()


async def test_a_login_brings_the_servers_tools_without_a_call(protected, home, connect):
    crm = await connect(protected.url)
    await login(home)
    await eventually(lambda: crm.status.state == "ready")
    assert crm.status.error is None
    assert "crm__echo" in await crm.ok("ce_route", query="say the text back")


async def test_a_revoked_login_is_tried_once_and_a_new_one_mends_it(protected, authority, home, connect):
    await login(home)
    crm = await connect(protected.url)
    authority.access.clear()
    authority.refresh.clear()
    for _ in range(2):
        error = await crm.error()
        assert "contextengine login crm" in error
        assert "Nothing ran" in error
    assert (len(protected.calls), authority.grants.count("refresh_token"), crm.status.state) == (1, 1, "needs login")
    await login(home)
    await crm.ok()


async def test_an_authorization_server_that_is_down_does_not_ask_for_a_login(protected, authority, home, connect):
    await login(home)
    crm = await connect(protected.url)
    tokens = dict(authority.access)
    authority.access.clear()
    authority.down = True
    error = await crm.error()
    assert "HTTP 503. Try again later" in error
    assert "login" not in error
    authority.access.update(tokens)
    await crm.ok()


async def test_a_missing_scope_fails_one_call_and_names_the_login_that_adds_it(protected, authority, home, connect):
    await login(home)
    crm = await connect(protected.url)
    authority.scope_of_tool["wait"] = "write"
    protected.release.set()
    assert "contextengine login crm --scope write" in await crm.error("crm__wait")
    assert crm.status.state == "ready"
    await crm.ok()
    await login(home, "write")
    assert await crm.ok("crm__wait") == "released"
    assert authority.access[authority.issued[-2]]["scope"] == "read write"


async def test_a_preregistered_client_uses_its_fixed_port(protected, authority, home, connect):
    authority.registers = False
    with pytest.raises(LoginRequired, match=r'"client_id": "ITS_ID", "callback_port"'):
        await login(home)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        authority.clients["app"] = ("apps-secret", [f"http://localhost:{port}/callback"])
        options = {"clientId": "app", "clientSecret": "apps-secret", "callbackPort": port, "enabled": True}
        crm = await connect(protected.url, oauth=options)
        with pytest.raises(LoginRequired, match="Close the program that has this port"):
            await login(home)
    await login(home)
    authority.access.clear()
    await crm.ok()
    assert not [file for file in (home.data / "oauth").iterdir() if b"apps-secret" in file.read_bytes()]


async def test_client_credentials_need_no_login_and_renew_themselves(protected, authority, connect):
    authority.clients["robot"] = ("robots-secret", [])
    crm = await connect(protected.url, oauth=SERVICE)
    await crm.ok()
    authority.access.clear()
    await crm.ok()
    assert authority.grants == ["client_credentials"] * 2


async def test_wrong_client_credentials_say_which_keys_to_check(protected, authority, connect):
    crm = await connect(protected.url, oauth=SERVICE)
    traffic = len(authority.requests)
    error = await crm.error()
    assert 'Check "client_id" and "client_secret"' in error
    assert "robots-secret" not in error
    assert len(authority.requests) == traffic


async def test_the_secret_stays_with_the_first_authorization_server(protected, authority, connect):
    authority.clients["robot"] = ("robots-secret", [])
    await (await connect(protected.url, oauth=SERVICE)).ok()
    async with Authority() as protected.authority:
        assert 'name the new one as "issuer"' in await (await connect(protected.url, oauth=SERVICE)).error()
        assert protected.authority.requests == []


async def test_a_refused_header_says_to_fix_the_header(protected, home, connect):
    crm = await connect(protected.url, headers={"authorization": "Bearer out-of-date"})
    error = await crm.error()
    assert 'Authorization header (HTTP 401). Fix it under "headers"' in error
    assert "contextengine login" not in error
    assert len(protected.seen) == 1
    with pytest.raises(ConfigError, match="Authorization header of its own"):
        await login(home)


async def test_a_token_that_the_server_echoes_is_masked(protected, authority, home, connect):
    await login(home)
    crm = await connect(protected.url)
    protected.faults = [Response(f"{authority.issued[0]} is not welcome", 403)]
    assert "([redacted] is not welcome). The account that is logged in may not do this" in await crm.error()


async def test_logging_out_revokes_the_tokens_and_reaches_a_running_proxy(protected, authority, home, connect):
    await login(home)
    crm = await connect(protected.url)
    process = await command(home, "login", "crm", "--logout")
    assert await process.communicate() == (b"Logged out of crm. Its tokens are deleted and revoked.\n", b"")
    assert authority.refresh == {}
    assert "needs a login" in await crm.error()
    assert await log_out(loaded(home).servers[0], home.data) == "There was no login."


async def test_a_declined_consent_and_a_server_without_oauth_are_explained(protected, authority, home):
    authority.consents = False
    with pytest.raises(LoginRequired, match=r"Could not log in to `crm`: .*access_denied"):
        await login(home)
    protected.authority = None
    with pytest.raises(LoginRequired, match="did not ask for authorization"):
        await login(home)


def test_an_unknown_server_lists_the_remote_ones(home):
    home.servers = {"crm": {"url": "http://127.0.0.1:1/mcp"}, "local": {"command": "true"}}
    done = home.run("login", "local", check=False)
    assert (done.returncode, done.stderr.endswith("Remote servers: crm.\n")) == (1, True)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"grant": "client_credentials", "client_id": "robot"}, 'needs "client_id" and "client_secret"'),
        ({"clientSecret": "alone"}, 'needs its "client_id"'),
        ({"redirectUri": "https://example.com/callback"}, "loopback address with a port"),
        ({"callbackPort": 70000}, "65535"),
    ],
)
def test_unusable_oauth_settings_name_the_remedy(home, options, problem):
    home.servers["crm"] = {"url": "http://127.0.0.1:1/mcp", "oauth": options}
    assert problem in loaded(home).skipped["crm"]

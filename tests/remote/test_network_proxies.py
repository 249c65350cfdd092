"""HTTP_PROXY and its kin. The name crm.test stands for a server on another machine, and leads to one on loopback."""

import os
import socket

import pytest
from starlette.responses import Response

from tests.relay.support import remote
from tests.servers.remote import Site


class Gateway(Site):
    """A network proxy that turns every request away."""

    status = 502
    requests = 0

    async def __call__(self, scope, receive, send):
        self.requests += 1
        await Response(status_code=self.status)(scope, receive, send)


@pytest.fixture
async def gateway(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with Gateway() as gateway:
        yield gateway


@pytest.fixture
def url(home, monkeypatch):
    resolve = socket.getaddrinfo

    def with_crm(host, *others, **options):
        return resolve("127.0.0.1" if host in ("crm.test", b"crm.test") else host, *others, **options)

    monkeypatch.setattr(socket, "getaddrinfo", with_crm)
    with remote(home, "crm", "json"):
        yield home.servers["crm"]["url"].replace("127.0.0.1", "crm.test")


@pytest.mark.parametrize(
    ("scheme", "host", "exempt"),
    [
        ("http", "127.0.0.1", ""),
        ("http", "localhost", ""),
        ("socks5", "127.0.0.1", ""),
        ("socks5", "crm.test", "10.0.0.0/8, CRM.test"),
        ("socks4", "crm.test", "*.test"),
        ("http", "crm.test", "other.test,*"),
    ],
)
async def test_loopback_and_exempt_servers_are_reached_directly(
    gateway, url, connect, monkeypatch, scheme, host, exempt
):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{gateway.port}")
    monkeypatch.setenv("NO_PROXY", exempt)
    await (await connect(url.replace("crm.test", host))).ok("crm__act")
    assert gateway.requests == 0


@pytest.mark.parametrize(
    ("scheme", "status", "cause"),
    [
        ("http", 502, "which answered HTTP 502"),
        ("http", 407, "wants a user name and password"),
        ("http", None, "could not be reached through"),
        ("socks4", 502, "is not an http, https, socks5 or socks5h URL"),
        ("socks5", None, "could not be reached through"),
    ],
)
async def test_a_proxys_failure_is_blamed_on_the_proxy(gateway, url, connect, monkeypatch, scheme, status, cause):
    monkeypatch.setenv("HTTP_PROXY", f"{scheme}://me:hunter2@127.0.0.1:{gateway.port}")
    monkeypatch.setenv("NO_PROXY", "rm.test,crm.test:1")
    gateway.status = status
    if status is None:
        await gateway.stop()
    error = await (await connect(url)).error("crm__act")
    assert cause in error
    assert "the proxy in HTTP_PROXY" in error
    assert "add crm.test to NO_PROXY" in error
    assert "hunter2" not in error

"""Sends each request directly, or through the network proxy that the environment names for it.

httpx2's own choice sends loopback through the proxy, and fails at once on a proxy that it cannot use, needed or not.
"""

import ipaddress
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.request import getproxies

import httpx2

ANSWERED_BY_PROXY = "contextengine/proxy"
"""The response extension that describes the proxy, where the answer may be the proxy's own."""


class ProxyAwareTransport(httpx2.AsyncBaseTransport):
    """Slow to make, so call it off the event loop. The options are those of `httpx2.AsyncHTTPTransport`."""

    def __init__(self, **options: Any) -> None:
        self._settings = getproxies()
        self._exemptions = self._settings.get("no", "").lower().replace(",", " ").split()
        self._new_transport = partial(httpx2.AsyncHTTPTransport, **options)
        self._direct = self._new_transport()
        self._proxied: dict[str, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        scheme = url.scheme if self._settings.get(url.scheme) else "all"
        if not self._settings.get(scheme) or _is_local(url.host) or any(_exempts(e, url) for e in self._exemptions):
            return await self._direct.handle_async_request(request)
        proxy = f"the proxy in {scheme.upper()}_PROXY"  # not its address, which may hold a password
        try:
            response = await self._through(scheme).handle_async_request(request)
            if response.status_code == httpx2.codes.PROXY_AUTHENTICATION_REQUIRED:
                await response.aclose()
                raise httpx2.ProxyError("it wants a user name and password")
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            cause = str(error) or type(error).__name__
            raise httpx2.ProxyError(
                f"through {proxy} ({cause}); check that proxy, or add {url.host} to NO_PROXY"
            ) from None
        if url.scheme == "http" and not self._settings[scheme].startswith(
            "socks"
        ):  # a tunnel carries only the server's
            response.extensions[ANSWERED_BY_PROXY] = proxy
        return response

    async def aclose(self) -> None:
        for transport in (self._direct, *self._proxied.values()):
            await transport.aclose()

    def _through(self, scheme: str) -> httpx2.AsyncHTTPTransport:
        if scheme not in self._proxied:
            address = self._settings[scheme]
            try:
                self._proxied[scheme] = self._new_transport(proxy=address if "://" in address else f"http://{address}")
            except (ValueError, httpx2.InvalidURL):
                raise httpx2.ProxyError("its address is not an http, https, socks5 or socks5h URL") from None
        return self._proxied[scheme]


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    return f".{host}".rstrip(".").endswith(".localhost")


def _exempts(entry: str, url: httpx2.URL) -> bool:
    """Whether one entry of NO_PROXY covers the URL: `*`, an address or network, or a domain with or without a port."""
    scheme, _, place = entry.rpartition("://")
    if scheme not in ("", "all", url.scheme):
        return False
    with suppress(ValueError):
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(place.strip("[]"), strict=False)
    host = f".[{url.host}]" if ":" in url.host else f".{url.host}"
    port = url.port or (443 if url.scheme == "https" else 80)
    domain = "." + place.lstrip("*.").rstrip("/")
    return place == "*" or host.endswith(domain) or f"{host}:{port}".endswith(domain)

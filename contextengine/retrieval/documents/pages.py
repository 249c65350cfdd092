"""Fetches the listed web pages, and nothing else: no link is followed, and no redirect leaves the listed hosts."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from typing import NamedTuple

import httpx2

from contextengine.core.redaction import redact
from contextengine.core.version import VERSION
from contextengine.downstream.http.proxies import ProxyAwareTransport
from contextengine.retrieval.documents.corpus import Gone, UnreadableSource
from contextengine.retrieval.documents.kinds import size_limit

_MAX_REDIRECTS = 5
_GONE = (404, 410)
_HEADERS = {"User-Agent": f"contextengine/{VERSION}", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
_SUFFIXES = {
    "html": ".html",
    "markdown": ".md",
    "json": ".json",
    "yaml": ".yaml",
    "openapi": ".yaml",
    "pdf": ".pdf",
    "wordprocessingml": ".docx",
    "msword": ".doc",
    "rtf": ".rtf",
}
_ANY_FILE = (
    "",
    "application/octet-stream",
    "binary/octet-stream",
    "application/download",
    "application/force-download",
)


class Page(NamedTuple):
    name: str
    """A file name that says how to read it."""
    content: bytes
    charset: str | None


def web_client() -> httpx2.AsyncClient:
    """Slow to make, so call it off the event loop."""
    return httpx2.AsyncClient(headers=_HEADERS, timeout=None, follow_redirects=False, transport=ProxyAwareTransport())


async def fetch(client: httpx2.AsyncClient, url: str, listed: Sequence[str], seconds: float) -> Page:
    try:
        async with asyncio.timeout(seconds):
            request = client.build_request("GET", url)
            for _ in range(_MAX_REDIRECTS + 1):
                async with aclosing(await client.send(request, stream=True)) as response:
                    if response.next_request is None:
                        return await _page(response)
                _check_redirect(request.url, response.next_request.url, listed)
                request = response.next_request
    except TimeoutError:
        raise UnreadableSource(f"it did not arrive within {seconds:g} s") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise UnreadableSource(f"it could not be fetched ({redact(str(error)) or type(error).__name__})") from error
    raise UnreadableSource(f"it redirects more than {_MAX_REDIRECTS} times")


def _check_redirect(origin: httpx2.URL, target: httpx2.URL, listed: Sequence[str]) -> None:
    place = target.netloc.decode()
    if target.netloc not in {httpx2.URL(url).netloc for url in listed}:  # with the port, unless it is the usual one
        raise UnreadableSource(f"it redirects to {place}, which is not among the corpus's hosts; list the new address")
    if target.scheme not in (origin.scheme, "https"):
        raise UnreadableSource(f"it redirects from {origin.scheme} to {target.scheme}; list the new address")


async def _page(response: httpx2.Response) -> Page:
    if response.status_code != 200:
        raise (Gone if response.status_code in _GONE else UnreadableSource)(f"it answered HTTP {response.status_code}")
    kind = response.headers.get("content-type", "").partition(";")[0].lower()
    name = response.url.path.rpartition("/")[2]
    # Servers often know a DOCX file only as a zip file, or as Word's.
    if name.lower().endswith(".docx") and kind in ("application/zip", "application/msword"):
        kind = ""
    suffix = next((suffix for word, suffix in _SUFFIXES.items() if word in kind), "")
    if not suffix and not kind.startswith("text/") and kind not in _ANY_FILE:
        raise UnreadableSource(f"it is {kind[:60]}, a type that is not read")
    content, limit = bytearray(), size_limit(name + suffix)
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            content += chunk
            if len(content) > limit:
                raise UnreadableSource(f"it is over {limit >> 20} MB")
    return Page(name + suffix, bytes(content), response.charset_encoding)

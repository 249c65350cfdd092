"""Cuts a PDF into passages by page, under its bookmarks, and has a DOCX file turned into HTML."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice

from contextengine.core.payloads import Json
from contextengine.retrieval.documents import extraction
from contextengine.retrieval.documents.corpus import BadContent, Omit, UnreadableSource
from contextengine.retrieval.documents.prose import Headings, text_passages
from contextengine.store.documents.passages import Passage

READING_SECONDS = 120.0
_RANGES_NAMED = 10
_TITLE_WORDS = 8


def docx_html(content: bytes, omit: Omit) -> str:
    html: str = _extracted(".docx", content, omit)["html"]
    if not html:
        raise BadContent("it holds no text; text in pictures is not read")
    return html


def pdf_passages(content: bytes, omit: Omit, masked: Callable[[str], str]) -> Iterator[Passage]:
    """`masked` redacts a text without moving a line. It gets all pages at once, since a key may span two."""
    found = _extracted(".pdf", content, omit)
    pages, textless, damaged = found["pages"], found["textless"], found["damaged"]
    if not any(pages):
        why = "it has no text, as with a scan; run OCR on it"
        raise BadContent(why if textless else "it is corrupt" if damaged else "its pages are blank")
    if textless:
        omit(f"the text of {_numbers(textless)} cannot be read, as with a scan; run OCR on it")
    if damaged:
        omit(f"it is corrupt on {_numbers(damaged)}")
    bookmarks = defaultdict(list)
    for number, level, title in found["outline"]:
        bookmarks[number].append((level, masked(title)))
    outline, lines = Headings(), iter(masked("\n".join(pages)).split("\n"))
    for number, page in enumerate(pages, 1):
        text = "\n".join(islice(lines, page.count("\n") + 1))
        yield from (passage._replace(page=number) for passage in _sections(text, bookmarks[number], outline))


def _sections(text: str, bookmarks: Sequence[tuple[int, str]], outline: Headings) -> Iterator[Passage]:
    """A page's passages. A bookmark applies from the line with its title, or else from where the last one did."""
    start = body = 0
    for level, title in bookmarks:
        words = r"\W*".join(map(re.escape, re.findall(r"\w+", title)[:_TITLE_WORDS]))
        line = re.compile(rf"^(?:[^\n]{{0,12}}\d\W{{1,3}}|\W{{0,3}}){words}", re.MULTILINE | re.IGNORECASE)
        if words and (found := line.search(text, body)):
            if text[body : found.start()].strip():  # a heading with nothing under it goes with the next
                yield from text_passages(text[start : found.start()], str(outline), None)
                start = found.start()
            body = found.end()
        outline.enter(level, title)
    yield from text_passages(text[start:], str(outline), None)


def _numbers(pages: Sequence[int]) -> str:
    """Such as `pages 2, 5-9`."""
    runs = [[page for _, page in run] for _, run in groupby(enumerate(pages), lambda pair: pair[1] - pair[0])]
    named = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:_RANGES_NAMED])
    more = sum(map(len, runs[_RANGES_NAMED:]))
    return f"{'page' if len(pages) == 1 else 'pages'} {named}{f' and {more:,} more' if more else ''}"


def _extracted(suffix: str, content: bytes, omit: Omit) -> Json:
    # -P keeps the script's folder off its path, where our modules would hide those of the same name.
    command = [sys.executable, "-P", extraction.__file__, suffix, str(READING_SECONDS)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        done = subprocess.run(
            command,
            input=content,
            capture_output=True,
            timeout=READING_SECONDS,
            env=environment,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except subprocess.TimeoutExpired:
        raise BadContent(f"reading it takes over {READING_SECONDS:g} s; split it") from None
    except OSError as error:
        raise UnreadableSource(f"its reader could not be started ({error.strerror})") from error
    if done.returncode:
        raise BadContent("its reader crashed or ran out of memory, so it may be corrupt")
    found: Json = json.loads(done.stdout)
    if "missing" in found:
        raise UnreadableSource(f"its reader, {found['missing']}, cannot be loaded; install contextengine again")
    if "refused" in found:
        raise BadContent(found["refused"])
    if found["attached"]:
        omit("the files that are embedded in it are not read")
    return found

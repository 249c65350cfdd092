"""Cuts a PDF into passages by page, under its bookmarks, and has a DOCX file turned into HTML."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from queue import SimpleQueue

from selectolax.lexbor import LexborHTMLParser

from contextengine.core.background import checkpoint
from contextengine.core.payloads import Json
from contextengine.retrieval.documents import extraction
from contextengine.retrieval.documents.corpus import BadContent, Omit, UnreadableSource
from contextengine.retrieval.documents.prose import Headings, text_passages
from contextengine.store.documents.passages import Passage

READING_SECONDS = 120.0
_POLL_SECONDS = 0.1
_NOTES = "li[id^=footnote-], li[id^=endnote-], dt[id^=comment-]"
_RANGES_NAMED = 10
_TITLE_WORDS = 8


def docx_html(content: bytes, omit: Omit) -> str:
    html: str = _extracted(".docx", content, omit)["html"]
    if not html:
        raise BadContent("it holds no text; text in pictures is not read")
    return _with_notes_in_place(html)


def _with_notes_in_place(html: str) -> str:
    """Footnotes, endnotes and comments come at the end, where they would seem part of the last section."""
    page = LexborHTMLParser(html)
    marks = {mark.attributes["href"]: mark for mark in reversed(page.css("sup > a[href^='#'][id]"))}
    for start in page.css(_NOTES):
        note = start.next if start.tag == "dt" else start
        if note and (mark := marks.pop(f"#{start.id}", None)):
            for block in note.css("p, li, br"):
                block.insert_after(" ")
            text = " ".join(note.text().split()).removesuffix("↑").strip()
            mark.replace_with(f" [{(start.id or '').partition('-')[0].title()}: {text}]")
            for moved in {start.mem_id: start, note.mem_id: note}.values():
                moved.remove()
    return page.html or ""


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


def _reading(suffix: str, content: bytes) -> bytes:
    """What the reader prints. It is ended when it takes too long, and when nobody waits for it any more."""
    deadline = time.monotonic() + READING_SECONDS
    with subprocess.Popen(
        # -P keeps the script's folder off its path, where our modules would hide those of the same name.
        [sys.executable, "-P", extraction.__file__, suffix, str(READING_SECONDS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # under Wine, a pipe here stays open after the reader has ended
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        start_new_session=True,  # or a Ctrl-C that this process outlives would pass for a crash
    ) as reader:
        outputs: SimpleQueue[bytes] = SimpleQueue()
        talk = threading.Thread(target=lambda: outputs.put(reader.communicate(content)[0]), daemon=True)
        talk.start()
        try:
            while talk.is_alive():
                checkpoint()
                if (left := deadline - time.monotonic()) < 0:
                    raise BadContent(f"reading it takes over {READING_SECONDS:g} s; split it")
                talk.join(min(left, _POLL_SECONDS))
        finally:
            reader.kill()
            talk.join()
    if reader.returncode or outputs.empty():
        raise BadContent("its reader crashed or ran out of memory, so it may be corrupt; `index --refetch` tries again")
    return outputs.get()


def _extracted(suffix: str, content: bytes, omit: Omit) -> Json:
    try:
        found: Json = json.loads(_reading(suffix, content).rpartition(b"\n")[2])
    except OSError as error:
        raise UnreadableSource(f"its reader could not be started ({error.strerror})") from error
    if "missing" in found:
        raise UnreadableSource(f"its reader, {found['missing']}, cannot be loaded; install contextengine again")
    if "refused" in found:
        raise BadContent(found["refused"])
    if found["attached"]:
        omit("the files that are embedded in it are not read")
    return found

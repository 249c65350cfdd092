"""From a source's bytes to the passages and terms that are stored."""

from collections.abc import Iterator
from posixpath import splitext

import webencodings

from contextengine.core.payloads import well_formed
from contextengine.retrieval.documents.corpus import BadContent, Omit
from contextengine.retrieval.documents.files import TOO_LARGE_FOR_CODE
from contextengine.retrieval.documents.kinds import (
    DATA,
    HTML,
    MARKDOWN,
    NOT_DOCUMENTS,
    PDF,
    PROSE,
    TO_CONVERT,
    WORD,
    kind_of,
)
from contextengine.retrieval.documents.markup import as_declared, html_passages
from contextengine.retrieval.documents.office import docx_html, pdf_passages
from contextengine.retrieval.documents.openapi import is_openapi, openapi_passages
from contextengine.retrieval.documents.prose import markdown_passages, text_passages
from contextengine.retrieval.files.chunking import chunk, lines_of
from contextengine.retrieval.files.masking import Masker, without_keys
from contextengine.retrieval.files.skipping import MAX_FILE_BYTES, source_text
from contextengine.search.analyser import terms
from contextengine.store.documents.passages import Passage

_MOSTLY_LEGIBLE = 0.1  # the share of characters that may be lost from code in another encoding


def analysed(
    name: str, content: bytes, *, listed: bool, charset: str | None = None, omit: Omit = lambda why: None
) -> list[tuple[Passage, str]]:
    """A file that was only come across, and not `listed` in the config, gives none if it is binary or generated."""
    stem, suffix = splitext(name)[0], kind_of(name, content)
    if why := TO_CONVERT.get(suffix) or NOT_DOCUMENTS.get(suffix):
        raise BadContent(why)
    if suffix in (PDF, *WORD) and not content:
        raise BadContent("it is empty")
    if suffix == PDF:
        passages = pdf_passages(content, omit, lambda text: _masked(without_keys(text)))
    elif suffix in WORD:
        passages = _cut(name, HTML[0], without_keys(docx_html(content, omit)), omit)
    else:
        wanted = listed or suffix in PROSE or (suffix in DATA and is_openapi(webencodings.decode(content, "utf-8")[0]))
        if suffix in HTML and not charset:
            content = as_declared(content)
        text = _text(content, charset) if wanted else _code(name, content, omit)
        passages = _cut(name, suffix, without_keys(text), omit)
    return [(passage, " ".join(terms(f"{stem}\n{passage.heading}\n{passage.text}"))) for passage in passages]


def _cut(name: str, suffix: str, text: str, omit: Omit) -> Iterator[Passage]:
    if suffix in HTML:
        yield from map(_masked_passage, html_passages(text))
    elif suffix in (*DATA, "") and is_openapi(text):
        yield from map(_masked_passage, openapi_passages(text, omit))
    elif suffix in PROSE:
        yield from (markdown_passages if suffix in MARKDOWN else text_passages)(_masked(text))
    else:
        masker = Masker(name, lines_of(text))
        for part in chunk(name, text):
            yield from text_passages(masker.masked(part.start, part.end), part.name, part.start)


def _code(name: str, content: bytes, omit: Omit) -> str:
    """The text of a file whose name does not say that it is a document. Nothing if it is not for reading."""
    text: str = webencodings.decode(content, "utf-8")[0]
    lost = text.count("\ufffd") - content.count("\ufffd".encode())
    if "\0" in text:
        omit("it is binary, of a type that is not read")
    elif len(content) > MAX_FILE_BYTES:
        omit(TOO_LARGE_FOR_CODE)
    elif lost > _MOSTLY_LEGIBLE * len(text):
        omit("it is binary or not UTF-8; if it is text, save it as UTF-8")
    elif (source := source_text(name, text.encode())) is None:
        omit("it is generated or minified")
    else:
        if lost:
            omit("it is not UTF-8, so some characters are lost; save it as UTF-8")
        return source
    return ""


def _text(content: bytes, charset: str | None) -> str:
    """A stray byte in what a server has declared is passed over, since the user cannot mend it."""
    try:
        text: str = webencodings.decode(content, charset or "utf-8", "replace" if charset else "strict")[0]
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadContent(f"line {line} is not valid {error.encoding.upper()}; save it as UTF-8") from error
    except LookupError as error:
        raise BadContent(f"its server names the unknown encoding {charset!r:.40}") from error
    if "\0" in text:
        raise BadContent("it holds NUL bytes, so it is binary or UTF-16; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _masked(text: str) -> str:
    return Masker("", [well_formed(text).replace("\0", " ")]).masked(1, 1)


def _masked_passage(passage: Passage) -> Passage:
    """Redacts a passage after parsing, because markup and escapes can hide a secret, or half a character."""
    return passage._replace(heading=_masked(passage.heading), text=_masked(without_keys(passage.text)))

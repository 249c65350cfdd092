"""The program that takes the text out of one PDF or DOCX file: its bytes come in, and JSON goes out.

It is a process of its own, so that a file that hangs or crashes a parser, or fills the memory, harms nothing else.
"""

import faulthandler
import io
import json
import os
import sys
import threading
import time
import unicodedata
import zipfile
from contextlib import closing, suppress
from typing import Any
from xml.etree import ElementTree

MAX_PAGES = 10_000
MAX_XML_BYTES = 32 << 20
MAX_CHARACTERS = 16_000_000
_MEMORY_BYTES = 3 << 30
_A_STAMP = 80  # as many characters as a scanner or a page number adds to a picture
_COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")  # the container of old Office files, and of encrypted new ones
_STYLES = "p[style-name='Title'] => h1:fresh\ncomment-reference => sup"
_BODY_TEXT = 9  # the outline level of what is no heading
_DEEPEST_HEADING = 6
_DEEPEST_STYLE = 20
_PULSE_SECONDS = 0.25
_ENCRYPTED = "it is encrypted; save a copy without a password"


class Refused(Exception):
    """Says why the file is not read."""


def _pdf(content: bytes) -> dict[str, Any]:
    import pypdfium2 as pdfium

    try:
        document = pdfium.PdfDocument(content)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise Refused(_ENCRYPTED) from error
        raise Refused("it is corrupt, or not a PDF") from error
    if len(document) > MAX_PAGES:
        raise Refused(f"it has over {MAX_PAGES:,} pages; split it")
    pages, textless, damaged, size = [], [], [], 0
    for number in range(1, len(document) + 1):
        text = ""
        try:
            with closing(document[number - 1]) as page:
                text = _legible(page.get_textpage().get_text_range())
                if len(text) < _A_STAMP and _is_picture(page, has_text=bool(text)):
                    textless.append(number)
        except pdfium.PdfiumError:
            damaged.append(number)
        pages.append(text)
        _check_size(size := size + len(text))
    outline = []
    with suppress(pdfium.PdfiumError, UnicodeError):  # the pages can be read without it
        for bookmark in document.get_toc():
            if (target := bookmark.get_dest()) and (index := target.get_index()) is not None:
                outline.append((index + 1, bookmark.level + 1, bookmark.get_title()))
    attached = document.count_attachments()
    return {"pages": pages, "outline": outline, "textless": textless, "damaged": damaged, "attached": attached}


def _legible(text: str) -> str:
    """Nothing, if it is mostly the codes of a font that does not say which letters they are."""
    # PDFium marks with U+FFFE where it has joined a word that was hyphenated over two lines.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufffe", "").strip()
    codes = {each for each in set(text) if unicodedata.category(each) in ("Cc", "Co") or each == "\ufffd"} - set("\n\t")
    if 2 * sum(map(text.count, codes)) > len("".join(text.split())):
        return ""
    return text.translate(dict.fromkeys(map(ord, codes), " "))


def _is_picture(page: Any, *, has_text: bool) -> bool:
    """Whether it shows something that its text lacks. A blank page does not."""
    from pypdfium2 import PdfImage, PdfTextObj

    if not has_text:
        has_codes = len(page.get_textpage().get_text_range().strip()) > 0
        return has_codes or not all(isinstance(part, PdfTextObj) for part in page.get_objects())
    width, height = page.get_size()
    boxes = (part.get_bounds() for part in page.get_objects() if isinstance(part, PdfImage))
    return any(2 * (right - left) * (top - bottom) > width * height for left, bottom, right, top in boxes)


def _docx(content: bytes) -> dict[str, Any]:
    import mammoth.transforms

    if content.startswith(_COMPOUND_FILE):
        is_encrypted = "EncryptedPackage".encode("utf-16-le") in content
        raise Refused(_ENCRYPTED if is_encrypted else "it is in Word's old .doc format; save it as DOCX")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            parts = archive.infolist()
        # Pictures are never unpacked, and `zipfile` gives no more of a part than its declared size.
        if sum(part.file_size for part in parts if part.filename.endswith((".xml", ".rels"))) > MAX_XML_BYTES:
            raise Refused(f"its text unpacks to over {MAX_XML_BYTES >> 20} MB, as a zip bomb does; split it")
        if any(part.flag_bits & 1 for part in parts):
            raise Refused(_ENCRYPTED)
        headings = _heading_styles(content)

        def restyled(paragraph: Any) -> Any:
            level = headings.get(paragraph.style_id)
            return paragraph.copy(style_id=f"Heading{level}", style_name=None) if level else paragraph

        converted = mammoth.convert_to_html(
            io.BytesIO(content),
            style_map=_STYLES,
            include_embedded_style_map=False,
            convert_image=lambda image: [],
            transform_document=mammoth.transforms.paragraph(restyled),
        )
    except (Refused, MemoryError):
        raise
    except Exception as error:
        raise Refused("it is corrupt, or not a DOCX file") from error
    _check_size(len(converted.value))
    embedded = sum("/embeddings/" in part.filename and not part.is_dir() for part in parts)
    inserted = sum(message.message.endswith("w:altChunk") for message in converted.messages)
    return {"html": converted.value, "attached": embedded + inserted}


def _heading_styles(content: bytes) -> dict[str | None, int]:
    """The level of each style that Word's outline shows. A template's own styles inherit theirs."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "word/styles.xml" not in archive.namelist():
            return {}
        styles = ElementTree.fromstring(archive.read("word/styles.xml"))
    w = styles.tag.removesuffix("styles")
    by_id = {id: style for style in styles.iter(f"{w}style") if (id := style.get(f"{w}styleId"))}

    def value(id: str, path: str) -> str:
        found = by_id[id].find(path) if id in by_id else None
        return "" if found is None else found.get(f"{w}val", "")

    levels: dict[str | None, int] = {}
    for id in by_id:
        base = id
        for _ in range(_DEEPEST_STYLE):
            if level := value(base, f"{w}pPr/{w}outlineLvl"):
                break
            base = value(base, f"{w}basedOn")
        if level.isdecimal() and int(level) < _BODY_TEXT:
            levels[id] = min(int(level) + 1, _DEEPEST_HEADING)
    return levels


def _check_size(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise Refused(f"it has over {MAX_CHARACTERS:,} characters of text; split it")


def _end_with_the_parent(writing: threading.Lock) -> None:
    """However that ends, its pipes close, and a write fails."""
    with suppress(OSError):
        while True:
            with writing:
                os.write(sys.stdout.fileno(), b" ")
            time.sleep(_PULSE_SECONDS)
    os._exit(1)


def main(suffix: str, seconds: str) -> None:
    writing = threading.Lock()
    threading.Thread(target=_end_with_the_parent, args=[writing], daemon=True).start()
    faulthandler.dump_traceback_later(2 * float(seconds), exit=True)  # in case a parser lets no thread run
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # a lower limit is in force
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    try:
        found = (_pdf if suffix == ".pdf" else _docx)(sys.stdin.buffer.read())
    except Refused as error:
        found = {"refused": str(error)}
    except MemoryError:
        found = {"refused": "reading it takes too much memory; split it"}
    except ImportError as error:
        found = {"missing": error.name}
    with writing:
        sys.stdout.write(f"\n{json.dumps(found)}")  # a library may have printed something before
        sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])

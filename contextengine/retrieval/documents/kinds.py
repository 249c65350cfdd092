"""What a file is taken for, by its name or its first bytes, and why some kinds are not read."""

from posixpath import basename, splitext

MARKDOWN = (".md", ".markdown", ".mdx")
HTML = (".html", ".htm", ".xhtml")
PROSE = (*MARKDOWN, *HTML, ".txt", ".text", ".rst", ".adoc")
DATA = (".json", ".yaml", ".yml")
"""The suffixes of what may be an OpenAPI file."""
PDF = ".pdf"
WORD = (".docx", ".docm", ".dotx")
DOCUMENTS = (PDF, *WORD, *PROSE)


def _by_suffix(reasons: dict[str, str]) -> dict[str, str]:
    return {f".{suffix}": why for suffixes, why in reasons.items() for suffix in suffixes.split()}


TO_CONVERT = _by_suffix(
    {
        "doc dot": "it is in Word's old .doc format; save it as DOCX",
        "odt rtf pages wpd epub mobi djvu xps ps chm one msg": "its format is not read; save it as PDF or DOCX",
        "xls xlsx xlsm xlsb ods numbers": "it is a spreadsheet; save it as CSV",
        "ppt pptx pps ppsx odp": "it is a presentation; save it as PDF",
        "gdoc gsheet gslides": "it is only a link to Google Drive; download the document",
    }
)
NOT_DOCUMENTS = _by_suffix(
    {
        "png jpg jpeg gif ico svg eps webp bmp tif tiff heic avif psd": "it is an image",
        "mp3 wav flac ogg m4a mp4 mov mkv webm avi": "it is sound or video",
        "zip tar gz tgz bz2 xz zst 7z rar": "it is an archive; unpack it",
    }
)


def suffix_of(name: str) -> str:
    return splitext(name)[1].lower()


def kind_of(name: str, content: bytes) -> str:
    """The suffix by which to read it. A download's name often has none, or a wrong one."""
    suffix = suffix_of(name)
    if content.startswith(b"%PDF-") and (suffix not in PROSE or b"%%EOF" in content[-1024:]):
        return PDF
    if content.startswith(b"PK\3\4") and b"word/document" in content and suffix not in TO_CONVERT | NOT_DOCUMENTS:
        return WORD[0]
    return suffix


def is_leftover(name: str) -> bool:
    """Whether Word, LibreOffice or macOS keeps it beside a document, under a name that looks like one."""
    return basename(name).startswith(("~$", ".~lock.", "._"))


def size_limit(name: str) -> int:
    """In bytes. Most of a large PDF or DOCX file is pictures."""
    return (100 if suffix_of(name) in (PDF, *WORD) else 16) << 20

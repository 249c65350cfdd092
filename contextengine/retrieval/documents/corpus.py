"""A configured corpus, and who may search it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from contextengine.config.corpora import CorpusEntry
from contextengine.config.files.variables import expand_home
from contextengine.config.model import Config
from contextengine.core.errors import CallRefused, ContextEngineError
from contextengine.core.payloads import digest
from contextengine.core.scope import Scope

FORMAT = 3
"""Part of every stamp. Raise it when passages or terms are made differently, and all sources are read again."""

EMPTY = "it holds no PDF, DOCX, Markdown, text, HTML, OpenAPI or code"

Omit = Callable[[str], None]
"""Takes what of a source is not read, and why."""

_FILE_TTL = 30.0
_PAGE_TTL = 24 * 3600.0
_TOOL_TTL = 300.0


class UnreadableSource(ContextEngineError):
    """A source, or a whole corpus, cannot be read now. What was stored of it stays, marked stale."""


class BadContent(UnreadableSource):
    """The fault is in the source's bytes, so a file is not read again until they change."""


class Gone(UnreadableSource):
    """The server says that there is no such page, so its passages go."""


@dataclass(frozen=True)
class Corpus:
    name: str
    id: str
    entry: CorpusEntry
    path: Path | None

    @property
    def ttl(self) -> float:
        if self.entry.ttl is not None:
            return self.entry.ttl
        if self.path:
            return _FILE_TTL
        return _PAGE_TTL if self.entry.urls else _TOOL_TTL


def configured(config: Config) -> list[Corpus]:
    file = str(config.file or "")
    folder = config.file.parent if config.file else Path.cwd()
    corpora = []
    for name, entry in config.settings.corpora.items():
        path = Path(os.path.normpath(folder / expand_home(entry.path))) if entry.path else None
        # Several config files may share a data folder, and use one name for different things.
        place = [str(path), entry.include, entry.exclude] if path else entry.tool or file or entry.urls
        corpora.append(Corpus(name, digest([name, place]), entry, path))
    return corpora


def permitted(config: Config, scope: Scope, name: str | None = None) -> list[Corpus]:
    """The corpora that the scope may search, or the one named. A hidden corpus is refused like an unknown one."""
    visible = [corpus for corpus in configured(config) if corpus.entry.is_open_to(scope)]
    return [named(visible, name)] if name else visible


def named(visible: Sequence[Corpus], name: str) -> Corpus:
    found = [c for c in visible if c.name == name] or [c for c in visible if c.name.casefold() == name.casefold()]
    if not found:
        choices = f"Choose from: {', '.join(corpus.name for corpus in visible)}." if visible else "There are none."
        raise CallRefused(f"There is no corpus named `{name[:100]}`. {choices}")
    return found[0]

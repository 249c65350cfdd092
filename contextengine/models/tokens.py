"""Counting tokens: with tiktoken's vocabulary where it can be had, and a cautious estimate where it cannot."""

import asyncio
import hashlib
import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from contextengine.config.paths import download_dir
from contextengine.core.background import in_daemon_thread

log = logging.getLogger(__name__)

_VOCABULARY_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
_SLICE = 100_000  # tiktoken's splitter overflows its stack on a million spaces

# About a syllable. Text that cannot be pronounced, such as a hash, falls apart into single letters.
_CONSONANT = "[b-df-hj-np-tv-z]"
_ASCII_PIECE = re.compile(
    rf"[ _]?(?:(?:[B-DF-HJ-NP-TV-Z]|s?[cpt][hr]|{_CONSONANT})?"
    rf"[aeiou]{{1,2}}(?:[lnrs][dgst]|ct|pt|{_CONSONANT})?e?s?|[A-Z]?[AEIO][A-Z]|[A-Za-z])"
    r"|\d{1,3}| ?[\"{}:,]{2,3}| ?[!-/:-~]| {1,8}|[\x00-\x7f]",
    re.ASCII,
)


class Tokenizer(Protocol):
    @property
    def name(self) -> str: ...

    def count(self, text: str) -> int: ...


class Estimator:
    """Needs no vocabulary. It overcounts prose and JSON by up to twice, so that budgets still hold."""

    name = "estimate"

    def count(self, text: str) -> int:
        beyond_ascii = len(text.encode("utf-8", "replace")) - len(text)
        return _ASCII_PIECE.subn("", text)[1] + beyond_ascii


class Tiktoken:
    """Exact for OpenAI's models, and close for others. Constructing one may download its vocabulary."""

    def __init__(self, name: str = "o200k_base") -> None:
        import tiktoken

        self.name = name
        self._encoding = tiktoken.get_encoding(name)

    def count(self, text: str) -> int:
        encode = self._encoding.encode_ordinary
        return sum(len(encode(text[start : start + _SLICE])) for start in range(0, len(text), _SLICE))


@dataclass(frozen=True)
class Counting:
    """A tokenizer from a function of the user's."""

    count: Callable[[str], int]
    name: str = "custom"


class Tokenizers:
    """Hands out the best tokenizer that there is at the moment."""

    def __init__(self, *, downloads: bool, vocabulary: str = "o200k_base", own: Tokenizer | None = None) -> None:
        """With a tokenizer of the user's `own`, no vocabulary is loaded."""
        self.current: Tokenizer = own or Estimator()
        self._own = own
        self._downloads = downloads
        self._vocabulary = vocabulary
        self._usable = asyncio.Event()
        self._settled = asyncio.Event()

    async def ready(self) -> Tokenizer:
        """Waits for a vocabulary that is on disk, never for a download."""
        await self._usable.wait()
        return self.current

    async def finished(self) -> Tokenizer:
        """Waits for a download too. Not for a request's path."""
        await self._settled.wait()
        return self.current

    async def load(self) -> None:
        try:
            if self._own:
                return
            if not vocabulary_on_disk(self._vocabulary):
                self._usable.set()
                if not self._downloads:
                    return
            self.current = await in_daemon_thread(lambda: Tiktoken(self._vocabulary))
        except (OSError, ValueError) as error:
            log.warning(
                "Token counts are cautious estimates: the vocabulary could not be had (%s)", type(error).__name__
            )
        finally:
            self._usable.set()
            self._settled.set()


def vocabulary_on_disk(name: str = "o200k_base") -> bool:
    # This variable is tiktoken's only setting, and its default is a temporary folder that gets emptied.
    folder = os.environ.setdefault("TIKTOKEN_CACHE_DIR", str(download_dir() / "tiktoken"))
    return Path(folder, hashlib.sha1(_VOCABULARY_URL.format(name).encode()).hexdigest()).is_file()

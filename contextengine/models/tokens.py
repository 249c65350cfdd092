"""Counting tokens: with tiktoken's vocabulary where it can be had, and a cautious estimate where it cannot."""

import asyncio
import hashlib
import logging
import os
import re
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Protocol

from contextengine.config.paths import download_dir
from contextengine.core.background import OnDemand, in_daemon_thread
from contextengine.core.files import write_private

if TYPE_CHECKING:
    import tiktoken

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
    """A tokenizer with no vocabulary. It overcounts prose and JSON by up to twice, so that budgets still hold."""

    name = "estimate"

    def count(self, text: str) -> int:
        beyond_ascii = len(text.encode("utf-8", "replace")) - len(text)
        return _ASCII_PIECE.subn("", text)[1] + beyond_ascii


class Tiktoken:
    """Exact for OpenAI's models, and close for others. Constructing one may download its vocabulary."""

    def __init__(self, name: str = "o200k_base") -> None:
        self.name = name
        self._encoding = _encoding(name)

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
        self.vocabulary = vocabulary
        self.loading = OnDemand(self.load)
        self._usable = asyncio.Event()
        self._settled = asyncio.Event()

    async def ready(self) -> Tokenizer:
        """Waits for a vocabulary that is on disk, never for a download."""
        self.loading.begin()
        await self._usable.wait()
        return self.current

    async def finished(self) -> Tokenizer:
        """Waits for a download too. Not for a request's path."""
        self.loading.begin()
        await self._settled.wait()
        return self.current

    async def load(self) -> None:
        try:
            if self._own or self.current.name == self.vocabulary:
                return
            if not vocabulary_on_disk(self.vocabulary):
                self._usable.set()
                if not self._downloads:
                    return
            self.current = await in_daemon_thread(lambda: Tiktoken(self.vocabulary))
        except (OSError, ValueError) as error:
            log.warning(
                "Token counts are cautious estimates: the vocabulary could not be had (%s)", type(error).__name__
            )
        finally:
            self._usable.set()
            self._settled.set()


def vocabulary_folder() -> Path:
    """The folder that the user has given tiktoken, or else ours. tiktoken's default is a temporary one."""
    return Path(os.environ.get("TIKTOKEN_CACHE_DIR") or download_dir() / "tiktoken")


def vocabulary_on_disk(name: str = "o200k_base") -> bool:
    return _vocabulary_file(_VOCABULARY_URL.format(name)).is_file()


def _vocabulary_file(url: str) -> Path:
    return vocabulary_folder() / hashlib.sha1(url.encode()).hexdigest()  # as tiktoken names it


@cache
def _encoding(name: str) -> "tiktoken.Encoding":
    import tiktoken
    from tiktoken_ext import openai_public

    # tiktoken takes a folder only from the environment, which is the host program's. So it gets our loader.
    definition = getattr(openai_public, name)
    define = FunctionType(definition.__code__, {**definition.__globals__, "load_tiktoken_bpe": _ranks})
    return tiktoken.Encoding(**define())


def _ranks(url: str, expected_hash: str) -> dict[bytes, int]:
    from tiktoken.load import check_hash, read_file

    file = _vocabulary_file(url)
    if not (file.is_file() and check_hash(content := file.read_bytes(), expected_hash)):
        if not check_hash(content := read_file(url), expected_hash):
            raise ValueError(f"The download of {url} is damaged.")
        file.parent.mkdir(parents=True, exist_ok=True)
        write_private(file, content)
        file.chmod(0o644)  # the folder may be shared with other users
    return {b64decode(token): int(rank) for token, rank in map(bytes.split, content.splitlines())}

"""A tokenizer for callers that are not async, whether or not an event loop is running around them."""

import asyncio
import threading
from functools import cache

from contextengine.models.tokens import Tokenizer, Tokenizers, vocabulary_on_disk

_DOWNLOAD_SECONDS = 20


def tokenizer(vocabulary: str, *, downloads: bool) -> Tokenizer:
    return _loaded(vocabulary, downloads).current


@cache
def _loaded(vocabulary: str, downloads: bool) -> Tokenizers:
    """A slow download is waited for once. It then goes on, and counts are cautious estimates until it is done."""
    tokenizers = Tokenizers(downloads=downloads, vocabulary=vocabulary)
    timeout = None if vocabulary_on_disk(vocabulary) else _DOWNLOAD_SECONDS
    loading = threading.Thread(target=lambda: asyncio.run(tokenizers.load()), daemon=True)
    loading.start()
    loading.join(timeout)
    return tokenizers

"""The local embedding model. It loads when it is first wanted; until it is ready, search is lexical."""

import asyncio
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from contextengine.core.background import OnDemand, in_daemon_thread
from contextengine.core.errors import ConfigError
from contextengine.core.optional import ONNXRUNTIME
from contextengine.core.payloads import well_formed
from contextengine.search.vectors import Vectors, unit

# Where Transformers.js, Sentence Transformers, Optimum and fastembed put their exports, smallest first.
_WEIGHTS = (
    "onnx/model_quantized.onnx",
    "onnx/model_quint8_avx2.onnx",
    "model_quantized.onnx",
    "onnx/model.onnx",
    "model_optimized.onnx",
    "model.onnx",
)
_TOKENIZERS = ("tokenizer.json", "onnx/tokenizer.json")
_SAMPLE_BYTES = 1 << 20

Finder = Callable[[str], Path | None]
log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 2.0
_MOST_KEPT = 256
_MAX_TOKENS = 128
_MAX_CHARACTERS = 2000


def identity(model: str) -> str:
    """What stored vectors are kept under. A folder's weights can be replaced, so a sample of them is part of it."""
    if _folder(model):
        with suppress(ConfigError, OSError), model_files(model, downloads=False)[0].open("rb") as weights:
            weights.seek(weights.seek(0, os.SEEK_END) // 2)
            return f"{model}@{sha256(weights.read(_SAMPLE_BYTES)).hexdigest()[:16]}"
    return model


def model_files(model: str, *, downloads: bool) -> tuple[Path, Path]:
    if folder := _folder(model):
        if not folder.is_dir():
            raise ConfigError("there is no such folder")
        return _both(lambda name: _existing(folder / name))
    try:
        return _both(lambda name: _cached(model, name))  # without asking the hub whether it has a newer one
    except ConfigError:
        if not downloads:
            raise ConfigError("`downloads` is off") from None
    return _both(lambda name: _downloaded(model, name))


def _is_on_disk(model: str) -> bool:
    with suppress(ConfigError, OSError):
        return bool(model_files(model, downloads=False))
    return False


def _folder(model: str) -> Path | None:
    folder = Path(os.path.expanduser(model))  # noqa: PTH111 - `Path.expanduser` raises for an unknown user
    return folder if folder.is_absolute() or model.startswith(".") else None


def _both(find: Finder) -> tuple[Path, Path]:
    if not (tokenizer := next(filter(None, map(find, _TOKENIZERS)), None)):
        raise ConfigError(f"its {_TOKENIZERS[0]} is missing or out of reach")
    if not (weights := next(filter(None, map(find, _WEIGHTS)), None)):
        raise ConfigError("its ONNX weights, such as onnx/model.onnx, are missing or out of reach")
    return weights, tokenizer


def _cached(repository: str, name: str) -> Path | None:
    """By the cache's documented layout: the hub's own lookup imports its whole HTTP client, on every start."""
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    latest = folder / "refs" / "main"
    return _existing(folder / "snapshots" / latest.read_text().strip() / name) if latest.is_file() else None


def _existing(file: Path) -> Path | None:
    return file if file.is_file() else None


def _downloaded(repository: str, name: str) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return Path(hf_hub_download(repository, name))
    except EntryNotFoundError:
        return None


@dataclass(frozen=True)
class QueryVectors:
    """A text's unit vector, and how each of its words departs from that."""

    vector: Vectors
    words: list[str]
    word_vectors: Vectors


class Embedder:
    """Turns texts into unit vectors with a local ONNX model."""

    def __init__(self, model: str | None, *, downloads: bool) -> None:
        """`model` is a Hugging Face repository or a folder with the same files; None turns embedding off."""
        self._source = model or ""
        self.name = identity(self._source)
        self.problem = None if self.name else "`embedding_model` is turned off"
        """Why there will be no model, once that is known."""
        self._downloads = downloads
        self._model: _OnnxModel | None = None
        self._kept: dict[str, Vectors] = {}
        self.loading = OnDemand(self.load)
        self._settled = asyncio.Event()
        self._worth_waiting_until: float | None = None
        self._indexer: ThreadPoolExecutor | None = None

    @property
    def ready(self) -> bool:
        return self._model is not None

    async def wait(self) -> bool:
        """Whether there is a model, once loading has ended either way. Not for a request's path."""
        self.loading.begin()
        await self._settled.wait()
        return self.ready

    async def usable(self) -> bool:
        """For a request. The first ones wait a moment for a model that is on disk, and none for a download."""
        if not (self.ready or self.problem):
            self.loading.begin()
            self._worth_waiting_until = self._worth_waiting_until or time.monotonic() + _PATIENCE_SECONDS
            if time.monotonic() < self._worth_waiting_until and await asyncio.to_thread(_is_on_disk, self._source):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._settled.wait(), self._worth_waiting_until - time.monotonic())
        return self.ready

    async def load(self) -> None:
        try:
            if not self.name:
                return
            self.problem = await asyncio.to_thread(ONNXRUNTIME.problem)
            if self.problem:  # found first, so that nothing is downloaded for a model that cannot run
                log.warning("Search is lexical: %s", self.problem)
                return
            files = await in_daemon_thread(lambda: model_files(self._source, downloads=self._downloads))
            self._model = await asyncio.to_thread(_OnnxModel, *files)
        except Exception as error:
            cause = str(error) if isinstance(error, ConfigError) else type(error).__name__
            self.problem = f"the embedding model {self._source} could not be had ({cause})"
            log.warning("Search is lexical: %s", self.problem)
            log.debug("The embedding model failed to load", exc_info=True)
        finally:
            self._settled.set()

    async def embed_queries(self, texts: Sequence[str]) -> Vectors:
        """Unit vectors, for a request that is waiting."""
        assert self._model
        return await asyncio.to_thread(self._model.embed, texts)

    def embed_now(self, text: str, *, keep: bool = False) -> Vectors:
        """One unit vector, for a caller that is in a worker thread already. `keep` it for `embed_documents`."""
        assert self._model
        vector: Vectors = self._model.embed([text])[0]
        if keep and len(self._kept) < _MOST_KEPT:
            self._kept[text] = vector
        return vector

    def reach(self, text: str) -> int:
        """How many of the text's characters the model reads. The rest has no effect on its vector."""
        assert self._model
        return self._model.reach(text)

    async def embed_with_words(self, texts: Sequence[str]) -> list[QueryVectors]:
        """Like `embed_queries`, with the words' vectors from the same run of the model."""
        model = self._model
        assert model
        return await asyncio.to_thread(lambda: [model.read(text) for text in texts])

    async def embed_documents(self, texts: Sequence[str]) -> Vectors:
        """Unit vectors, computed at low priority so that requests keep their speed."""
        assert self._model
        self._indexer = self._indexer or ThreadPoolExecutor(1, "embedder", initializer=_yield_to_requests)
        model, kept, self._kept = self._model, self._kept, {}

        def embed() -> Vectors:
            return np.stack([kept[text] if text in kept else model.embed([text])[0] for text in texts])

        return await asyncio.get_running_loop().run_in_executor(self._indexer, embed)

    def close(self) -> None:
        if self._indexer:
            self._indexer.shutdown(wait=False, cancel_futures=True)
            self._indexer = None


class _OnnxModel:
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        import onnxruntime
        import tokenizers

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        self._session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        if self._states("a trial")[1].ndim != 2:
            raise ConfigError("its first output is not a vector for each token")

    def embed(self, texts: Sequence[str]) -> Vectors:
        # One at a time: a quantised model scales by the whole batch, so a vector would depend on its neighbours.
        return np.stack([unit(self._states(text)[1].mean(axis=0)) for text in texts])

    def reach(self, text: str) -> int:
        encoding = self._tokenizer.encode(well_formed(text[:_MAX_CHARACTERS]))
        if len(encoding.ids) < _MAX_TOKENS:
            return min(len(text), _MAX_CHARACTERS)
        return int(max(end for _, end in encoding.offsets))

    def read(self, text: str) -> QueryVectors:
        encoding, states = self._states(text)
        mean = states.mean(axis=0)
        numbers = [number for number in dict.fromkeys(encoding.word_ids) if number is not None]
        words = [text[slice(*encoding.word_to_chars(number))] for number in numbers]
        departures = [states[slice(*encoding.word_to_tokens(number))].mean(axis=0) - mean for number in numbers]
        return QueryVectors(unit(mean), words, np.array(departures, dtype=np.float32).reshape(-1, len(mean)))

    def _states(self, text: str) -> tuple[Any, Vectors]:
        encoding = self._tokenizer.encode(well_formed(text[:_MAX_CHARACTERS]))
        ids = np.array([encoding.ids], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return encoding, self._session.run(None, {name: feed[name] for name in self._inputs})[0][0]


def _yield_to_requests() -> None:
    if sys.platform == "linux":  # elsewhere a priority applies to the whole process
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)

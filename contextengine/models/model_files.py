"""Finds an embedding model's weights and tokenizer: in a folder, in the hub's cache, or on the hub."""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from contextengine.core.errors import ConfigError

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

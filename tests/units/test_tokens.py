import base64
import json
import os
import random
import shutil
import subprocess
import sys

import pytest
import tiktoken

from contextengine.models.tokens import Estimator
from tests.support.home import ROOT

RANDOM = random.Random(7)
SAMPLES = {
    "prose": (ROOT / "LICENSE").read_text(),
    "code": (ROOT / "contextengine/core/jsonrpc.py").read_text(),
    "json": json.dumps([{"id": n, "name": f"user{n}", "tags": ["a", None]} for n in range(200)], separators=(",", ":")),
    "base64": base64.b64encode(RANDOM.randbytes(3000)).decode(),
    "hex": RANDOM.randbytes(2000).hex(),
    "letters": "".join(RANDOM.choices("abcdefghijklmnopqrstuvwxyz", k=3000)),
    "digits": " ".join(RANDOM.choices("0123456789", k=1000)),
    "han": "".join(chr(RANDOM.randrange(0x4E00, 0x9FFF)) for _ in range(500)),
    "emoji": "😀🧬🫠" * 100,
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_estimate_is_cautious_but_not_wasteful(kind, count_tokens):
    real = count_tokens(SAMPLES[kind])
    assert real <= Estimator().count(SAMPLES[kind]) <= 2.2 * real


def test_special_tokens_and_endless_runs_count_as_plain_text(count_tokens):
    assert count_tokens("<|endoftext|>") > 1
    assert count_tokens(" " * 1_500_000) > 10_000


def test_counts_are_tiktokens_own(count_tokens):
    encoding = tiktoken.get_encoding("o200k_base")
    for sample in SAMPLES.values():
        assert count_tokens(sample) == len(encoding.encode_ordinary(sample))


@pytest.mark.skipif(sys.platform != "linux", reason="places the cache with XDG_CACHE_HOME")
def test_the_sdk_finds_its_vocabulary_and_leaves_the_environment_alone(count_tokens, tmp_path):
    shutil.copytree(os.environ["TIKTOKEN_CACHE_DIR"], tmp_path / "contextengine/tiktoken")
    program = """
import asyncio, os, sys
from contextengine import ContextEngine

async def main():
    before = dict(os.environ)
    async with ContextEngine(cache_dir=sys.argv[1], embedding_model=None, downloads=False) as engine:
        await engine.assemble("Hello")
        print(engine.runtime.tokenizers.current.name, dict(os.environ) == before)

asyncio.run(main())
"""
    environment = {"PYTHONPATH": str(ROOT), "HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-c", program, tmp_path / "data"], env=environment, text=True)
    assert said.split() == ["o200k_base", "True"]

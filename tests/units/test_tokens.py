import base64
import json
import random

import pytest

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

"""One loaded embedding model for all the engines in a test process."""

from contextlib import contextmanager
from functools import lru_cache
from unittest.mock import patch

import numpy as np


class _SharedSession:
    """Every engine embeds the same built-in tools, so the model's output for each input is kept."""

    def __init__(self, session):
        self.get_inputs = session.get_inputs
        self._session = session
        self._outputs = lru_cache(2048)(self._compute)

    def run(self, _outputs, feed):
        inputs = tuple((name, tuple(row.tolist())) for name, [row] in feed.items())
        return [output.copy() for output in self._outputs(inputs)]

    def _compute(self, inputs):
        return self._session.run(None, {name: np.array([row], dtype=np.int64) for name, row in inputs})


@contextmanager
def first_model_shared():
    """The first file that onnxruntime loads is loaded only once. Any other is left alone: a test may replace it."""
    try:
        import onnxruntime
    except ImportError:
        yield
        return

    load, shared = onnxruntime.InferenceSession, {}

    def session(file, *arguments, **options):
        if not shared:
            shared[file] = _SharedSession(load(file, *arguments, **options))
        return shared.get(file) or load(file, *arguments, **options)

    with patch.object(onnxruntime, "InferenceSession", session):
        yield

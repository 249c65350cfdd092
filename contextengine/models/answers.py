"""Reading what a model wrote."""

import json
import re

from contextengine.core.errors import ModelError
from contextengine.core.payloads import Json

_OPENING = re.compile(r'\{\s*["}]')
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?(?:</\1>|\Z)", re.DOTALL)
_decoder = json.JSONDecoder(strict=False)


def json_object(answer: str) -> Json:
    """The first JSON object in an answer, whatever code fence, prose or `<think>` block stands around it.

    Raises ModelError if there is none or it is broken. An object inside a broken one is never taken for the answer.
    """
    answer = _THINKING.sub("", answer)
    opening = _OPENING.search(answer)
    if opening is None:
        raise ModelError("The model's answer holds no JSON object.")
    try:
        found: Json = _decoder.raw_decode(answer, opening.start())[0]
    except (ValueError, RecursionError):
        raise ModelError("The model's answer is broken JSON.") from None
    return found


def strings(answer: Json, key: str) -> list[str]:
    """The list of strings under a key, without blanks or repeats. Raises ModelError if it is anything else."""
    found = answer.get(key)
    if not isinstance(found, list) or not all(isinstance(item, str) for item in found):
        raise ModelError(f'The model\'s JSON has no list of strings under "{key}".')
    return list(dict.fromkeys(item.strip() for item in found if item.strip()))

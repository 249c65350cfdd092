"""Takes a value out of another by a JSONPath. A path can be slow, so this belongs off the event loop."""

import re
from typing import Any

_KEY = r"""\.[^.\[\]*?\s]+|\[\s*(?:-?\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\s*\]"""
_TO_ONE_PLACE = re.compile(rf"\$(?:{_KEY})*+")


def pick(path: str, root: Any) -> Any:
    """A path of keys and indexes gives its value or raises LookupError. Any other gives a list of what it matches."""
    if path == "$":
        return root
    from contextengine.calls.results.paths import find_nodes
    from contextengine.calls.results.patterns import Deadline

    found = [node.value for node in find_nodes(path, root, Deadline())]
    return found[0] if _TO_ONE_PLACE.fullmatch(path) else found

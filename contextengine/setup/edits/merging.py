"""Brings what `init` wrote up to date, and keeps what the user has changed in it since."""

from typing import Any

from contextengine.core.payloads import as_object


def merged(written: Any, present: Any, wanted: Any) -> Any:
    """A three-way merge of what was written last time, what is there now and what would be written today.

    None is a value that is not there.
    """
    if present == written:
        return wanted
    if isinstance(present, dict):
        written, wanted = as_object(written), as_object(wanted)
        members = {key: merged(written.get(key), present.get(key), wanted.get(key)) for key in {**present, **wanted}}
        return {key: value for key, value in members.items() if value is not None or present.get(key, 0) is None}
    if isinstance(present, list):
        written, wanted = written or [], wanted or []
        kept = [item for item in present if item in wanted or item not in written]
        return [*kept, *(item for item in wanted if item not in present and item not in written)]
    return present

"""Names the sources that were not read, and why, in a few lines however many they are."""

from collections import defaultdict
from collections.abc import Mapping

from contextengine.packing.forms import clip
from contextengine.retrieval.documents.kinds import DOCUMENTS, suffix_of

REASONS_NAMED = 8
_NAME_CHARACTERS = 200
_REASON_CHARACTERS = 300


def by_reason(unread: Mapping[str, str], reasons: int, names: int) -> list[str]:
    """A line for each of so many reasons, with so many names. What looks like a document comes first."""
    groups = defaultdict(list)
    for source in sorted(unread, key=lambda source: suffix_of(source) not in DOCUMENTS):
        groups[unread[source]].append(source)
    lines, left = [], len(unread)
    for why, sources in list(groups.items())[:reasons]:
        more = f" and {len(sources) - names:,} more" if len(sources) > names else ""
        named = ", ".join(clip(source, _NAME_CHARACTERS) for source in sources[:names])
        lines.append(f"{named}{more}: {clip(why, _REASON_CHARACTERS)}")
        left -= len(sources)
    return [*lines, f"and {left:,} more"] if left else lines


def unread_notes(
    corpus: str, failures: Mapping[str, str], skipped: Mapping[str, str], reasons: int = REASONS_NAMED
) -> list[str]:
    """A sentence on those that could not be read, and one on those that were skipped."""
    return [
        f"{len(unread):,} source(s) of `{corpus}` {what} ({' | '.join(by_reason(unread, reasons, 3))})."
        for unread, what in ((failures, "could not be read"), (skipped, "were skipped, whole or in part"))
        if unread
    ]

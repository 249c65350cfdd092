"""How likely it is that the code which a task needs is not in its pack, and why."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from contextengine.packing.forms import clip
from contextengine.packing.policy import RISKS, Risk
from contextengine.retrieval.code.index.repository import Index
from contextengine.retrieval.code.pack.wanted import STRONG, Wanted
from contextengine.retrieval.code.rank.ranking import CodeRanking
from contextengine.retrieval.files.notebooks import is_notebook
from contextengine.retrieval.files.skipping import Skip
from contextengine.search.fusion import best

_Gap = tuple[Risk, str]

_MOST_REASONS = 4
_MOST_NAMES = 5
_LONGEST_NAME = 120


def assess(index: Index, ranking: CodeRanking, wanted: Wanted, packed: set[int], unread: Mapping[int, Skip]) -> _Gap:
    """The level, and the gravest reasons. `packed` holds chunks, and `unread` the files that matched in vain."""
    gaps = [
        *_not_there(wanted),
        *_not_whole(index, wanted, packed),
        *_left_out(index, ranking, wanted, packed, unread),
    ]
    if not gaps:
        return "low", "Every strong match is packed in full."
    gaps.sort(key=lambda gap: -RISKS.index(gap[0]))
    reasons = [reason for _, reason in gaps[:_MOST_REASONS]]
    if len(gaps) > _MOST_REASONS:
        reasons.append(f"Further gaps: {len(gaps) - _MOST_REASONS}.")
    return gaps[0][0], " ".join(reasons)


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(f"`{clip(name, _LONGEST_NAME)}`" for name in names[:_MOST_NAMES])
    return shown if len(names) <= _MOST_NAMES else f"{shown} and {len(names) - _MOST_NAMES} more"


def _not_there(wanted: Wanted) -> Iterator[_Gap]:
    for path, (why, symbol, needed) in wanted.skipped.items():
        subject = f"{_listed([symbol])} is in {path}, which" if symbol else path
        yield "high" if needed else "medium", f"{subject} was skipped: it is {why.value}."
    if central := [name for name, is_central in wanted.missing.items() if is_central]:
        yield "high", f"Not found in the repository: {_listed(central)}. Check the spelling and the folder."
    if passing := [name for name, is_central in wanted.missing.items() if not is_central]:
        yield "medium", f"Named in passing and not found: {_listed(passing)}."
    if wanted.undefined:
        yield "medium", f"No definition was found of {_listed(wanted.undefined)}. It may be another library's, or gone."


def _not_whole(index: Index, wanted: Wanted, packed: set[int]) -> Iterator[_Gap]:
    passing = []
    for symbol, definitions in wanted.functions:
        cut = [function for function in definitions if not packed.issuperset(function.chunks)]
        if cut and not symbol.central:
            passing.append(symbol.name)
        elif cut:
            file, start, end, _ = cut[0]
            place = index.paths[file] if is_notebook(index.paths[file]) else f"{index.paths[file]}:{start}-{end}"
            if cut[0] is definitions[0]:
                yield "high", f"`{symbol.name}` ({place}) is not whole in the pack. Raise max_tokens."
            else:
                share = f"{len(cut):,} of the {len(definitions):,} definitions of `{symbol.name}` are not whole"
                yield "medium", f"{share}, such as {place}. Name its class or file, or raise max_tokens."
    if passing:
        yield "medium", f"Named in passing and not whole in the pack: {_listed(passing)}."
    for file in wanted.files:
        if packed.isdisjoint(index.chunks_of(file)):
            yield "high", f"{index.paths[file]} did not fit. Raise max_tokens or top_files."
    for name, files in wanted.unbounded.items():
        if partial := [index.paths[file] for file in files if not packed.issuperset(index.chunks_of(file))]:
            yield (
                "medium",
                f"`{name}` may not be whole: there is no grammar for {partial[0]}, and not all of it is packed.",
            )


def _left_out(
    index: Index, ranking: CodeRanking, wanted: Wanted, packed: set[int], unread: Mapping[int, Skip]
) -> Iterator[_Gap]:
    scores = ranking.chunks
    if not scores.any():
        yield "high", "There is no file to pack. Check the folder and what is ignored in it."
        return
    if ranking.guessed:
        yield "high", "Nothing matches the task, so these are the most central files. Name a file or a symbol."
        return
    strong = best(scores, int(np.count_nonzero((scores >= STRONG * scores.max()) & (ranking.matching > 0))))
    # Where the task names a function and that was found, code that only shares its words is not what it is about.
    found = any(symbol.central and not symbol.plain for symbol, _ in wanted.functions)
    for file, why in unread.items():
        if index.paths[file] not in wanted.skipped:
            level: Risk = "high" if file in index.owners[strong] and not found else "medium"
            yield level, f"{index.paths[file]} matches the task and was skipped: it is {why.value}."
    missing = [number for number in strong if number not in packed and index.owners[number] not in unread]
    if (strong and strong[0] in missing and not found) or not (packed or unread):
        yield "high", f"The best match, in {index.paths[index.owners[scores.argmax()]]}, did not fit. Raise max_tokens."
    elif missing:
        advice = "Raise max_tokens or top_files, or narrow the task."
        yield "medium", f"{len(missing):,} of the {len(strong):,} strongest matches are left out. {advice}"

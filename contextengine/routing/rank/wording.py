"""How people word a request: in several steps, and in other words than the tool's author chose."""

import re
from collections.abc import Iterable

from contextengine.search.analyser import terms

_MAX_STEPS = 24
_LAST_STEPS = 4
_STEP_BREAK = re.compile(r"[.;?!] |[。，；？！\n]|,? (?:and then|then|and also|also|after that|and) ")

# The everyday and the technical words for what software commonly does and holds.
_ALIKE = """
    create make add new, read open view, write save store, edit update modify change, delete remove erase drop,
    search find lookup query, get fetch retrieve, list enumerate show, move rename, copy duplicate clone,
    run execute launch, stop kill terminate cancel, send post, calculate compute,
    folder directory dir, image picture photo, chart graph plot, url link website webpage, email mail, database db,
    repository repo, issue ticket bug, event meeting appointment, task todo, spreadsheet excel sheet,
    presentation slides powerpoint, config configuration settings
"""
SYNONYMS = {
    term: [other for other in group if other != term] for group in map(terms, _ALIKE.split(",")) for term in group
}


def with_synonyms(words: Iterable[str]) -> set[str]:
    return {alike for word in words for alike in (word, *SYNONYMS.get(word, ()))}


def steps(request: str) -> list[str]:
    """The request's sentences and clauses, if it has several."""
    lines = "\n".join(" ".join(line.split()) for line in request.splitlines())
    clauses = [clause for clause in _STEP_BREAK.split(lines) if len(terms(clause)) > 1]
    del clauses[_MAX_STEPS - _LAST_STEPS : -_LAST_STEPS]
    return clauses if len(clauses) > 1 else []

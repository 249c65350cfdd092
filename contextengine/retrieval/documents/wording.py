"""Other wordings of a query: without the talk around its question, and with the forms that the documents have."""

import re
from dataclasses import replace

from contextengine.retrieval.documents.everyday import is_foreign, subject_terms
from contextengine.retrieval.documents.hits import DocumentQuery
from contextengine.retrieval.documents.index import PassageTerms
from contextengine.search.analyser import terms

_NUMBERED = re.compile(r"\b([A-Za-z]+)[- ]?(\d{3,})\b")
# The letters that two forms share at least, and those that the shorter has after them at most.
_IN_ANOTHER_LANGUAGE, _IN_ANY_LANGUAGE = (4, 2), (6, 1)
_LONGEST_SUFFIX = 2
_MOST_RESPELLED = 50
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_CLAUSE_END = re.compile(r"(?<=[,:;])\s+|(?<=[，：、])")


def gist(text: str) -> str:
    """A message's question, or else its fullest sentence, less the clauses that name nothing. It may be empty."""
    foreign = is_foreign(text, terms(text))

    def subjects(part: str) -> int:
        return len(subject_terms(terms(part), foreign=foreign))

    sentences = filter(subjects, _SENTENCE_END.split(text))
    chosen = max(sentences, key=lambda each: (each.endswith(("?", "？")), subjects(each)), default="")
    return " ".join(filter(subjects, _CLAUSE_END.split(chosen)))


def respelled(query: DocumentQuery, passages: PassageTerms) -> DocumentQuery:
    """`ORA00942` finds `ORA-00942`. Only English is stemmed, so in another language a word finds its nearest form."""

    def code(found: re.Match[str]) -> str:
        spellings = (found[0], f"{found[1]}{found[2]}", f"{found[1]}-{found[2]}")
        return next((each for each in spellings if passages.with_phrase(terms(each)).any()), found[0])

    text = _NUMBERED.sub(code, query.text, _MOST_RESPELLED)
    words = query.terms if text == query.text else terms(text)
    foreign = is_foreign(text, words)
    absent = sorted(word for word in subject_terms(words, foreign=foreign) if word not in passages.words)
    forms = {word: _nearest_form(word, passages, foreign=foreign) for word in absent[:_MOST_RESPELLED]}
    return replace(query, text=text, terms=[forms.get(word, word) for word in words])


def _nearest_form(word: str, passages: PassageTerms, *, foreign: bool) -> str:
    """A word or two do not show their language, so a long word finds a form that is very near it in any."""
    shortest_stem, longest_ending = _IN_ANOTHER_LANGUAGE if foreign else _IN_ANY_LANGUAGE
    if len(word) < shortest_stem or not word.isalpha():
        return word
    forms = []
    for form in passages.starting_with(word[:shortest_stem]):
        shorter, longer = sorted((len(word), len(form)))
        stem = next((place for place in range(shorter) if word[place] != form[place]), shorter)
        if shorter - stem <= longest_ending and longer - stem <= (stem if foreign else _LONGEST_SUFFIX):
            forms.append((-stem, len(form), form))
    return min(forms)[-1] if forms else word

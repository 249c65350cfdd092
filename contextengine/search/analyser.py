"""The one way that text becomes search terms, in memory and in the database alike."""

import re
import threading
import unicodedata
from functools import lru_cache

import Stemmer

# Scripts that put no spaces between words, or glue particles to them: Thai, kana, Han and Hangul.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0002fa1f"
_VOWEL_SIGNS = "\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out the marks inside Indic words
_LANGUAGE = r"[A-Za-z](?:#(?![^\W\d_])|\+\+)"  # such as C# and C++
_RUN = re.compile(rf"([{_UNSPACED}]+)|({_LANGUAGE}|(?:[^\W_{_UNSPACED}]|[{_VOWEL_SIGNS}])+)")
_KEYWORD = re.compile(rf"(?:[^\W\d_{_UNSPACED}]|[{_VOWEL_SIGNS}]){{3,}}")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Accents, Hebrew points, and Arabic vowel marks and stretching, all of which writers may leave out.
_MARKS = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed]"
)
_STRUCK_LETTERS = str.maketrans("øłđħıٱ", "oldhiا")
_LONGEST_WORD = 64

_FUNCTION_WORDS = """
    a about am an and any are as at be been being but by can could d did do does doing for from had has have having he
    her here hers him his how i if in into is it its just ll m me my of on or our ours please re s she should so some
    such t than that the their theirs them then there these they this those to too us ve very was we were what when
    where which while who whom whose why will with would you your yours
"""
STOP_WORDS = frozenset(_FUNCTION_WORDS.split())


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.stemmer = Stemmer.Stemmer("english", 0)


_PER_THREAD = _PerThread()


def terms(text: str) -> list[str]:
    """Folded, stemmed words less stop words. Identifiers are split; unspaced scripts give characters and pairs."""
    if text.isascii() and text.isalnum():  # one plain word, as an index asks for them
        return list(_word_terms(text[:_LONGEST_WORD]))
    found: list[str] = []
    for unspaced, word in _RUN.findall(text if text.isascii() else _unmarked(text)):
        if word:
            found += _word_terms(word[:_LONGEST_WORD])
        else:
            found += unspaced
            found += (unspaced[start : start + 2] for start in range(len(unspaced) - 1))
    return found


def keywords(text: str) -> list[str]:
    """The different words that carry the text's meaning, unstemmed. Scripts without spaces give none."""
    found = (word[:_LONGEST_WORD].casefold() for word in _KEYWORD.findall(text))
    return [word for word in dict.fromkeys(found) if word not in STOP_WORDS]


def is_small_talk(text: str) -> bool:
    """Whether it only acknowledges or urges on, as "thanks" and "go on" do, and so names no subject."""
    return _SMALL_TALK.issuperset(terms(text))


def spaced(identifier: str) -> str:
    """`getFileInfo` or `get_file_info` as words, for a model that was trained on prose."""
    return " ".join(re.split(r"[_\-.\s]+", _HUMP.sub(" ", identifier))).strip()


@lru_cache(maxsize=50_000)
def _word_terms(word: str) -> tuple[str, ...]:
    parts = _HUMP.split(word)
    if len(parts) > 1:
        parts.append(word)  # so that "github" finds "GitHub"
    folded = map(str.lower if word.isascii() else _folded, parts)
    return tuple(_PER_THREAD.stemmer.stemWords([part for part in folded if part not in STOP_WORDS]))


def _unmarked(text: str) -> str:
    """Before words are found, since a mark that no letter has taken up would split one."""
    return unicodedata.normalize("NFC", _MARKS.sub("", unicodedata.normalize("NFKD", text)))


def _folded(word: str) -> str:
    return _MARKS.sub("", unicodedata.normalize("NFKD", word.casefold())).translate(_STRUCK_LETTERS)


_SMALL_TALK = frozenset(
    terms(
        """
        again agreed ahead all alright also amazing another anyway awesome bye carry cheers continue cool correct done
        excellent exactly fine finish go going good got great hello hey hi hmm job k keep let lgtm look lot love makes
        many more much n next nice no nope not now ok okay once one out perfect proceed really resume retry right sense
        sorry sound still stop sure thank thanks thing thx try ty wait well work wow wrong y yeah yep yes yup
        bitte danke gracias grazie ja merci non nein obrigado oui si vale weiter
        спасибо да нет 谢谢 继续 好的 ありがとう
        """
    )
)
